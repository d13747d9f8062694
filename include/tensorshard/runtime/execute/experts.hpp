// The steps of a router and of routed experts.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "tensorshard/runtime/execute/products.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Many tokens are dealt to the threads by row. For a few, which would leave threads idle, a large router is dealt by
/// expert.
inline void router_logits(Worker& worker, const op::RouterLogits& operation, const Step& step, Range rows) {
  constexpr size_t least_dealt_weights = size_t{1} << 15U;
  const MatrixView<const float> in = worker.buffer(step.inputs[0]);
  Range experts = worker.features(step.split);
  if (rows.size() < worker.team.threads && experts.size() * in.columns >= least_dealt_weights) {
    worker.begin_shared();
    experts = worker.own(experts);
  } else {
    rows = worker.own_rows(rows);
  }
  for (Range alike{rows.first, rows.first}; alike.last < rows.last && !experts.empty();) {
    const auto router_of = [&](size_t row) { return worker.weights_of(row).floats[operation.module.weight]; };
    alike.first = alike.last;
    while (alike.last < rows.last && router_of(alike.last) == router_of(alike.first)) ++alike.last;
    const MatrixView<const float> router{router_of(alike.first), step.split.width, in.columns, in.columns};
    worker.kernels.rows.dots(in.block(alike, {0, in.columns}), router.block(experts, {0, in.columns}),
                             worker.buffer(step.outputs[0]).block(alike, experts));
  }
}

class ExpertStep {
 public:
  ExpertStep(Worker& worker, const op::Experts& operation, const Step& step, Range rows)
      : worker_(worker),
        space_(worker.space),
        operation_(operation),
        step_(step),
        rows_(rows),
        count_(operation.count),
        mine_(worker.partition.experts(count_, worker.rank)) {}

  /// Writes the rank's columns of the output, or its term of all of them if the down projections are cut by input.
  void run() {
    const MatrixView<float> tokens = input(0), out = worker_.buffer(step_.outputs[0]);
    const SplitRule& rule = worker_.plan.graph.table.matrices[operation_.down(0).matrices.first].split;
    const bool partial = cuts_inputs(rule, worker_.partition);
    const bool shared = !worker_.plan.graph.table.matrices[operation_.up(0).matrices.first].own_operands;

    // Every rank routes every token, with the same bits.
    for (const size_t row : indices(worker_.own_rows(rows_))) {
      route(row);
      if (shared && !mine_.empty()) prepare(worker_, up(mine_.first), tokens[row].data(), row);
    }
    worker_.alone([&] {
      sort_routes();
      if (worker_.team.stream != nullptr) announce_experts();
    });

    if (!shared) prepare_routes(&ExpertStep::up, [&](size_t row) { return routed_input(row); });
    multiply_all(&ExpertStep::up, shared, space_.expert_inner);
    if (!partial) gather(space_.expert_inner, rule.inputs);

    prepare_routes(&ExpertStep::down, [&](size_t row) { return space_.expert_inner[row].data(); });
    multiply_all(&ExpertStep::down, false, space_.expert_out);
    // With a single group, a rank already has its columns of every expert's output.
    if (!partial && worker_.partition.expert_groups() > 1) gather(space_.expert_out, rule.outputs);

    const Range columns = partial ? Range{0, out.columns} : worker_.features(Split::features(out.columns));
    mix(partial ? mine_ : Range{0, count_}, columns, out);
  }

 private:
  using Projection = const Linear& (ExpertStep::*)(size_t expert) const;

  [[nodiscard]] MatrixView<float> input(size_t index) const { return worker_.buffer(step_.inputs[index]); }

  [[nodiscard]] const Linear& up(size_t expert) const {
    return worker_.weights.matrices[operation_.up(expert).matrices.first];
  }
  [[nodiscard]] const Linear& down(size_t expert) const {
    return worker_.weights.matrices[operation_.down(expert).matrices.first];
  }

  [[nodiscard]] std::span<Route> routes_of(size_t row) const {
    return std::span(space_.routes).subspan(row * operation_.chosen, operation_.chosen);
  }

  [[nodiscard]] Range sorted_rows(Range experts) const {
    return {space_.expert_starts[experts.first], space_.expert_starts[experts.last]};
  }
  [[nodiscard]] Range sorted_rows(size_t expert) const { return sorted_rows({expert, expert + 1}); }

  /// The logits may be shared with other ranks, so the scores are made in a copy.
  void route(size_t row) const {
    const std::span<float> scores = space_.expert_scores[row].first(count_);
    std::ranges::copy(input(1)[row], scores.begin());
    const float* bias = operation_.choice_bias ? input(*operation_.choice_bias)[row].data() : nullptr;
    operation_.routing.route(scores, bias, routes_of(row));
    if (!operation_.factors) return;
    for (Route& route : routes_of(row)) route.weight *= input(*operation_.factors)[row][route.expert];
  }

  /// What the expert of a sorted row takes.
  [[nodiscard]] const float* routed_input(size_t row) const {
    const size_t token = space_.routed_tokens[row];
    const std::span<const float> features = input(0)[token];
    if (!operation_.weighs_inputs) return features.data();
    const std::span<float> weighed = space_.weighed_inputs[row].first(features.size());
    std::ranges::copy(features, weighed.begin());
    worker_.kernels.rows.scale(weighed, std::ranges::find(routes_of(token), row, &Route::row)->weight);
    return weighed.data();
  }

  /// Makes an operand for each sorted row, as its expert wants it.
  void prepare_routes(Projection projection, FunctionRef<const float*(size_t row)> features) const {
    const Range own = worker_.own_rows(sorted_rows(mine_));
    for (const size_t expert : space_.busy_experts) {
      for (const size_t row : indices(intersect(own, sorted_rows(expert))))
        prepare(worker_, (this->*projection)(expert), features(row), row);
    }
  }

  /// With `by_token`, the operands are those of the tokens, and otherwise those of the sorted rows.
  void multiply_all(Projection projection, bool by_token, MatrixView<float> out) const {
    worker_.begin_shared();
    for (const size_t expert : space_.busy_experts) {
      const Linear& linear = (this->*projection)(expert);
      const Range sorted = sorted_rows(expert);
      const std::span<const std::uint32_t> tokens(space_.routed_tokens.data() + sorted.first, sorted.size());
      multiply(worker_, linear, by_token ? operands_of(worker_, linear, tokens) : operands_of(worker_, linear, sorted),
               out, sorted.first);
    }
  }

  /// A counting sort, so that each expert's weights are read once for all its tokens.
  void sort_routes() const {
    std::vector<size_t>& starts = space_.expert_starts;
    std::ranges::fill(starts, 0);
    for (const size_t row : indices(rows_)) {
      for (const Route& route : routes_of(row)) ++starts[route.expert];
    }
    space_.busy_experts.clear();
    for (const size_t expert : indices(mine_)) {
      if (starts[expert] > 0) space_.busy_experts.push_back(expert);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (size_t row = rows_.last; row-- > rows_.first;) {
      for (Route& route : routes_of(row)) {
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
      for (const size_t expert : space_.busy_experts) {
        if (const std::optional<size_t> matrix = (this->*projection)(expert).streamed) matrices.push_back(*matrix);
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
      for (const Route& route : routes_of(row)) {
        if (!experts.contains(route.expert)) continue;
        worker_.kernels.rows.add(sum, space_.expert_out[route.row].data() + columns.first,
                                 operation_.weighs_inputs ? 1 : route.weight);
      }
    }
  }

  Worker& worker_;
  Workspace& space_;
  const op::Experts& operation_;
  const Step& step_;
  Range rows_;
  size_t count_;
  Range mine_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
