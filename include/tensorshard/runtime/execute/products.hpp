// The steps that read packed matrices: projections, the embedding and the head.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "tensorshard/runtime/execute/adaptations.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The operands of `linear` for `rows`.
inline Operands operands_of(const Worker& worker, const Linear& linear, Range rows) {
  const size_t pitch = spread_pitch(linear.kernel->operand_bytes(linear.columns.size()));
  return {.data = worker.space.operands.data() + rows.first * pitch, .pitch = pitch, .count = rows.size()};
}

/// Those of the rows `picks`.
inline Operands operands_of(const Worker& worker, const Linear& linear, std::span<const std::uint32_t> picks) {
  Operands inputs = operands_of(worker, linear, Range{0, picks.size()});
  inputs.picks = picks.data();
  return inputs;
}

inline void prepare(const Worker& worker, const Linear& linear, const float* features, size_t row) {
  const Range columns = linear.columns;
  linear.kernel->prepare({features + columns.first, columns.size()},
                         {linear.inputs.first - columns.first, linear.inputs.last - columns.first},
                         worker.space.operands.data() + row * operands_of(worker, linear, Range{}).pitch);
}

/// Computes the runs `folds` of `linear.fold()` panels. Result i goes to row `first_row + i` of `out`.
inline void multiply_panels(const Worker& worker, const Linear& linear, const Operands& inputs, MatrixView<float> out,
                            size_t first_row, const Panels& panels, Range folds, const Adaptation* adaptations) {
  if (folds.empty()) return;
  linear.kernel->multiply(
      {.weights = panels.weights,
       .depth = linear.columns.size(),
       .inputs = inputs,
       .out = out.block({first_row, first_row + inputs.count}, linear.rows),
       .scale = linear.scale,
       .bias = linear.bias,
       .activation = linear.activation,
       .gated = linear.gated,
       .outliers = {linear.outlier_weights, worker.space.outlier_inputs.data()},
       .first_panel = panels.range.first,
       .scratch = worker.team.product_scratch.data() + worker.thread * worker.plan.product_scratch_bytes,
       .adaptations = adaptations,
       .clamp = linear.clamp},
      scaled(folds, linear.fold()));
}

/// Hands over this thread's share of one matrix, as it arrives, within shared work that has begun.
inline void for_own_folds(Worker& worker, const Linear& linear, FunctionRef<void(const Panels&, Range folds)> use) {
  for (Panels panels; panels.range.last < linear.panels;) {
    if (const std::optional<size_t> matrix = linear.streamed) {
      worker.alone(
          [&, number = *matrix] { worker.team.fetched = worker.team.stream->fetch(number, panels.range.last); });
      worker.begin_shared();
      panels = worker.team.fetched;
    } else {
      panels = {linear.weights, {0, linear.panels}};
    }
    const Range folds{panels.range.first / linear.fold(), panels.range.last / linear.fold()};
    use(panels, worker.own(folds));
  }
}

inline void multiply(Worker& worker, const Linear& linear, const Operands& inputs, MatrixView<float> out,
                     size_t first_row, const Adaptation* adaptations = nullptr) {
  if (inputs.count == 0) return;
  for_own_folds(worker, linear, [&](const Panels& panels, Range folds) {
    multiply_panels(worker, linear, inputs, out, first_row, panels, folds, adaptations);
  });
}

/// The operands are [heads, rows].
inline void project_heads(Worker& worker, const op::ProjectHeads& operation, const Step& step, Range rows) {
  const Linear& linear = worker.weights.matrices[operation.matrix];
  const MatrixView<const float> input = worker.buffer(step.inputs[0]);
  const Range heads = heads_of(step.split, worker.partition, worker.rank);
  const size_t head_panels = step.split.head_size / panel_rows;
  const auto operands_of_head = [&](size_t index) { return scaled({index, index + 1}, rows.size()); };
  worker.begin_shared();
  for (const size_t place : indices(worker.own({0, heads.size() * rows.size()}))) {
    const size_t head = heads.first + place / rows.size();
    prepare(worker, linear, &input[rows.first + place % rows.size()][head * linear.columns.size()], place);
  }
  worker.begin_shared();
  for_own_folds(worker, linear, [&](const Panels& panels, Range own) {
    for (size_t index = own.first / head_panels; index * head_panels < own.last; ++index) {
      multiply_panels(worker, linear, operands_of(worker, linear, operands_of_head(index)),
                      worker.buffer(step.outputs[0]), rows.first, panels,
                      intersect(own, scaled({index, index + 1}, head_panels)), nullptr);
    }
  });
}

/// Matrices that take the same operands are dealt to the threads as if they were one.
inline void project(Worker& worker, const Step& step, const RankWeights& weights, Range rows) {
  const auto linear = [&](size_t index) -> const Linear& { return weights.matrices[step.matrices[index]]; };
  const MatrixView<const float> input = worker.buffer(step.inputs[0]);
  for (Range alike; alike.last < step.matrices.size();) {
    const Linear& first = linear(alike.last);
    size_t resident_folds = 0, panels = 0;
    for (alike.first = alike.last; alike.last < step.matrices.size(); ++alike.last) {
      const Linear& next = linear(alike.last);
      if (next.kernel != first.kernel || next.inputs != first.inputs) break;
      resident_folds += next.streamed ? 0 : next.panels / next.fold();
      panels += next.panels;
    }
    if (panels == 0) continue;
    for (const size_t row : indices(worker.own_rows(rows))) prepare(worker, first, input[row].data(), row);
    const Adaptations adaptations(worker, std::span(step.matrices).subspan(alike.first, alike.size()), input, {rows});

    worker.begin_shared();
    const Operands inputs = operands_of(worker, first, rows);
    const Range mine = worker.own({0, resident_folds});
    size_t before = 0;
    for (const size_t index : indices(alike)) {
      const Linear& each = linear(index);
      const MatrixView<float> out = worker.buffer(step.outputs[index]);
      if (each.streamed) {
        multiply(worker, each, inputs, out, rows.first, adaptations.of(index - alike.first));
        continue;
      }
      const size_t top = std::exchange(before, before + each.panels / each.fold());
      const Range folds = intersect(mine, {top, before});
      multiply_panels(worker, each, inputs, out, rows.first, {each.weights, {}}, {folds.first - top, folds.last - top},
                      adaptations.of(index - alike.first));
    }
  }
}

inline void project(Worker& worker, const Step& step, Range rows) {
  for_shared_weights(worker, step.matrices, {rows},
                     [&](const RankWeights& weights, Tokens run) { project(worker, step, weights, run.places); });
}

/// The rank that holds a token's row supplies it, and the others zeros, whose sum changes no bit.
inline void embed(Worker& worker, const op::Embed& operation, MatrixView<float> out, Range rows) {
  const std::vector<AdaptedWeights>& adapters = worker.team.adapters;
  for (const size_t row : indices(worker.own_rows(rows))) {
    const PassToken& token = worker.pass.tokens[row];
    const Linear& table = adapters.empty() || operation.table > 0 ? worker.weights.matrices[operation.table]
                                                                  : adapters[token.adapter].embedding;
    std::fill_n(out[row].data(), out.stride, 0.0F);
    const auto id = static_cast<size_t>(token.id);
    if (!table.rows.contains(id)) continue;
    const size_t place = id - table.rows.first, index = place / panel_rows;
    const std::byte* panel = table.streamed ? worker.team.stream->look_up(*table.streamed, index, worker.thread)
                                            : table.weights + index * table.kernel->panel_bytes(out.columns);
    table.kernel->unpack_row(panel, id % panel_rows, out[row]);
    for (size_t inner = 0; inner < table.rank; ++inner)
      worker.kernels.rows.add(out[row], table.down + inner * out.columns, table.up[place * table.rank + inner]);
    if (table.adapted && table.scale != nullptr) worker.kernels.rows.multiply(out[row], table.scale);
  }
}

/// Where the results of a step go. `hidden` is private. Without `gather_logits`, a rank has only its own slice of them.
struct StepOutputs {
  MatrixView<float> logits;
  MatrixView<float> hidden;
  bool gather_logits = true;
};

/// `tokens` are some of those that want logits.
inline void multiply_head(Worker& worker, MatrixId matrix, const RankWeights& weights, MatrixView<float> states,
                          Tokens tokens, MatrixView<float> logits) {
  const Linear& head = weights.matrices[matrix];
  const Adaptations adaptations(worker, {&matrix, 1}, states, tokens);
  worker.begin_shared();
  for (const size_t index : indices(worker.own({0, tokens.size()}))) {
    const size_t row = tokens.row(index);
    for (size_t column = 0; head.outlier_features != nullptr && column < outlier_columns; ++column) {
      worker.space.outlier_inputs[index * outlier_columns + column] =
          std::exchange(states[row][head.outlier_features[column]], 0.0F);
    }
    prepare(worker, head, states[row].data(), row);
  }
  worker.begin_shared();
  multiply(worker, head, operands_of(worker, head, std::span(tokens.picks + tokens.places.first, tokens.size())),
           logits, worker.pass.logits.first_result + tokens.places.first, adaptations.of(0));
}

/// `states` is private, and is of no use afterwards.
inline void apply_head(Worker& worker, const op::Logits& operation, MatrixView<float> states, const StepOutputs& out) {
  const Pass& pass = worker.pass;
  const Linear& head = worker.weights.matrices[operation.matrix];
  if (!pass.hidden.rows.empty()) worker.begin_shared();
  for (const size_t index : indices(worker.own({0, pass.hidden.rows.size()}))) {
    std::ranges::copy(states[pass.hidden.rows[index]], out.hidden[pass.hidden.first_result + index].begin());
  }
  if (pass.logits.rows.empty()) return;

  const Range all{0, pass.logits.rows.size()}, results = shifted(all, pass.logits.first_result);
  for_shared_weights(worker, {&operation.matrix, 1}, {all, pass.logits.rows.data()},
                     [&](const RankWeights& weights, Tokens run) {
                       multiply_head(worker, operation.matrix, weights, states, run, out.logits);
                     });
  if (const float* offsets = worker.weights.find(operation.offsets); offsets != nullptr || operation.soft_cap > 0) {
    worker.begin_shared();
    const Range columns = worker.own(head.rows);
    for (const size_t row : indices(results)) {
      const std::span<float> mine = out.logits[row].subspan(columns.first, columns.size());
      if (offsets != nullptr) worker.kernels.rows.add(mine, offsets + columns.first, 1);
      if (operation.soft_cap > 0) worker.kernels.rows.soft_cap(mine, operation.soft_cap);
    }
  }
  if (out.gather_logits) worker.gather(out.logits, results, Split::features(out.logits.columns));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
