// The operations that read a matrix of parameters: projections, look-ups and the normalised head.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/train/layers/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A module, and the block of the output that it makes from the same rows of the input.
struct Application {
  Module module;
  Block block;
};

inline void apply_to(Range rows, const Projection& projection, std::vector<Application>& list) {
  size_t column = 0;
  for (const Module& module : projection) {
    list.push_back({module, {rows, {column, column + module.outputs}}});
    column += module.outputs;
  }
}

/// [in, out]
inline Factor weight_of(const Graph& graph, const Module& module) {
  return module.transposed ? graph.matrix(module.weight) : graph.matrix(module.weight).transpose();
}

/// The blocks tile the output, and each band of rows is listed from left to right.
inline Value project(Graph& graph, const Value& x, std::vector<Application> list) {
  const Range features{0, x.columns};
  Value y = graph.tape.value(x.rows, list.back().block.columns.last);
  for (const auto& [module, block] : list) {
    if (block.rows.empty()) continue;
    const MatrixView<float> out = y.block(block.rows, block.columns);
    if (const Matrix bias = graph.vector(module.bias); module.bias) {
      graph.team.for_rows(out.rows, [&](size_t row) { std::ranges::copy(bias[0], out[row].begin()); });
    }
    graph.team.multiply(Factor::of(x.block(block.rows, features)), weight_of(graph, module),
                        {out, module.bias.has_value()});
  }

  graph.tape.record(y, [&graph, x, features, list = std::move(list)](const Matrix& gradient) {
    const Target dx = graph.tape.target(x.gradient);
    for (const Application& application : std::views::reverse(list)) {
      const Module& module = application.module;
      const auto [rows, columns] = application.block;
      const Factor input = Factor::of(x.block(rows, features)), dy = Factor::of(gradient.block(rows, columns));
      graph.team.multiply(dy, weight_of(graph, module).transpose(),
                          {dx.matrix.block(rows, features), dx.add || columns.last < gradient.columns});
      graph.add_to_vector(module.bias, gradient.block(rows, columns));
      graph.gradients.produce(module.weight, [&](Range stored_rows, const Target& target) {
        const Factor left = (module.transposed ? input : dy).transpose();
        graph.team.multiply(left.block(stored_rows, {0, left.columns}), module.transposed ? dy : input, target);
      });
    }
  });
  return y;
}

inline Value project(Graph& graph, const Value& x, const Projection& projection) {
  std::vector<Application> list;
  apply_to({0, x.rows}, projection, list);
  return project(graph, x, std::move(list));
}

/// Row i of the result is row `picks[i] + offset` of the table. `picks` must outlive the pass.
inline Value look_up(Graph& graph, ParameterId table, std::span<const size_t> picks, size_t offset,
                     std::optional<size_t> frozen_row = std::nullopt) {
  const size_t width = graph.network.layout.parameters[table].columns;
  Value y = graph.tape.value(picks.size(), width);
  graph.team.for_rows(y.rows, [&](size_t row) { graph.read(table, (picks[row] + offset) * width, y[row]); });

  graph.tape.record(y, [=, &graph](const Matrix& gradient) {
    graph.gradients.produce(table, [&](Range stored_rows, const Target& target) {
      graph.team.split(stored_rows.size(), 1, [&](Range part) {
        const MatrixView<float> sums = Target{target.matrix.block(part, {0, width}), target.add}.cleared();
        const Range own = shifted(part, stored_rows.first);
        for (size_t row = 0; row < picks.size(); ++row) {
          const size_t pick = picks[row] + offset;
          if (!own.contains(pick) || pick == frozen_row) continue;
          graph.kernels.rows.add(sums[pick - own.first], gradient[row].data(), 1);
        }
      });
    });
  });
  return y;
}

/// Divides each logit by the length of its row of the head.
inline Value divide_by_lengths(Graph& graph, const Value& logits, ParameterId head) {
  const size_t width = graph.network.layout.parameters[head].columns;
  const Matrix factors = graph.tape.pool.take(1, logits.columns);
  graph.team.split(logits.columns, ThreadTeam::line_floats, [&](Range part) {
    std::vector<float> row(width);
    for (const size_t token : indices(part)) {
      graph.read(head, token * width, row);
      factors[0][token] = 1 / std::max(std::sqrt(graph.kernels.rows.dot(row, row.data())), 1e-12F);
    }
  });
  const auto scale = [&graph, factors](const Matrix& in, const Matrix& out) {
    graph.team.for_rows(
        in.rows, [&](size_t row) { std::ranges::transform(in[row], factors[0], out[row].begin(), std::multiplies()); });
  };
  Value y = graph.tape.value(logits.rows, logits.columns);
  scale(logits, y);

  // Lengthening a row w lowers its logits: dw -= w * sum(dz * z) / |w|^2, where z are the logits before the division.
  graph.tape.record(y, [=, &graph](const Matrix& gradient) {
    scale(gradient, gradient);
    graph.gradients.produce(head, [&](Range tokens, const Target& target) {
      const MatrixView<float> sums = target.cleared();
      graph.team.split(tokens.size(), ThreadTeam::line_floats, [&](Range part) {
        const Range own = shifted(part, tokens.first);
        std::vector<float> pulls(own.size()), weights(width);
        for (size_t row = 0; row < logits.rows; ++row) {
          for (const size_t token : indices(own)) pulls[token - own.first] -= gradient[row][token] * logits[row][token];
        }
        for (const size_t token : indices(own)) {
          graph.read(head, token * width, weights);
          graph.kernels.rows.add(sums[token - tokens.first], weights.data(),
                                 pulls[token - own.first] * factors[0][token] * factors[0][token]);
        }
      });
    });
    graph.tape.give(logits.gradient, gradient);
  });
  return y;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
