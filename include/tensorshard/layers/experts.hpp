// Routed experts: from `space.normed` to the rank's part of `space.delta`. No token is ever dropped.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensorshard/layers/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline std::span<Route> routes_of(const Worker& worker, size_t row) {
  const size_t chosen = worker.model.mixture.chosen;
  return std::span(worker.space.routes).subspan(row * chosen, chosen);
}

/// A softmax over all experts, then the likeliest in falling order. Every rank does this, with the same bits.
inline void choose_experts(const Worker& worker, const float* router, size_t row) {
  const std::span<float> odds = worker.space.router[row];
  for (size_t expert = 0; expert < odds.size(); ++expert) {
    odds[expert] = worker.kernels.rows.dot(worker.space.normed[row], router + expert * worker.model.hidden);
  }
  const float highest = std::ranges::max(odds);
  for (float& value : odds) value = std::exp(value - highest);
  const float all = std::accumulate(odds.begin(), odds.end(), 0.0F);

  float chosen = 0;
  for (Route& route : routes_of(worker, row)) {
    const auto best = std::ranges::max_element(odds);
    route = {.expert = static_cast<std::uint32_t>(best - odds.begin()), .weight = *best};
    chosen += std::exchange(*best, -1.0F);
  }
  for (Route& route : routes_of(worker, row)) route.weight /= worker.model.mixture.renormalize ? chosen : all;
}

/// A counting sort, so that each expert's weights are read once for all its tokens.
inline void sort_routes(const Worker& worker, Range rows) {
  std::vector<size_t>& starts = worker.space.expert_starts;
  std::ranges::fill(starts, 0);
  for (const size_t row : indices(rows)) {
    for (const Route& route : routes_of(worker, row)) ++starts[route.expert];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (size_t row = rows.last; row-- > rows.first;) {
    for (Route& route : routes_of(worker, row)) {
      route.row = static_cast<std::uint32_t>(--starts[route.expert]);
      worker.space.routed_tokens[route.row] = static_cast<std::uint32_t>(row);
    }
  }
}

/// Lets the disk start on the experts that got a token, if they are not resident.
inline void announce_experts(const Worker& worker, const MixtureWeights& weights, Range mine) {
  const std::vector<size_t>& starts = worker.space.expert_starts;
  std::vector<size_t>& matrices = worker.space.routed_matrices;
  matrices.clear();
  for (const auto projection : {&MlpWeights::up, &MlpWeights::down}) {
    for (const size_t expert : indices(mine)) {
      const std::optional<size_t> matrix = (weights.experts[expert - mine.first].*projection).streamed;
      if (matrix && starts[expert + 1] > starts[expert]) matrices.push_back(*matrix);
    }
  }
  if (!matrices.empty()) worker.team.stream->expect_routed(matrices);
}

/// Adds each token's experts in the order in which it chose them, wherever they were computed.
inline void mix_experts(const Worker& worker, Range rows, Range experts, Range columns) {
  for (const size_t row : worker.own_rows(rows)) {
    const std::span<float> sum = worker.space.delta[row].subspan(columns.first, columns.size());
    std::ranges::fill(sum, 0.0F);
    for (const Route& route : routes_of(worker, row)) {
      if (!experts.contains(route.expert)) continue;
      worker.kernels.rows.add(sum, worker.space.expert_out[route.row].data() + columns.first, route.weight);
    }
  }
}

inline void apply_experts(const Worker& worker, const MixtureWeights& weights, Range rows) {
  const Architecture& model = worker.model;
  const Partition& partition = worker.partition;
  Workspace& space = worker.space;
  const Range mine = partition.experts(model.mixture.experts, worker.layout.rank);
  const auto sorted_rows = [&](Range experts) {
    return Range{space.expert_starts[experts.first], space.expert_starts[experts.last]};
  };
  const auto gather = [&](MatrixView<float> matrix) {
    worker.gather(matrix, [&](size_t rank) {
      return Block{sorted_rows(partition.experts(model.mixture.experts, rank)),
                   partition.expert_slice(matrix.columns, rank)};
    });
  };

  for (const size_t row : worker.own_rows(rows)) {
    choose_experts(worker, weights.router, row);
    if (!mine.empty()) worker.prepare(weights.experts[0].up, space.normed[row].data(), row);
  }
  worker.alone([&] {
    sort_routes(worker, rows);
    if (worker.team.stream != nullptr) announce_experts(worker, weights, mine);
  });

  for (const size_t expert : indices(mine)) {
    const Range sorted = sorted_rows({expert, expert + 1});
    worker.multiply(weights.experts[expert - mine.first].up,
                    std::span(space.routed_tokens).subspan(sorted.first, sorted.size()), space.expert_inner,
                    sorted.first);
  }
  partition.exact() ? gather(space.expert_inner) : worker.sync();

  if (!mine.empty()) worker.prepare(weights.experts[0].down, space.expert_inner, sorted_rows(mine));
  for (const size_t expert : indices(mine)) {
    worker.multiply(weights.experts[expert - mine.first].down, sorted_rows({expert, expert + 1}), space.expert_out);
  }
  // With a single group, a rank already has its columns of every expert's output.
  partition.exact() && partition.expert_groups() > 1 ? gather(space.expert_out) : worker.sync();

  if (partition.exact()) {
    mix_experts(worker, rows, {0, model.mixture.experts}, partition.slice(model.hidden, worker.layout.rank));
  } else {
    mix_experts(worker, rows, mine, {0, model.hidden});
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
