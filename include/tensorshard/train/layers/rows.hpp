// The operations that treat each row by itself: sums, norms, activations and the loss.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "tensorshard/train/layers/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline Value add(Graph& graph, const Value& a, const Value& b) {
  Value y = graph.tape.value(a.rows, a.columns);
  graph.team.for_rows(y.rows, [&](size_t row) {
    std::ranges::copy(a[row], y[row].begin());
    graph.kernels.rows.add(y[row], b[row].data(), 1);
  });
  graph.tape.record(y, [&graph, da = a.gradient, db = b.gradient](const Matrix& gradient) {
    graph.tape.give(da, gradient);
    graph.tape.give(db, graph.tape.copy(gradient));
  });
  return y;
}

/// For functions that are too rare to deserve a kernel. `slope` takes the function's argument.
template <class Function, class Slope>
Value each_element(Graph& graph, const Value& x, Function function, Slope slope) {
  Value y = graph.tape.value(x.rows, x.columns);
  graph.team.for_rows(y.rows, [&](size_t row) { std::ranges::transform(x[row], y[row].begin(), function); });
  graph.tape.record(y, [&graph, x, slope](const Matrix& gradient) {
    graph.team.for_rows(x.rows, [&](size_t row) {
      for (size_t column = 0; column < x.columns; ++column) gradient[row][column] *= slope(x[row][column]);
    });
    graph.tape.give(x.gradient, gradient);
  });
  return y;
}

/// Normalises `width` columns from each of `starts`, and passes the others through.
inline Value normalize(Graph& graph, const Value& x, const Norm& norm, size_t width, std::vector<size_t> starts) {
  const Matrix gain = graph.vector(norm.gain), bias = graph.vector(norm.bias);
  const NormWeights weights{gain.data, bias.data, graph.model.norm_epsilon, graph.model.norm == NormKind::layer};
  Value y = width == x.columns ? graph.tape.value(x.rows, width) : Tape::value_of(graph.tape.copy(x));
  graph.team.for_rows(x.rows, [&](size_t row) {
    for (const size_t start : starts)
      graph.kernels.rows.normalize(x[row].subspan(start, width), weights, &y[row][start]);
  });

  graph.tape.record(y, [&graph, x, norm, width, gain, weights, starts = std::move(starts)](const Matrix& gradient) {
    constexpr size_t band_rows = 32;  // Fixed, so that the order of the sums does not depend on the threads.
    const size_t bands = divide_up(x.rows, band_rows);
    const Matrix sums = graph.tape.pool.take(bands, 2 * width);
    graph.team.for_rows(bands, [&](size_t band) {
      std::ranges::fill(sums[band], 0.0F);
      for (size_t row = band * band_rows; row < std::min((band + 1) * band_rows, x.rows); ++row) {
        for (const size_t start : starts) {
          graph.kernels.derivatives.normalize_backward(&x[row][start], weights, gradient[row].subspan(start, width),
                                                       &sums[band][0], &sums[band][width]);
        }
      }
    });
    graph.add_to_vector(norm.bias, sums.block({0, bands}, {width, 2 * width}));
    graph.add_to_vector(norm.gain, sums.block({0, bands}, {0, width}));
    graph.tape.give(x.gradient, gradient);
  });
  return y;
}

inline Value normalize(Graph& graph, const Value& x, const Norm& norm) {
  return normalize(graph, x, norm, x.columns, {0});
}

/// Nothing else may read `x`, whose memory becomes its gradient.
inline Value activate(Graph& graph, const Value& x, bool gated) {
  const Activation function = graph.model.mlp_activation();
  Value y = graph.tape.value(x.rows, gated ? x.columns / 2 : x.columns);
  graph.team.for_rows(x.rows,
                      [&](size_t row) { graph.kernels.derivatives.activate(function, gated, x[row].data(), y[row]); });
  graph.tape.record(y, [=, &graph](const Matrix& gradient) {
    graph.team.for_rows(x.rows, [&](size_t row) {
      graph.kernels.derivatives.activate_backward(function, gated, x[row].data(), gradient[row]);
    });
    graph.tape.give(x.gradient, x);
  });
  return y;
}

/// The pass's share of the mean loss. This is where the way back starts: the logits become their own gradient.
inline double cross_entropy(Graph& graph, const Value& logits) {
  std::vector<float> losses(logits.rows);
  graph.team.for_rows(logits.rows, [&](size_t row) {
    float& of_target = logits[row][graph.batch.targets[row]];
    const float logit = of_target;
    losses[row] = graph.kernels.derivatives.softmax(logits[row], 1, nullptr, graph.token_weight) - logit;
    of_target -= graph.token_weight;
  });
  graph.tape.give(logits.gradient, logits);
  return std::accumulate(losses.begin(), losses.end(), 0.0) * graph.token_weight;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
