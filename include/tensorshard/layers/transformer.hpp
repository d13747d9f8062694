// A whole pass: the embedding, a stack, and then the head or the keys for cross-attention.
#pragma once

#include <algorithm>

#include "tensorshard/layers/stack.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The rank that holds a token's row supplies it, and the others add zeros, which changes no bit.
inline void embed(const Worker& worker, const ModelWeights& weights) {
  const Architecture& model = worker.model;
  const Linear& table = weights.embedding;
  Workspace& space = worker.space;
  const Range rows = worker.pass.all_rows();
  for (const size_t row : worker.own_rows(rows)) {
    std::fill_n(space.branch[row].data(), space.branch.stride, 0.0F);
    const auto id = static_cast<size_t>(worker.pass.tokens[row].id);
    if (!table.rows.contains(id)) continue;
    const size_t index = (id - table.rows.first) / panel_rows;
    const std::byte* panel = table.streamed ? worker.team.stream->look_up(*table.streamed, index, worker.thread)
                                            : table.weights + index * table.kernel->panel_bytes(model.embedding_width);
    table.kernel->unpack_row(panel, id % panel_rows, space.branch[row].first(model.embedding_width));
  }
  worker.reduce(space.branch, rows);

  if (weights.project_in) {
    worker.prepare(*weights.project_in, space.branch, rows);
    worker.multiply(*weights.project_in, rows, space.branch);
    worker.sync();
  }
  for (const size_t row : worker.own_rows(rows)) {
    const PassToken& token = worker.pass.tokens[row];
    const std::span<float> state = space.residual[row];
    std::copy_n(space.branch[row].begin(), model.hidden, state.begin());
    if (weights.positions != nullptr)
      worker.kernels.rows.add(state, weights.positions + token.position * model.hidden, 1);
    if (weights.embedding_norm) worker.kernels.rows.normalize(state, *weights.embedding_norm, state.data());
    if (model.rotary()) write_angles(model.rope, token.position, token.long_rope, space.angles[row].data());
  }
}

/// Runs the encoder, and caches what each decoder layer's cross-attention will read.
inline void encode(const Worker& worker, const ModelWeights& weights) {
  const Range rows = worker.pass.all_rows();
  embed(worker, weights);
  apply_stack(worker, weights.encoder, rows);
  for (size_t index = 0; index < weights.decoder.layers.size(); ++index) {
    const auto& cross = weights.decoder.layers[index].cross_attention;
    if (!cross) continue;
    project_qkv(worker, *cross, worker.space.residual, rows, {worker.layout.keys.first, worker.layout.values.last});
    for (const size_t row : worker.own_rows(rows)) cache_keys_and_values(worker, row, index);
  }
}

/// `hidden` is private. Unless `logits` is gathered, a rank has only its own slice of the vocabulary.
inline void decode(const Worker& worker, const ModelWeights& weights, MatrixView<float> logits,
                   MatrixView<float> hidden, bool gather_logits) {
  const Pass& pass = worker.pass;
  const Range wanted = pass.wanted_rows();
  embed(worker, weights);
  apply_stack(worker, weights.decoder, wanted);

  MatrixView<float> states = worker.space.residual;
  if (weights.project_out) {
    worker.prepare(*weights.project_out, states, wanted);
    worker.multiply(*weights.project_out, wanted, worker.space.branch);
    states = worker.space.branch;
  }
  worker.sync();

  for (const size_t index : worker.own_rows({0, pass.hidden.rows.size()})) {
    std::copy_n(states[pass.hidden.rows[index]].begin(), hidden.columns,
                hidden[pass.hidden.first_result + index].begin());
  }
  const Range results{0, pass.logits.rows.size()};
  if (results.empty()) return;
  worker.sync();
  for (const size_t index : worker.own_rows(results)) {
    const size_t row = pass.logits.rows[index];
    for (size_t column = 0; weights.head.outlier_features != nullptr && column < outlier_columns; ++column) {
      worker.space.outlier_inputs[index * outlier_columns + column] =
          std::exchange(states[row][weights.head.outlier_features[column]], 0.0F);
    }
    worker.prepare(weights.head, states[row].data(), row);
  }
  worker.sync();
  worker.multiply(weights.head, pass.logits.rows, logits, pass.logits.first_result);
  if (gather_logits) worker.gather_slices(logits, shifted(results, pass.logits.first_result), worker.model.vocabulary);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
