// OpenCL as the runtime's `DeviceDriver` and `Accelerator`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensorshard/device/interpreter.hpp"
#include "tensorshard/device/placement.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

class OpenClAccelerator final : public Accelerator {
 public:
  OpenClAccelerator(const ModelPlan& plan, size_t rank, const DeviceInfo& device, const WarningCallback& warn)
      : plan_(plan), rank_(rank), team_(plan, rank, device, warn) {}
  ~OpenClAccelerator() override { team_.queue.drain(); }

  void reserve(std::uint64_t cache_budget, size_t tokens) override {
    team_.cache.reserve(team_.queue, cache_budget);
    make_room(tokens);
  }

  void load_matrices(const LoadList& list, const TensorSource& source, size_t thread, size_t threads,
                     FunctionRef<void(size_t bytes)> advance) override {
    team_.weights.load_matrices(list, source, thread, threads, advance);
  }

  void load_vectors(const RankWeights& weights) override { team_.weights.load_vectors(weights); }

  void begin_pass(const Worker& worker) override {
    make_room(worker.pass.tokens.size());
    const DeviceWorkspace& space = team_.space;
    team_.cache.apply(team_.queue, worker.pass.moves);
    team_.tables.upload(worker.program(), worker.pass);
    for (size_t rope = 0; rope < space.angles.size(); ++rope) {
      const MatrixView<float>& angles = worker.space.angles[rope];
      team_.queue.write(space.angles[rope].view(), angles.block(worker.pass.all_rows(), {0, angles.columns}));
    }
  }

  void run(const Worker& worker, Range steps, const StepOutputs& outputs) override {
    DeviceInterpreter(team_, worker, outputs).run(steps);
  }

 private:
  void make_room(size_t tokens) {
    if (tokens <= team_.space.tokens) return;
    team_.space = {};
    team_.space = {plan_, rank_, tokens, &team_.queue};
  }

  const ModelPlan& plan_;
  size_t rank_;
  DeviceTeam team_;
};

class OpenClDriver final : public DeviceDriver {
 public:
  DevicePlan place(ModelPlan& plan, const Options& options, size_t host_ranks, size_t source) const override {
    const std::vector<DeviceInfo> devices = choose_devices(list_devices(), options.device.numbers);
    size_t sharers = 1;
    for (const DeviceInfo& device : devices) {
      size_t own = 0;
      for (size_t rank = 0; rank < host_ranks; ++rank) own += devices[rank % devices.size()].id == device.id ? 1 : 0;
      sharers = std::max(sharers, own);
    }
    if (host_ranks < options.device.numbers.size()) {
      fail<InvalidArgument>(devices.size(), " devices are named, but each rank takes one, and this host runs ",
                            host_ranks, ": use as many ranks");
    }
    return DevicePlacement::choose(plan, options, std::ranges::min(devices, {}, &DeviceInfo::memory), sharers, source);
  }

  [[nodiscard]] std::unique_ptr<Accelerator> open(const ModelPlan& plan, const Options& options,
                                                  const Exchange& exchange) const override {
    const std::vector<DeviceInfo> devices = choose_devices(list_devices(), options.device.numbers);
    return std::make_unique<OpenClAccelerator>(plan, exchange.rank(), devices[exchange.host_rank() % devices.size()],
                                               options.on_warning);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
