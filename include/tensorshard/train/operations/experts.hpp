// Routed experts, and the loss that keeps them equally busy, with their derivatives.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/dispatch.hpp"
#include "tensorshard/train/operations/linear.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A route is one choice of one token: route `token * chosen + i` is its i-th.
struct Routing {
  Variable weights;             ///< [tokens, chosen]
  std::vector<size_t> experts;  ///< For each route.
};

/// The balance loss of a sequence is E * sum(f * p) over the E experts: f is an expert's choices for each token and p
/// its mean probability, both over all layers. Sequences count by their tokens, so it is the same on any ranks.
inline double router_loss(const Context& context) {
  double loss = 0;
  for (size_t index = 0; index < context.routing.size(); ++index) {
    const auto& [choices, probabilities, rows] = context.routing[index];
    loss += std::inner_product(choices.begin(), choices.end(), probabilities.begin(), 0.0) / rows / rows *
            static_cast<double>(choices.size() * context.batch.inputs.sequences[index].size());
  }
  return loss * context.token_weight;
}

inline void count_routes(Context& context, const Matrix& probabilities, const std::vector<size_t>& experts,
                         size_t chosen) {
  context.routing.resize(context.batch.inputs.sequences.size(),
                         {std::vector<float>(probabilities.columns), std::vector<float>(probabilities.columns)});
  for (size_t index = 0; index < context.routing.size(); ++index) {
    RouterStatistics& counts = context.routing[index];
    const Range rows = context.batch.inputs.sequences[index];
    for (const size_t row : indices(rows)) context.kernels.rows.add(counts.probabilities, probabilities[row].data(), 1);
    for (const size_t route : indices(scaled(rows, chosen))) ++counts.choices[experts[route]];
    counts.rows += static_cast<float>(rows.size());
  }
}

/// Adds the gradient of the balance loss by the probabilities. The choices are constants.
inline void add_balance_gradient(Context& context, const Matrix& gradient) {
  for (size_t index = 0; index < context.routing.size(); ++index) {
    const auto& [choices, probabilities, counted] = context.routing[index];
    const Range rows = context.batch.inputs.sequences[index];
    const float factor = context.router_weight * context.token_weight *
                         static_cast<float>(choices.size() * rows.size()) / counted / counted;
    for (const size_t row : indices(rows)) context.kernels.rows.add(gradient[row], choices.data(), factor);
  }
}

/// Only the decoder's routes are `balanced`.
inline Routing route(Context& context, Variable scores, const op::Experts& mixture, bool balanced) {
  const Gradient d_scores = scores.gradient;
  const Matrix probabilities = context.tape.writable(std::move(scores));
  Routing routing{context.tape.variable(probabilities.rows, mixture.chosen),
                  std::vector<size_t>(probabilities.rows * mixture.chosen)};
  std::vector<op::Route> routes(routing.experts.size());
  std::vector<float> totals(probabilities.rows, mixture.renormalize ? 0 : 1);
  context.team.for_rows(probabilities.rows, [&](size_t row) {
    const std::span own(&routes[row * mixture.chosen], mixture.chosen);
    mixture.route(probabilities[row], own);
    for (size_t i = 0; i < own.size(); ++i) {
      routing.experts[row * own.size() + i] = own[i].expert;
      routing.weights[row][i] = own[i].weight;
      if (mixture.renormalize) totals[row] += probabilities[row][own[i].expert];
    }
  });
  if (balanced && !context.tape.replaying()) count_routes(context, probabilities, routing.experts, mixture.chosen);

  context.tape.record(routing.weights, [&context, &mixture, probabilities, d_scores, routing, totals,
                                        balanced](const Matrix& gradient) {
    const Matrix d_probabilities = context.tape.pool.take(probabilities.rows, probabilities.columns);
    std::ignore = Target{d_probabilities}.cleared();
    if (balanced) add_balance_gradient(context, d_probabilities);
    context.team.for_rows(probabilities.rows, [&](size_t row) {
      const float shared =
          mixture.renormalize ? context.kernels.rows.dot(gradient[row], routing.weights[row].data()) : 0;
      for (size_t i = 0; i < mixture.chosen; ++i) {
        d_probabilities[row][routing.experts[row * mixture.chosen + i]] += (gradient[row][i] - shared) / totals[row];
      }
      context.kernels.derivatives.softmax_backward(probabilities[row].data(), 1, d_probabilities[row]);
    });
    context.tape.give(d_scores, d_probabilities);
  });
  return routing;
}

/// Copies each token's row to `row_of` each of its routes.
inline Variable spread_routes(Context& context, const Variable& x, const std::vector<size_t>& row_of, size_t chosen) {
  Variable y = context.tape.variable(row_of.size(), x.columns);
  context.team.for_rows(y.rows, [&](size_t route) { std::ranges::copy(x[route / chosen], y[row_of[route]].begin()); });
  context.tape.record(y, [&context, dx = x.gradient, row_of, chosen](const Matrix& gradient) {
    const MatrixView<float> sums = context.tape.target(dx).cleared();
    context.team.for_rows(sums.rows, [&](size_t token) {
      for (const size_t route : indices(scaled({token, token + 1}, chosen))) {
        context.kernels.rows.add(sums[token], gradient[row_of[route]].data(), 1);
      }
    });
  });
  return y;
}

/// For each token, the weighted sum of the rows of its routes.
inline Variable mix_routes(Context& context, const Variable& routed, const std::vector<size_t>& row_of,
                           const Variable& weights) {
  const size_t chosen = weights.columns;
  Variable y = context.tape.variable(weights.rows, routed.columns);
  context.team.for_rows(y.rows, [&](size_t token) {
    std::ranges::fill(y[token], 0.0F);
    for (size_t i = 0; i < chosen; ++i) {
      context.kernels.rows.add(y[token], routed[row_of[token * chosen + i]].data(), weights[token][i]);
    }
  });
  context.tape.record(y, [=, &context](const Matrix& gradient) {
    const Matrix d_routed = context.tape.pool.take(routed.rows, routed.columns);
    const Matrix d_weights = context.tape.pool.take(weights.rows, chosen);
    context.team.for_rows(routed.rows, [&](size_t route) {
      const size_t token = route / chosen, i = route % chosen, row = row_of[route];
      d_weights[token][i] = context.kernels.rows.dot(gradient[token], routed[row].data());
      std::ranges::fill(d_routed[row], 0.0F);
      context.kernels.rows.add(d_routed[row], gradient[token].data(), weights[token][i]);
    });
    context.tape.give(routed.gradient, d_routed);
    context.tape.give(weights.gradient, d_weights);
  });
  return y;
}

/// The expert at `place` on this rank. Past its last, it is another rank's, which has the same flat parameters here
/// and gets no rows.
inline size_t expert_at(const Context& context, size_t experts, size_t place) {
  for (size_t rank = context.peers.rank();; rank = (rank + 1) % context.peers.size()) {
    const Range theirs = context.network.placement.experts_of(experts, rank);
    if (place < theirs.size()) return theirs.first + place;
  }
}

inline Variable routed_experts(Context& context, const Variable& x, Variable scores, const op::Experts& mixture,
                               bool balanced) {
  const Routing routing = route(context, std::move(scores), mixture, balanced);
  std::vector<size_t> counts(mixture.up.size()), next_row(counts.size()), row_of;
  for (const size_t expert : routing.experts) ++counts[expert];
  std::exclusive_scan(counts.begin(), counts.end(), next_row.begin(), size_t{0});
  row_of.reserve(routing.experts.size());
  for (const size_t expert : routing.experts) row_of.push_back(next_row[expert]++);

  const Dispatch dispatch(context, counts);
  std::vector<Application> up, down;
  for (size_t place = 0, places = context.network.placement.places(counts.size()); place < places; ++place) {
    const size_t expert = expert_at(context, counts.size(), place);
    apply_to(dispatch.rows_of(place), mixture.up[expert].modules, up);
    apply_to(dispatch.rows_of(place), mixture.down[expert].modules, down);
  }
  Variable rows = dispatch.to_experts(spread_routes(context, x, row_of, mixture.chosen));
  rows = apply_activation(context, apply_blocks(context, rows, std::move(up)),
                          context.graph.table.matrices[mixture.up[0].matrices[0]]);
  rows = dispatch.from_experts(apply_blocks(context, rows, std::move(down)));
  return mix_routes(context, rows, row_of, routing.weights);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
