// The operations that treat each row by itself, with their derivatives. Those that take a `Variable` by value work in
// its memory if nothing else refers to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/context.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// For a function that is linear in each row. `transposed` is its adjoint, and both work in place.
template <class Function, class Transposed>
Variable linear_map(Context& context, Variable x, const Function& function, Transposed transposed) {
  const Gradient dx = x.gradient;
  Variable y = context.tape.writable(std::move(x));
  context.team.for_rows(y.rows, [&](size_t row) { function(row, y[row]); });
  context.tape.record(y, [&context, dx, transposed](const Matrix& gradient) {
    context.team.for_rows(gradient.rows, [&](size_t row) { transposed(row, gradient[row]); });
    context.tape.give(dx, gradient);
  });
  return y;
}

inline Variable scale(Context& context, Variable x, float factor) {
  if (factor == 1) return x;
  const auto times = [&context, factor](size_t, std::span<float> row) { context.kernels.rows.scale(row, factor); };
  return linear_map(context, std::move(x), times, times);
}

inline Variable add(Context& context, Variable a, const Variable& b, float factor) {
  const Gradient da = a.gradient;
  Variable y = context.tape.writable(std::move(a));
  context.team.for_rows(y.rows, [&](size_t row) { context.kernels.rows.add(y[row], b[row].data(), factor); });
  context.tape.record(y, [&context, da, db = b.gradient, factor](const Matrix& gradient) {
    const Target sum = context.tape.target(db);
    context.team.for_rows(gradient.rows, [&](size_t row) {
      if (!sum.add) std::ranges::fill(sum.matrix[row], 0.0F);
      context.kernels.rows.add(sum.matrix[row], gradient[row].data(), factor);
    });
    context.tape.give(da, gradient);
  });
  return y;
}

/// `b` is as wide as `a`, or one column.
inline Variable multiply(Context& context, const Variable& a, const Variable& b) {
  const RowKernel& kernel = context.kernels.rows;
  const auto times_b = [&kernel, b](std::span<float> values, size_t row) {
    b.columns == 1 ? kernel.scale(values, b[row][0]) : kernel.multiply(values, b[row].data());
  };
  Variable y = context.tape.writable(a);
  context.team.for_rows(y.rows, [&](size_t row) { times_b(y[row], row); });
  context.tape.record(y, [&context, &kernel, a, b, times_b](const Matrix& gradient) {
    const Matrix db = context.tape.pool.take(b.rows, b.columns);
    context.team.for_rows(a.rows, [&](size_t row) {
      if (b.columns == 1) {
        db[row][0] = kernel.dot(gradient[row], a[row].data());
      } else {
        std::ranges::transform(gradient[row], a[row], db[row].begin(), std::multiplies());
      }
      times_b(gradient[row], row);
    });
    context.tape.give(b.gradient, db);
    context.tape.give(a.gradient, gradient);
  });
  return y;
}

/// Nothing else may read `x`, whose memory becomes its gradient.
inline Variable activate(Context& context, const Variable& x, Activation function, bool gated) {
  const DerivativeKernel& kernel = context.kernels.derivatives;
  Variable y = context.tape.variable(x.rows, gated ? x.columns / 2 : x.columns);
  context.team.for_rows(x.rows, [&](size_t row) { kernel.activate(function, gated, x[row].data(), y[row]); });
  context.tape.record(y, [=, &context, &kernel](const Matrix& gradient) {
    context.team.for_rows(x.rows,
                          [&](size_t row) { kernel.activate_backward(function, gated, x[row].data(), gradient[row]); });
    context.tape.give(x.gradient, x);
  });
  return y;
}

/// A row of `x` is the gate, and then up.
inline Variable clamped_gate(Context& context, const Variable& x, GateClamp form) {
  const size_t width = x.columns / 2;
  struct Terms {
    float gate, sigmoid, up;
  };
  const auto terms = [=](size_t row, size_t i) {
    const float gate = std::min(x[row][i], form.limit);
    return Terms{gate, 1 / (1 + std::exp(-form.sharpness * gate)),
                 std::clamp(x[row][width + i], -form.limit, form.limit) + 1};
  };
  Variable y = context.tape.variable(x.rows, width);
  context.team.for_rows(x.rows, [&](size_t row) {
    for (size_t i = 0; i < width; ++i) {
      const auto [gate, sigmoid, up] = terms(row, i);
      y[row][i] = gate * sigmoid * up;
    }
  });
  context.tape.record(y, [=, &context](const Matrix& gradient) {
    context.team.for_rows(x.rows, [&](size_t row) {
      for (size_t i = 0; i < width; ++i) {
        const auto [gate, sigmoid, up] = terms(row, i);
        const float dy = gradient[row][i], slope = sigmoid * (1 + form.sharpness * gate * (1 - sigmoid));
        x[row][i] = x[row][i] > form.limit ? 0 : dy * up * slope;
        x[row][width + i] = std::abs(x[row][width + i]) > form.limit ? 0 : dy * gate * sigmoid;
      }
    });
    context.tape.give(x.gradient, x);
  });
  return y;
}

/// The slope of a soft cap at the point where its value is `y`.
inline float soft_cap_slope(float y, float cap) { return 1 - (y / cap) * (y / cap); }

inline Variable map(Context& context, Variable x, const op::Map& operation) {
  using Function = op::Map::Function;
  if (operation.function == Function::scale) return scale(context, std::move(x), operation.constant);
  const Gradient dx = x.gradient;
  Variable y = context.tape.writable(std::move(x));
  if (operation.function == Function::activation) return activate(context, {y, dx}, operation.activation, false);

  // The slopes of the others follow from their results.
  context.team.for_rows(y.rows, [&](size_t row) { operation.apply(context.kernels.rows, y[row]); });
  context.tape.record(y, [&context, dx, result = Matrix(y), operation](const Matrix& gradient) {
    const auto slope = [&](float value) {
      if (operation.function == Function::soft_cap) return soft_cap_slope(value, operation.constant);
      return std::abs(value) < operation.constant ? 1.0F : 0.0F;
    };
    context.team.for_rows(gradient.rows, [&](size_t row) {
      for (size_t column = 0; column < gradient.columns; ++column) gradient[row][column] *= slope(result[row][column]);
    });
    context.tape.give(dx, gradient);
  });
  return y;
}

inline Variable broadcast_vector(Context& context, ParameterId vector, size_t rows) {
  const Matrix values = context.vector(vector);
  Variable y = context.tape.variable(rows, values.columns);
  context.team.for_rows(rows, [&](size_t row) { std::ranges::copy(values[0], y[row].begin()); });
  context.tape.record(y, [&context, vector](const Matrix& gradient) { context.add_to_vector(vector, gradient); });
  return context.network.parameters[vector].trained ? y : Tape::variable_of(y);
}

inline Variable normalize(Context& context, const Variable& x, const op::Normalize& norm) {
  const Matrix gain = context.vector(norm.gain), bias = context.vector(norm.bias);
  const NormWeights weights{gain.data, bias.data, norm.epsilon, norm.centred};
  const size_t width = norm.group;
  Variable y = context.tape.variable(x.rows, x.columns);
  context.team.for_rows(x.rows, [&](size_t row) {
    for (size_t first = 0; first < x.columns; first += width) {
      context.kernels.rows.normalize(x[row].subspan(first, width), weights, &y[row][first]);
    }
  });

  context.tape.record(y, [&context, x, &norm, width, gain, weights](const Matrix& gradient) {
    constexpr size_t band_rows = 32;  // Fixed, so that the order of the sums does not depend on the threads.
    const size_t bands = divide_up(x.rows, band_rows);
    const Matrix sums = context.tape.pool.take(bands, 2 * width);
    context.team.for_rows(bands, [&](size_t band) {
      std::ranges::fill(sums[band], 0.0F);
      for (size_t row = band * band_rows; row < std::min((band + 1) * band_rows, x.rows); ++row) {
        for (size_t first = 0; first < x.columns; first += width) {
          context.kernels.derivatives.normalize_backward(&x[row][first], weights, gradient[row].subspan(first, width),
                                                         &sums[band][0], &sums[band][width]);
        }
      }
    });
    context.add_to_vector(norm.bias, sums.block({0, bands}, {width, 2 * width}));
    context.add_to_vector(norm.gain, sums.block({0, bands}, {0, width}));
    context.tape.give(x.gradient, gradient);
  });
  return y;
}

/// Each row of `angles` has n cosines, n sines, and n negated sines.
inline Variable rotate(Context& context, Variable x, const op::Rotate& operation, size_t head_size,
                       const Matrix& angles) {
  const size_t pairs = angles.columns / 3;
  const RowKernel& kernel = context.kernels.rows;
  const auto forward = [&](size_t row, std::span<float> heads) {
    for (size_t first = 0; first < heads.size(); first += head_size) {
      operation.apply(kernel, &heads[first], angles[row].first(2 * pairs));
    }
  };
  return linear_map(context, std::move(x), forward, [=, &kernel](size_t row, std::span<float> heads) {
    for (size_t first = 0; first < heads.size(); first += head_size) {
      kernel.rotate(&heads[first], angles[row].first(pairs), &angles[row][2 * pairs]);
      if (operation.adjacent) interleave_pairs(&heads[first], pairs);
    }
  });
}

/// `tokens` must outlive the pass.
inline Variable recent(Context& context, const Variable& x, size_t taps, const Tokens& tokens) {
  Variable y = context.tape.variable(x.rows, taps * x.columns);
  context.team.for_rows(x.rows, [&](size_t row) {
    for (size_t column = 0; column < y.columns; ++column) {
      const size_t back = taps - 1 - column % taps;
      y[row][column] = back > tokens.positions[row] ? 0.0F : x[row - back][column / taps];
    }
  });
  context.tape.record(y, [&context, &tokens, dx = x.gradient, taps](const Matrix& gradient) {
    const MatrixView<float> sums = context.tape.target(dx).cleared();
    context.team.for_rows(sums.rows, [&](size_t row) {
      for (size_t back = 0; back < taps && row + back < sums.rows && back <= tokens.positions[row + back]; ++back) {
        for (size_t column = 0; column < sums.columns; ++column) {
          sums[row][column] += gradient[row + back][column * taps + taps - 1 - back];
        }
      }
    });
  });
  return y;
}

/// Row i is the mean of the rows `runs[i]` of `x`. The runs do not overlap.
inline Variable mean_rows(Context& context, const Variable& x, std::vector<Range> runs) {
  const RowKernel& kernel = context.kernels.rows;
  Variable y = context.tape.variable(runs.size(), x.columns);
  context.team.for_rows(y.rows, [&](size_t index) {
    std::ranges::fill(y[index], 0.0F);
    for (const size_t row : indices(runs[index]))
      kernel.add(y[index], x[row].data(), 1 / static_cast<float>(runs[index].size()));
  });
  context.tape.record(y, [&context, &kernel, dx = x.gradient, runs = std::move(runs)](const Matrix& gradient) {
    const MatrixView<float> sums = context.tape.target(dx).cleared();
    context.team.for_rows(gradient.rows, [&](size_t index) {
      for (const size_t row : indices(runs[index]))
        kernel.add(sums[row], gradient[index].data(), 1 / static_cast<float>(runs[index].size()));
    });
  });
  return y;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
