// The step of routed experts.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "tensorshard/runtime/execute/products.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class ExpertStep {
 public:
  ExpertStep(Worker& worker, const op::Experts& operation, Range rows)
      : worker_(worker),
        space_(worker.space),
        operation_(operation),
        rows_(rows),
        count_(operation.count),
        mine_(worker.partition.experts(count_, worker.rank)) {}

  /// Writes the rank's columns of `out`, or its term of all of them if the down projections are cut by input.
  void run(MatrixView<const float> input, MatrixView<float> scores, MatrixView<float> out) {
    const SplitRule& rule = worker_.plan.graph.table.matrices[operation_.down(0).matrices.first].split;
    const bool partial = cuts_inputs(rule, worker_.partition);
    const bool shared = !worker_.plan.graph.table.matrices[operation_.up(0).matrices.first].own_operands;

    // Every rank routes every token, with the same bits.
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      operation_.route(scores[row], routes_of(row));
      if (shared && !mine_.empty()) prepare(worker_, up(mine_.first), input[row].data(), row);
    }
    worker_.alone([&] {
      sort_routes();
      if (worker_.team.stream != nullptr) announce_experts();
    });

    if (!shared) prepare_routes(&ExpertStep::up, [&](size_t row) { return input[space_.routed_tokens[row]].data(); });
    worker_.begin_shared();
    for (const size_t expert : indices(mine_)) {
      const Range sorted = sorted_rows({expert, expert + 1});
      const std::span<const std::uint32_t> tokens(space_.routed_tokens.data() + sorted.first, sorted.size());
      const Operands inputs =
          shared ? operands_of(worker_, up(expert), tokens) : operands_of(worker_, up(expert), sorted);
      multiply(worker_, up(expert), inputs, space_.expert_inner, sorted.first);
    }
    if (!partial) gather(space_.expert_inner, rule.inputs);

    prepare_routes(&ExpertStep::down, [&](size_t row) { return space_.expert_inner[row].data(); });
    worker_.begin_shared();
    for (const size_t expert : indices(mine_)) {
      const Range sorted = sorted_rows({expert, expert + 1});
      multiply(worker_, down(expert), operands_of(worker_, down(expert), sorted), space_.expert_out, sorted.first);
    }
    // With a single group, a rank already has its columns of every expert's output.
    if (!partial && worker_.partition.expert_groups() > 1) gather(space_.expert_out, rule.outputs);

    const Range columns = partial ? Range{0, out.columns} : worker_.features(Split::features(out.columns));
    mix(partial ? mine_ : Range{0, count_}, columns, out);
  }

 private:
  [[nodiscard]] const Linear& up(size_t expert) const {
    return worker_.weights.matrices[operation_.up(expert).matrices.first];
  }
  [[nodiscard]] const Linear& down(size_t expert) const {
    return worker_.weights.matrices[operation_.down(expert).matrices.first];
  }

  [[nodiscard]] std::span<op::Route> routes_of(size_t row) const {
    return std::span(space_.routes).subspan(row * operation_.chosen, operation_.chosen);
  }

  [[nodiscard]] Range sorted_rows(Range experts) const {
    return {space_.expert_starts[experts.first], space_.expert_starts[experts.last]};
  }

  /// Makes an operand for each sorted row, as its expert wants it.
  void prepare_routes(const Linear& (ExpertStep::*projection)(size_t) const,
                      FunctionRef<const float*(size_t row)> features) const {
    const Range own = worker_.own_rows(sorted_rows(mine_));
    for (const size_t expert : indices(mine_)) {
      for (const size_t row : indices(intersect(own, sorted_rows({expert, expert + 1})))) {
        prepare(worker_, (this->*projection)(expert), features(row), row);
      }
    }
  }

  /// A counting sort, so that each expert's weights are read once for all its tokens.
  void sort_routes() const {
    std::vector<size_t>& starts = space_.expert_starts;
    std::ranges::fill(starts, 0);
    for (const size_t row : indices(rows_)) {
      for (const op::Route& route : routes_of(row)) ++starts[route.expert];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (size_t row = rows_.last; row-- > rows_.first;) {
      for (op::Route& route : routes_of(row)) {
        route.row = static_cast<std::uint32_t>(--starts[route.expert]);
        space_.routed_tokens[route.row] = static_cast<std::uint32_t>(row);
      }
    }
  }

  /// Lets the disk start on the experts that got a token, if they are not resident.
  void announce_experts() const {
    std::vector<size_t>& matrices = space_.routed_matrices;
    matrices.clear();
    for (const auto projection : {&ExpertStep::up, &ExpertStep::down}) {
      for (const size_t expert : indices(mine_)) {
        const std::optional<size_t> matrix = (this->*projection)(expert).streamed;
        if (matrix && !sorted_rows({expert, expert + 1}).empty()) matrices.push_back(*matrix);
      }
    }
    if (!matrices.empty()) worker_.team.stream->expect_routed(matrices);
  }

  void gather(MatrixView<float> matrix, const Split& split) const {
    const Partition& partition = worker_.partition;
    worker_.gather(matrix, [&](size_t rank) {
      return Block{sorted_rows(partition.experts(count_, rank)), features_of(split, partition, rank)};
    });
  }

  /// Adds each token's experts in the order in which it chose them, wherever they were computed.
  void mix(Range experts, Range columns, MatrixView<float> out) const {
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      const std::span<float> sum = out[row].subspan(columns.first, columns.size());
      std::ranges::fill(sum, 0.0F);
      for (const op::Route& route : routes_of(row)) {
        if (!experts.contains(route.expert)) continue;
        worker_.kernels.rows.add(sum, space_.expert_out[route.row].data() + columns.first, route.weight);
      }
    }
  }

  Worker& worker_;
  Workspace& space_;
  const op::Experts& operation_;
  Range rows_;
  size_t count_;
  Range mine_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
