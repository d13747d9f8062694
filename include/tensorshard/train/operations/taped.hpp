// The operations of a graph that have a derivative. Each computes its result, and records its backward pass.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/attention.hpp"
#include "tensorshard/train/operations/experts.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class TapedOperations {
 public:
  /// An operation may take them over.
  using Inputs = std::vector<Variable>;

  explicit TapedOperations(Context& context) : context_(context), graph_(context.graph) {}

  Variable compute(const op::Embed& operation, const Node& node, Inputs& /*in*/) {
    const ParameterId table = graph_.table.matrices[operation.table].parts[0][0].weight;
    return look_up(context_, table, tokens(node).ids, 0, context_.padding_id);
  }
  Variable compute(const op::Positions& operation, const Node& node, Inputs& /*in*/) {
    using Index = op::Positions::Index;
    const Tokens& own = tokens(node);
    zeros_.resize(std::max(context_.batch.source.size(), context_.batch.inputs.size()));
    const std::vector<size_t>& rows = operation.index == Index::position ? own.positions
                                      : operation.index == Index::type   ? own.types
                                                                         : zeros_;
    return look_up(context_, operation.table, std::span(rows).first(own.size()), operation.offset);
  }
  Variable compute(const op::Vector& operation, const Node& node, Inputs& /*in*/) {
    return broadcast_vector(context_, operation.vector, tokens(node).size());
  }
  Variable compute(const op::Sinusoids& operation, const Node& node, Inputs& /*in*/) {
    const Tokens& own = tokens(node);
    Variable rows = context_.tape.variable(own.size(), node.outputs[0].width());
    context_.team.for_rows(rows.rows, [&](size_t row) { operation.write(own.positions[row], rows[row]); });
    return rows;
  }
  std::vector<Variable> compute(const op::Project& operation, const Node& /*node*/, Inputs& in) {
    return project(context_, in[0], operation);
  }
  Variable compute(const op::RouterLogits& operation, const Node& /*node*/, Inputs& in) {
    return apply_modules(context_, in[0], {&operation.module, 1});
  }
  Variable compute(const op::Normalize& operation, const Node& /*node*/, Inputs& in) {
    return normalize(context_, in[0], operation);
  }
  Variable compute(const op::Add& operation, const Node& /*node*/, Inputs& in) {
    return add(context_, std::move(in[0]), in[1], operation.factor);
  }
  Variable compute(const op::Multiply& /*operation*/, const Node& /*node*/, Inputs& in) {
    return multiply(context_, in[0], in[1]);
  }
  Variable compute(const op::Map& operation, const Node& /*node*/, Inputs& in) {
    return map(context_, std::move(in[0]), operation);
  }
  Variable compute(const op::Recent& operation, const Node& node, Inputs& in) {
    return recent(context_, in[0], operation.taps, tokens(node));
  }
  Variable compute(const op::Experts& operation, const Node& node, Inputs& in) {
    return routed_experts(context_, in, operation, !graph_.encodes(node));
  }
  /// Only latent attention splices heads, and it has no derivative.
  Variable compute(const op::Splice& operation, const Node& /*node*/, Inputs& in) {
    return select(context_, in[0], {operation.parts[0]});
  }

  Variable compute(const op::QueryScale& operation, const Node& node, Inputs& in) {
    const auto times = [&kernel = context_.kernels.rows, &own = tokens(node), operation](size_t row,
                                                                                         std::span<float> values) {
      kernel.scale(values, operation.at(own.positions[row]));
    };
    return linear_map(context_, std::move(in[0]), times, times);
  }

  Variable compute(const op::Rotate& operation, const Node& node, Inputs& in) {
    return rotate(context_, std::move(in[0]), operation, node.outputs[0].split.head_size,
                  angles(operation.rope, tokens(node)));
  }

  Variable compute(const op::Attend& operation, const Node& node, Inputs& in) {
    const BiasSpec* bias = operation.bias ? &graph_.biases[*operation.bias] : nullptr;
    return attend(context_, {operation, bias, node.inputs[1].split, tokens(node), context_.tokens_of(node.inputs[1]),
                             in[0], in[1], in[2], context_.vector(bias != nullptr ? bias->table : no_parameter),
                             context_.vector(operation.sinks)});
  }

  Variable compute(const op::Pool& operation, const Node& node, Inputs& in) {
    const Tokens& own = tokens(node);
    std::vector<Range> runs = own.sequences;
    for (Range& rows : runs) {
      if (operation.pooling == Pooling::first) rows.last = rows.first + 1;
      if (operation.pooling != Pooling::last) continue;
      while (rows.size() > 1 && std::cmp_equal(own.ids[rows.last - 1], operation.padding)) --rows.last;
      rows.first = rows.last - 1;
    }
    return mean_rows(context_, in[0], std::move(runs));
  }

  /// Only for the rows that predict something.
  Variable compute(const op::Logits& operation, const Node& /*node*/, Inputs& in) {
    if (context_.batch.idle_rows > 0) {
      std::vector<Range> rows;
      rows.reserve(context_.batch.target_rows.size());
      for (const size_t row : context_.batch.target_rows) rows.push_back({row, row + 1});
      in[0] = mean_rows(context_, in[0], std::move(rows));
    }
    const HeadSpec head = graph_.table.matrices[operation.matrix].head.value_or(HeadSpec{});
    Module module = operation.module;
    const ParameterId late_bias = head.normalized ? std::exchange(module.bias, no_parameter) : no_parameter;
    Variable logits = apply_modules(context_, scale(context_, std::move(in[0]), head.scale), {&module, 1});
    if (head.normalized) logits = divide_by_lengths(context_, logits, module.weight);
    for (const ParameterId vector : {late_bias, operation.offsets}) {
      if (vector == no_parameter) continue;
      const Variable bias = broadcast_vector(context_, vector, logits.rows);
      logits = add(context_, std::move(logits), bias, 1);
    }
    if (operation.soft_cap == 0) return logits;
    return map(context_, std::move(logits), {op::Map::Function::soft_cap, operation.soft_cap});
  }

 private:
  [[nodiscard]] const Tokens& tokens(const Node& node) const { return context_.tokens_of(node.outputs[0]); }

  /// For each row its cosines, sines, and negated sines.
  const Matrix& angles(size_t index, const Tokens& own) {
    Matrix& result = angles_[2 * index + (&own == &context_.batch.source ? 1 : 0)];
    if (result.memory != nullptr) return result;
    const Rope& rope = graph_.ropes[index];
    const size_t pairs = rope.frequencies.size();
    result = context_.tape.pool.take(own.size(), 3 * pairs);
    for (const Range rows : own.sequences) {
      const bool long_rope = &own == &context_.batch.inputs && graph_.uses_long_rope(rows.size() + 1);
      context_.team.for_rows(rows.size(), [&](size_t position) {
        float* const out = result[rows.first + position].data();
        write_angles(rope, position, long_rope, out);
        std::transform(out + pairs, out + 2 * pairs, out + 2 * pairs, std::negate());
      });
    }
    return result;
  }

  Context& context_;
  const Graph& graph_;
  std::map<size_t, Matrix> angles_;
  std::vector<size_t> zeros_;
};

template <class Operation>
concept Differentiable = requires(TapedOperations& taped, const Operation& operation, const Node& node,
                                  TapedOperations::Inputs& in) { taped.compute(operation, node, in); };

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
