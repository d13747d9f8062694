// The feed-forward branch: dense, or a mixture of experts. No token is ever dropped.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/train/layers/dispatch.hpp"
#include "tensorshard/train/layers/linear.hpp"
#include "tensorshard/train/layers/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline Value feed_forward(Graph& graph, const Value& x, const FeedForward& mlp, bool gated) {
  return project(graph, activate(graph, project(graph, x, mlp.up), gated), mlp.down);
}

/// A route is one choice of one token: route `token * chosen + i` is its i-th.
struct Routing {
  Value weights;                ///< [tokens, chosen]
  std::vector<size_t> experts;  ///< For each route.
};

/// The balance loss of a sequence is E * sum(f * p) over the E experts: f is an expert's choices for each token and p
/// its mean probability, both over all layers. Sequences count by their tokens, so it is the same on any ranks.
inline double router_loss(const Graph& graph) {
  double loss = 0;
  for (size_t index = 0; index < graph.tallies.size(); ++index) {
    const auto& [choices, odds, rows] = graph.tallies[index];
    loss += std::inner_product(choices.begin(), choices.end(), odds.begin(), 0.0) / rows / rows *
            static_cast<double>(choices.size() * graph.batch.sequences[index].size());
  }
  return loss * graph.token_weight;
}

inline void tally_routes(Graph& graph, const Matrix& odds, const std::vector<size_t>& experts) {
  graph.tallies.resize(graph.batch.sequences.size(),
                       {std::vector<float>(odds.columns), std::vector<float>(odds.columns)});
  for (size_t index = 0; index < graph.tallies.size(); ++index) {
    RouterTally& tally = graph.tallies[index];
    const Range rows = graph.batch.sequences[index];
    for (const size_t row : indices(rows)) graph.kernels.rows.add(tally.odds, odds[row].data(), 1);
    for (const size_t route : indices(scaled(rows, graph.model.mixture.chosen))) ++tally.choices[experts[route]];
    tally.rows += static_cast<float>(rows.size());
  }
}

/// The gradient of the balance loss by the odds. The choices are constants.
inline Matrix balance_gradient(Graph& graph) {
  Matrix gradient = graph.tape.pool.take(graph.batch.rows(), graph.model.mixture.experts);
  std::ignore = Target{gradient}.cleared();
  for (size_t index = 0; index < graph.tallies.size(); ++index) {
    const auto& [choices, odds, tallied] = graph.tallies[index];
    const Range rows = graph.batch.sequences[index];
    const float factor =
        graph.router_weight * graph.token_weight * static_cast<float>(choices.size() * rows.size()) / tallied / tallied;
    for (const size_t row : indices(rows)) graph.kernels.rows.add(gradient[row], choices.data(), factor);
  }
  return gradient;
}

/// A softmax over all experts, then the likeliest. The logits become the odds.
inline Routing route(Graph& graph, const Value& odds) {
  const Mixture& mixture = graph.model.mixture;
  Routing routing{graph.tape.value(odds.rows, mixture.chosen), std::vector<size_t>(odds.rows * mixture.chosen)};
  std::vector<float> totals(odds.rows);
  graph.team.for_rows(odds.rows, [&](size_t row) {
    graph.kernels.derivatives.softmax(odds[row], 1, nullptr, 1);
    const std::span<float> weights = routing.weights[row];
    size_t* const experts = &routing.experts[row * mixture.chosen];
    for (size_t i = 0; i < mixture.chosen; ++i) {
      experts[i] = static_cast<size_t>(std::ranges::max_element(odds[row]) - odds[row].begin());
      weights[i] = std::exchange(odds[row][experts[i]], -1.0F);
    }
    totals[row] = mixture.renormalize ? std::accumulate(weights.begin(), weights.end(), 0.0F) : 1;
    for (size_t i = 0; i < mixture.chosen; ++i)
      odds[row][experts[i]] = std::exchange(weights[i], weights[i] / totals[row]);
  });
  if (!graph.tape.replaying()) tally_routes(graph, odds, routing.experts);

  graph.tape.record(routing.weights, [&graph, &mixture, odds, routing, totals](const Matrix& gradient) {
    const Matrix d_odds = balance_gradient(graph);
    graph.team.for_rows(odds.rows, [&](size_t row) {
      const float shared = mixture.renormalize ? graph.kernels.rows.dot(gradient[row], routing.weights[row].data()) : 0;
      for (size_t i = 0; i < mixture.chosen; ++i) {
        d_odds[row][routing.experts[row * mixture.chosen + i]] += (gradient[row][i] - shared) / totals[row];
      }
      graph.kernels.derivatives.softmax_backward(odds[row].data(), 1, d_odds[row]);
    });
    graph.tape.give(odds.gradient, d_odds);
  });
  return routing;
}

/// Copies each token's row to `row_of` each of its routes.
inline Value spread_routes(Graph& graph, const Value& x, const std::vector<size_t>& row_of, size_t chosen) {
  Value y = graph.tape.value(row_of.size(), x.columns);
  graph.team.for_rows(y.rows, [&](size_t route) { std::ranges::copy(x[route / chosen], y[row_of[route]].begin()); });
  graph.tape.record(y, [&graph, dx = x.gradient, row_of, chosen](const Matrix& gradient) {
    const MatrixView<float> sums = graph.tape.target(dx).cleared();
    graph.team.for_rows(sums.rows, [&](size_t token) {
      for (const size_t route : indices(scaled({token, token + 1}, chosen))) {
        graph.kernels.rows.add(sums[token], gradient[row_of[route]].data(), 1);
      }
    });
  });
  return y;
}

/// For each token, the weighted sum of the rows of its routes.
inline Value mix_routes(Graph& graph, const Value& routed, const std::vector<size_t>& row_of, const Value& weights) {
  const size_t chosen = weights.columns;
  Value y = graph.tape.value(weights.rows, routed.columns);
  graph.team.for_rows(y.rows, [&](size_t token) {
    std::ranges::fill(y[token], 0.0F);
    for (size_t i = 0; i < chosen; ++i) {
      graph.kernels.rows.add(y[token], routed[row_of[token * chosen + i]].data(), weights[token][i]);
    }
  });
  graph.tape.record(y, [=, &graph](const Matrix& gradient) {
    const Matrix d_routed = graph.tape.pool.take(routed.rows, routed.columns);
    const Matrix d_weights = graph.tape.pool.take(weights.rows, chosen);
    graph.team.for_rows(routed.rows, [&](size_t route) {
      const size_t token = route / chosen, i = route % chosen, row = row_of[route];
      d_weights[token][i] = graph.kernels.rows.dot(gradient[token], routed[row].data());
      std::ranges::fill(d_routed[row], 0.0F);
      graph.kernels.rows.add(d_routed[row], gradient[token].data(), weights[token][i]);
    });
    graph.tape.give(routed.gradient, d_routed);
    graph.tape.give(weights.gradient, d_weights);
  });
  return y;
}

inline Value routed_experts(Graph& graph, const Value& x, const Layer& layer) {
  const Routing routing = route(graph, project(graph, x, layer.router));
  std::vector<size_t> counts(graph.model.mixture.experts), next_row(counts.size()), row_of;
  for (const size_t expert : routing.experts) ++counts[expert];
  std::exclusive_scan(counts.begin(), counts.end(), next_row.begin(), size_t{0});
  row_of.reserve(routing.experts.size());
  for (const size_t expert : routing.experts) row_of.push_back(next_row[expert]++);

  const Dispatch dispatch(graph, counts);
  std::vector<Application> up, down;
  for (size_t place = 0; place < layer.experts.size(); ++place) {
    apply_to(dispatch.rows_of(place), layer.experts[place].up, up);
    apply_to(dispatch.rows_of(place), layer.experts[place].down, down);
  }
  Value rows = dispatch.to_experts(spread_routes(graph, x, row_of, graph.model.mixture.chosen));
  rows = activate(graph, project(graph, rows, std::move(up)), /*gated=*/true);
  rows = dispatch.from_experts(project(graph, rows, std::move(down)));
  return mix_routes(graph, rows, row_of, routing.weights);
}

/// An expert that every token takes, behind a sigmoid gate.
inline Value shared_expert(Graph& graph, const Value& x, const Layer& layer) {
  constexpr auto sigmoid = [](float value) { return 1 / (1 + std::exp(-value)); };
  const Value gate = each_element(graph, project(graph, x, layer.shared_gate), sigmoid,
                                  [sigmoid](float value) { return sigmoid(value) * sigmoid(-value); });
  std::vector<size_t> own_rows(x.rows);
  std::iota(own_rows.begin(), own_rows.end(), size_t{0});
  return mix_routes(graph, feed_forward(graph, x, layer.mlp, /*gated=*/true), own_rows, gate);
}

inline Value feed_forward(Graph& graph, const Value& x, const Layer& layer) {
  if (layer.router.empty()) return feed_forward(graph, x, layer.mlp, graph.model.mlp != MlpKind::plain);
  const Value routed = routed_experts(graph, x, layer);
  return layer.shared_gate.empty() ? routed : add(graph, routed, shared_expert(graph, x, layer));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
