// The step of routed experts, on a device.
#pragma once

#include <span>

#include "tensorshard/device/device_team.hpp"
#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// It follows the host's `ExpertStep`. On one rank nothing waits, since the routes never leave the device.
class DeviceExpertStep {
 public:
  DeviceExpertStep(DeviceTeam& device, const Worker& worker, const op::Experts& operation, const RoutingJob& job)
      : device_(device),
        space_(device.space),
        worker_(worker),
        operation_(operation),
        job_(job),
        mine_(worker.partition.experts(operation.count, worker.rank)) {}

  /// Both views start at the step's first row.
  void run(const DeviceView& out, const DeviceView& tokens) {
    const MatrixId up = operation_.up(0).matrices.first, down = operation_.down(0).matrices.first;
    const SplitRule& rule = worker_.plan.graph.table.matrices[down].split;
    const bool partial = cuts_inputs(rule, worker_.partition), grouped = worker_.partition.expert_groups() > 1;
    const DeviceRoutes& routes = space_.routes;
    const DeviceView inner = space_.expert_inner.view(), results = space_.expert_out.view();

    tiles_ = device_.routing->route(routes, job_, mine_);
    if (!partial && grouped) {
      device_.queue.read(routes.starts.get(), std::as_writable_bytes(std::span(space_.expert_starts)));
      device_.queue.wait();
    }
    multiply(inner.from(0, worker_.features(rule.inputs).first), tokens, up,
             {routes.sorted_tokens.get(), 0, operation_.weighs_inputs ? routes.sorted_weights.get() : nullptr});
    if (!partial) gather(inner, worker_.space.expert_inner, rule.inputs);
    multiply(results.from(0, partial ? 0 : worker_.features(rule.outputs).first), inner, down, {});
    if (!partial && grouped) gather(results, worker_.space.expert_out, rule.outputs);

    const size_t width = rule.outputs.width;
    const Range columns = partial ? Range{0, width} : worker_.features(Split::features(width));
    device_.routing->mix(out.from(0, columns.first), results.from(0, columns.first), {job_.tokens, columns.size()},
                         routes, operation_.chosen, partial ? mine_ : Range{0, operation_.count},
                         !operation_.weighs_inputs);
  }

 private:
  [[nodiscard]] Range all_routes() const { return {0, job_.tokens * operation_.chosen}; }

  void multiply(const DeviceView& out, const DeviceView& in, MatrixId stack, const Picks& picks) const {
    const DeviceMatrix& matrix = device_.weights.matrices[stack];
    const DeviceProducts& kernels = device_.products(matrix);
    kernels.multiply(out, kernels.prepare(matrix, in, all_routes().size(), 1, space_.operands.get(), picks), matrix,
                     tiles_);
  }

  /// By way of `host`, which is the same matrix there.
  void gather(const DeviceView& matrix, MatrixView<float> host, const Split& split) const {
    const Partition& partition = worker_.partition;
    if (partition.ranks() == 1) return;
    const auto block_of = [&](size_t rank) {
      const Range experts = partition.experts(operation_.count, rank);
      return Block{partition.expert_groups() == 1
                       ? all_routes()
                       : Range{space_.expert_starts[experts.first], space_.expert_starts[experts.last]},
                   features_of(split, partition, rank)};
    };
    const auto [rows, columns] = block_of(worker_.rank);
    device_.queue.read(matrix.from(rows.first, columns.first), host.block(rows, columns));
    device_.queue.wait();
    worker_.team.gather(host, block_of);
    device_.queue.write(matrix, host.block(all_routes(), {0, split.width}));
  }

  DeviceTeam& device_;
  DeviceWorkspace& space_;
  const Worker& worker_;
  const op::Experts& operation_;
  const RoutingJob& job_;
  Range mine_;
  TileList tiles_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
