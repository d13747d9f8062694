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
struct Choices {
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
  return loss * context.row_weight;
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
    const float factor = context.router_weight * context.row_weight * static_cast<float>(choices.size() * rows.size()) /
                         counted / counted;
    for (const size_t row : indices(rows)) context.kernels.rows.add(gradient[row], choices.data(), factor);
  }
}

/// Only the decoder's routes are `balanced`. `bias` only sways the choices, which are constants.
inline Choices route(Context& context, Variable logits, const Variable* bias, const op::Experts& mixture,
                     bool balanced) {
  const Routing& routing = mixture.routing;
  const Gradient d_logits = logits.gradient;
  const Matrix scores = context.tape.writable(std::move(logits));
  Choices choices{context.tape.variable(scores.rows, mixture.chosen),
                  std::vector<size_t>(scores.rows * mixture.chosen)};
  std::vector<Route> routes(choices.experts.size());
  std::vector<float> totals(scores.rows);
  context.team.for_rows(scores.rows, [&](size_t row) {
    const std::span own(&routes[row * mixture.chosen], mixture.chosen);
    routing.route(scores[row], bias != nullptr ? (*bias)[row].data() : nullptr, own);
    totals[row] = routing.total(scores[row], own);
    for (size_t i = 0; i < own.size(); ++i) {
      choices.experts[row * own.size() + i] = own[i].expert;
      choices.weights[row][i] = own[i].weight;
    }
  });
  if (balanced && !context.tape.replaying()) count_routes(context, scores, choices.experts, mixture.chosen);

  context.tape.record(choices.weights, [=, &context, &routing](const Matrix& gradient) {
    const Matrix d_scores = context.tape.pool.take(scores.rows, scores.columns);
    std::ignore = Target{d_scores}.cleared();
    if (balanced) add_balance_gradient(context, d_scores);
    context.team.for_rows(scores.rows, [&](size_t row) {
      const float shared =
          routing.renormalize ? context.kernels.rows.dot(gradient[row], choices.weights[row].data()) : 0;
      for (size_t i = 0; i < gradient.columns; ++i) {
        const size_t expert = choices.experts[row * gradient.columns + i];
        const float score = scores[row][expert], slope = routing.scoring == Scoring::sigmoid ? score * (1 - score) : 1;
        d_scores[row][expert] += (routing.scale * gradient[row][i] - shared) / totals[row] * slope;
      }
      if (routing.scoring == Scoring::softmax)
        context.kernels.derivatives.softmax_backward(scores[row].data(), 1, d_scores[row]);
    });
    context.tape.give(d_logits, d_scores);
  });
  return choices;
}

/// A matrix of the given shape, whose element i is element `sources[i]` of `x`. Both are counted row by row.
inline Variable pick(Context& context, const Variable& x, size_t rows, size_t columns, std::vector<size_t> sources) {
  Variable y = context.tape.variable(rows, columns);
  for (size_t i = 0; i < sources.size(); ++i)
    y[i / columns][i % columns] = x[sources[i] / x.columns][sources[i] % x.columns];
  context.tape.record(y, [&context, dx = x.gradient, columns, from = std::move(sources)](const Matrix& gradient) {
    const MatrixView<float> sums = context.tape.target(dx).cleared();
    for (size_t i = 0; i < from.size(); ++i)
      sums[from[i] / sums.columns][from[i] % sums.columns] += gradient[i / columns][i % columns];
  });
  return y;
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

/// `in` are the inputs of `mixture`. Sigmoid scores are no probabilities, so they have no balance loss.
inline Variable routed_experts(Context& context, std::vector<Variable>& in, const op::Experts& mixture, bool decodes) {
  Choices routing = route(context, std::move(in[1]), mixture.choice_bias ? &in[*mixture.choice_bias] : nullptr, mixture,
                          decodes && mixture.routing.scoring == Scoring::softmax);
  const size_t tokens = in[0].rows, routes = routing.experts.size();
  if (mixture.factors) {
    std::vector<size_t> places(routes);
    for (size_t i = 0; i < routes; ++i) places[i] = i / mixture.chosen * mixture.count + routing.experts[i];
    routing.weights = multiply(context, routing.weights,
                               pick(context, in[*mixture.factors], tokens, mixture.chosen, std::move(places)));
  }
  std::vector<size_t> counts(mixture.count), next_row(counts.size()), row_of;
  for (const size_t expert : routing.experts) ++counts[expert];
  std::exclusive_scan(counts.begin(), counts.end(), next_row.begin(), size_t{0});
  row_of.reserve(routing.experts.size());
  for (const size_t expert : routing.experts) row_of.push_back(next_row[expert]++);

  const Dispatch dispatch(context, counts);
  std::vector<Application> up, down;
  for (size_t place = 0, places = context.network.placement.places(counts.size()); place < places; ++place) {
    const size_t expert = expert_at(context, counts.size(), place);
    apply_to(dispatch.rows_of(place), context.graph.table.modules_in(mixture.up(expert).modules), up);
    apply_to(dispatch.rows_of(place), context.graph.table.modules_in(mixture.down(expert).modules), down);
  }
  Variable rows = spread_routes(context, in[0], row_of, mixture.chosen);
  if (mixture.weighs_inputs) {
    std::vector<size_t> route_of(routes);
    for (size_t i = 0; i < routes; ++i) route_of[row_of[i]] = i;
    rows = multiply(context, rows, pick(context, routing.weights, routes, 1, std::move(route_of)));
    routing.weights = context.tape.variable(tokens, mixture.chosen);
    for (size_t token = 0; token < tokens; ++token) std::ranges::fill(routing.weights[token], 1.0F);
  }
  rows = dispatch.to_experts(rows);
  rows = apply_activation(context, Modules::apply(context, rows, std::move(up)),
                          context.graph.table.matrices[mixture.up(0).matrices.first]);
  rows = dispatch.from_experts(Modules::apply(context, rows, std::move(down)));
  return mix_routes(context, rows, row_of, routing.weights);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
