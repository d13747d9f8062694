// The operations that read a matrix of parameters: projections, look-ups and the normalised head.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/modules.hpp"
#include "tensorshard/train/operations/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The `runs` of columns of `x`, side by side.
inline Variable select(Context& context, const Variable& x, const std::vector<Range>& runs) {
  size_t width = 0;
  for (const Range run : runs) width += run.size();
  Variable y = context.tape.variable(x.rows, width);
  context.team.for_rows(x.rows, [&](size_t row) {
    float* out = y[row].data();
    for (const Range run : runs) out = std::copy_n(&x[row][run.first], run.size(), out);
  });
  context.tape.record(y, [&context, dx = x.gradient, runs](const Matrix& gradient) {
    const Target sums = context.tape.target(dx);
    context.team.for_rows(gradient.rows, [&](size_t row) {
      if (!sums.add) std::ranges::fill(sums.matrix[row], 0.0F);
      const float* term = gradient[row].data();
      for (const Range run : runs) {
        context.kernels.rows.add(sums.matrix[row].subspan(run.first, run.size()), term, 1);
        term += run.size();
      }
    });
  });
  return y;
}

/// Where the rows of `matrix` lie among the outputs of `modules`.
inline std::vector<Range> columns_of(const MatrixSpec& matrix, std::span<const Module> modules) {
  std::vector<Range> columns;
  for (const std::vector<RowRun>& part : matrix.parts) {
    for (const RowRun& run : part) {
      size_t first = 0;
      for (size_t index = 0; modules[index].weight != run.weight; ++index) first += modules[index].outputs;
      const Range own = shifted(run.rows, first);
      if (columns.empty() || columns.back().last != own.first) columns.push_back(own);
      columns.back().last = own.last;
    }
  }
  return columns;
}

inline Variable apply_activation(Context& context, const Variable& x, const MatrixSpec& matrix) {
  if (matrix.clamp.limit > 0) return clamped_gate(context, x, matrix.clamp);
  return matrix.split.activated ? activate(context, x, matrix.activation, matrix.gated()) : x;
}

/// Stored matrices are multiplied whole, and a fused one's outputs are taken apart afterwards.
inline std::vector<Variable> project(Context& context, const Variable& x, const op::Project& projection) {
  const std::span<const Module> modules = context.graph.table.modules_in(projection.modules);
  const Variable all = apply_modules(context, x, modules);
  std::vector<Variable> outputs;
  for (const MatrixId id : indices(projection.matrices)) {
    const MatrixSpec& matrix = context.graph.table.matrices[id];
    const std::vector<Range> columns = columns_of(matrix, modules);
    outputs.push_back(
        apply_activation(context, columns[0].size() == all.columns ? all : select(context, all, columns), matrix));
  }
  return outputs;
}

/// Row i of the result is row `picks[i] + offset` of the table. `picks` must outlive the pass.
inline Variable look_up(Context& context, ParameterId table, std::span<const size_t> picks, size_t offset,
                        std::optional<size_t> frozen_row = std::nullopt) {
  const size_t width = context.network.parameters[table].columns();
  Variable y = context.tape.variable(picks.size(), width);
  context.team.for_rows(y.rows, [&](size_t row) { context.read(table, (picks[row] + offset) * width, y[row]); });

  context.tape.record(y, [=, &context](const Matrix& gradient) {
    context.produce(table, [&](Range stored_rows, const Target& target) {
      context.team.split(stored_rows.size(), 1, [&](Range part) {
        const MatrixView<float> sums = Target{target.matrix.block(part, {0, width}), target.add}.cleared();
        const Range own = shifted(part, stored_rows.first);
        for (size_t row = 0; row < picks.size(); ++row) {
          const size_t pick = picks[row] + offset;
          if (!own.contains(pick) || pick == frozen_row) continue;
          context.kernels.rows.add(sums[pick - own.first], gradient[row].data(), 1);
        }
      });
    });
  });
  return y;
}

/// Divides each logit by the length of its row of the head.
inline Variable divide_by_lengths(Context& context, const Variable& logits, ParameterId head) {
  const size_t width = context.network.parameters[head].columns();
  const Matrix factors = context.tape.pool.take(1, logits.columns);
  context.team.split(logits.columns, ThreadTeam::line_floats, [&](Range part) {
    std::vector<float> row(width);
    for (const size_t token : indices(part)) {
      context.read(head, token * width, row);
      factors[0][token] = 1 / std::max(std::sqrt(context.kernels.rows.dot(row, row.data())), 1e-12F);
    }
  });
  const auto divide = [&context, factors](const Matrix& in, const Matrix& out) {
    context.team.for_rows(
        in.rows, [&](size_t row) { std::ranges::transform(in[row], factors[0], out[row].begin(), std::multiplies()); });
  };
  Variable y = context.tape.variable(logits.rows, logits.columns);
  divide(logits, y);

  // Lengthening a row w lowers its logits: dw -= w * sum(dz * z) / |w|^2, where z are the logits before the division.
  context.tape.record(y, [=, &context](const Matrix& gradient) {
    divide(gradient, gradient);
    context.produce(head, [&](Range tokens, const Target& target) {
      const MatrixView<float> sums = target.cleared();
      context.team.split(tokens.size(), ThreadTeam::line_floats, [&](Range part) {
        const Range own = shifted(part, tokens.first);
        std::vector<float> pulls(own.size()), weights(width);
        for (size_t row = 0; row < logits.rows; ++row) {
          for (const size_t token : indices(own)) pulls[token - own.first] -= gradient[row][token] * logits[row][token];
        }
        for (const size_t token : indices(own)) {
          context.read(head, token * width, weights);
          context.kernels.rows.add(sums[token - tokens.first], weights.data(),
                                   pulls[token - own.first] * factors[0][token] * factors[0][token]);
        }
      });
    });
    context.tape.give(logits.gradient, gradient);
  });
  return y;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
