// Linear layers, learnt or frozen, with any term of low rank and any rounding of their inputs.
#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/packed.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A module, and the block of the output that it makes from the same rows of the input.
struct Application {
  Module module;
  Block block;
  Operand input{};   ///< As the module took it, if some gradient needs that.
  Matrix reduced{};  ///< scale * input Aᵀ, if it has a term of low rank.
};

inline void apply_to(Range rows, std::span<const Module> modules, std::vector<Application>& list) {
  size_t column = 0;
  for (const Module& module : modules) {
    list.push_back({module, {rows, {column, column + module.outputs}}});
    column += module.outputs;
  }
}

class Modules {
 public:
  /// The blocks tile the output, and each band of rows is listed from left to right.
  static Variable apply(Context& context, const Variable& x, std::vector<Application> list) {
    Variable y = context.tape.variable(x.rows, list.back().block.columns.last);
    PackedProducts packed(context);
    Operand shared;  // By the modules of one band.
    for (Application& each : list) {
      const ParameterId weight = each.module.weight;
      if (each.block.columns.first == 0 || context.narrows(weight) != (shared.element_bytes < sizeof(float)))
        shared = {};
      const bool rounds = context.compressor != nullptr && context.compressor->rounds_inputs(weight);
      Matrix input{x.block(each.block.rows, {0, x.columns}), x.memory};
      if (rounds) input = rounded(context, weight, input);
      if (context.views[weight].packed == nullptr || has_term(context, weight)) {
        if (!rounds && shared.memory == nullptr) shared = context.operand(weight, input);
        each.input = rounds ? context.operand(weight, input) : shared;
      }
      forward(context, each, input, packed, y.block(each.block.rows, each.block.columns));
      if (!context.learns(weight) && !has_term(context, weight) && !context.observers.gradients) each.input = {};
    }
    context.tape.record(y, [&context, dx = x.gradient, list = std::move(list)](const Matrix& gradient) {
      const Target sums = context.tape.target(dx);
      for (const Application& each : std::views::reverse(list)) {
        const auto [rows, columns] = each.block;
        backward(context, each, gradient.block(rows, columns),
                 {sums.matrix.block(rows, {0, sums.matrix.columns}), sums.add || columns.last < gradient.columns});
      }
    });
    return y;
  }

 private:
  static bool has_term(const Context& context, ParameterId weight) {
    return context.network.roster.entries[weight].term.a != no_parameter;
  }

  /// [in, out]
  static Factor weight_of(const Context& context, ParameterId weight) {
    const Factor stored = context.matrix(weight);
    return context.network.parameters[weight].transposed ? stored : stored.transpose();
  }

  /// Gradients pass straight through the rounding.
  static Matrix rounded(Context& context, ParameterId weight, const Matrix& input) {
    Matrix result = context.tape.pool.take(input.rows, input.columns);
    context.compressor->round_inputs(weight, input, result,
                                     /*observes=*/context.tape.recording && !context.tape.replaying());
    return result;
  }

  static void scale_rows(const Context& context, const Matrix& matrix, float factor) {
    context.team.for_rows(matrix.rows, [&](size_t row) { context.kernels.rows.scale(matrix[row], factor); });
  }

  static void forward(Context& context, Application& each, MatrixView<const float> x, PackedProducts& packed,
                      MatrixView<float> out) {
    const auto [weight, bias_id, outputs] = each.module;
    const Factor& input = each.input;
    const LowRankTerm& term = context.network.roster.entries[weight].term;
    if (has_term(context, weight))
      each.reduced = context.tape.pool.take(out.rows, context.network.parameters[term.a].rows());
    if (out.rows == 0) return;
    if (context.observers.inputs) context.observers.inputs(weight, x);
    const Matrix bias = context.vector(bias_id);
    if (const PackedMatrix* matrix = context.views[weight].packed) {
      packed.multiply(x, *matrix, bias.data, out);
    } else {
      if (bias.data != nullptr)
        context.team.for_rows(out.rows, [&](size_t row) { std::ranges::copy(bias[0], out[row].begin()); });
      context.multiply(weight, input, weight_of(context, weight), {out, bias.data != nullptr});
    }
    if (!has_term(context, weight)) return;
    context.multiply(weight, input, context.matrix(term.a).transpose(), {each.reduced});
    scale_rows(context, each.reduced, term.scale);
    context.multiply(weight, Factor::of<float>(each.reduced), context.matrix(term.b).transpose(), {out, true});
  }

  static void backward(Context& context, const Application& each, MatrixView<float> gradient, const Target& dx) {
    const ParameterId weight = each.module.weight;
    const Factor& input = each.input;
    const Operand rounded_gradient = context.operand(weight, {gradient});
    const Factor& dy = rounded_gradient;
    if (context.observers.gradients && dy.rows > 0)
      context.observers.gradients(weight, input.stored<float>(), gradient);
    if (context.views[weight].packed == nullptr) {
      context.multiply(weight, dy, weight_of(context, weight).transpose(), dx);
    } else if (dy.rows > 0) {
      PackedProducts::pass_back(context, weight, dy, dx);
    }
    if (has_term(context, weight)) term_backward(context, each, dy, dx.matrix);
    context.add_to_vector(each.module.bias, gradient);
    context.produce(weight, [&](Range stored_rows, const Target& target) {
      const bool transposed = context.network.parameters[weight].transposed;
      const Factor left = (transposed ? input : dy).transpose();
      context.multiply(weight, left.block(stored_rows, {0, left.columns}), transposed ? dy : input, target);
    });
  }

  static void term_backward(Context& context, const Application& each, const Factor& dy, MatrixView<float> dx) {
    const ParameterId weight = each.module.weight;
    const LowRankTerm& term = context.network.roster.entries[weight].term;
    const size_t rank = each.reduced.columns;
    const Matrix d_reduced = context.tape.pool.take(dy.rows, rank);
    context.multiply(weight, dy, context.matrix(term.b), {d_reduced});
    scale_rows(context, d_reduced, term.scale);
    context.multiply(weight, Factor::of<float>(d_reduced), context.matrix(term.a), {dx, true});

    // B's gradient is made as its transpose, so that only the narrow factor is transposed.
    const Matrix transposed = context.tape.pool.take(rank, dy.columns);
    context.multiply(weight, Factor::of<float>(each.reduced).transpose(), dy, {transposed});
    context.produce(term.b, [&](Range rows, const Target& target) {
      const MatrixView<float> sums = target.cleared();
      for (const size_t row : indices(rows)) {
        for (size_t column = 0; column < rank; ++column) sums[row - rows.first][column] += transposed[column][row];
      }
    });
    context.produce(term.a, [&](Range rows, const Target& target) {
      context.multiply(weight, Factor::of<float>(d_reduced).transpose().block(rows, {0, dy.rows}), each.input, target);
    });
  }
};

/// The outputs of the modules, side by side.
inline Variable apply_modules(Context& context, const Variable& x, std::span<const Module> modules) {
  std::vector<Application> list;
  apply_to({0, x.rows}, modules, list);
  return Modules::apply(context, x, std::move(list));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
