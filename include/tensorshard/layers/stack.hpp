// One stack of layers, causal or not, with or without cross-attention. It works on `space.residual`.
#pragma once

#include <cmath>

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/experts.hpp"
#include "tensorshard/layers/mlp.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline float score_scale(const Architecture& model, size_t layer) {
  const float scale = model.scores.scale.value_or(1 / std::sqrt(static_cast<float>(model.head_size)));
  return model.scores.divide_by_layer ? scale / static_cast<float>(layer + 1) : scale;
}

/// Puts a branch's input in `space.normed`.
inline void open_branch(const Worker& worker, const NormWeights& norm, Range rows) {
  Workspace& space = worker.space;
  for (const size_t row : worker.own_rows(rows)) {
    if (worker.model.block == BlockKind::post_norm) {
      std::ranges::copy(space.residual[row], space.normed[row].begin());
    } else {
      worker.kernels.rows.normalize(space.residual[row], norm, space.normed[row].data());
    }
    if (worker.model.normed_residual) std::ranges::copy(space.normed[row], space.residual[row].begin());
  }
}

/// Joins the ranks' parts of `space.delta`, and adds it to the residual.
inline void close_branch(const Worker& worker, const NormWeights& norm, Range rows) {
  Workspace& space = worker.space;
  if (worker.partition.exact()) {
    worker.gather_slices(space.delta, rows, worker.model.hidden);
  } else {
    worker.reduce(space.delta, rows);
  }
  for (const size_t row : worker.own_rows(rows)) {
    const std::span<float> residual = space.residual[row];
    worker.kernels.rows.add(residual, space.delta[row].data(), 1);
    if (worker.model.block == BlockKind::post_norm) worker.kernels.rows.normalize(residual, norm, residual.data());
  }
}

/// Every row gets its keys and values, but only `rows` go further.
inline void apply_layer(const Worker& worker, const StackWeights& stack, size_t index, Range rows) {
  const Architecture& model = worker.model;
  const LayerWeights& layer = stack.layers[index];
  const bool encodes = worker.pass.encodes;
  // An encoder layer is the only reader of its keys, so all of them borrow the same place.
  const AttentionScope scope{.sight = encodes ? Sight::both_ways : Sight::causal,
                             .cache_layer = encodes ? 0 : index,
                             .window = encodes ? 0 : model.windows[index],
                             .scale = score_scale(model, index),
                             .bias = stack.position_bias};

  open_branch(worker, layer.attention.norm, worker.pass.all_rows());
  project_self_attention(worker, layer.attention, scope.cache_layer);
  if (rows.empty()) return;
  attend(worker, layer.attention, scope, rows);

  if (model.parallel() && layer.mlp) {
    worker.sync();
    if (model.block == BlockKind::parallel) open_branch(worker, layer.mlp_norm, rows);
    add_mlp(worker, *layer.mlp, rows);
    return close_branch(worker, layer.mlp_norm, rows);
  }
  close_branch(worker, layer.attention.norm, rows);

  if (const auto& cross = layer.cross_attention) {
    open_branch(worker, cross->norm, rows);
    project_qkv(worker, *cross, worker.space.normed, rows, worker.layout.queries);
    attend(worker, *cross, {.sight = Sight::source, .cache_layer = index, .scale = scope.scale}, rows);
    close_branch(worker, cross->norm, rows);
  }

  open_branch(worker, layer.mlp_norm, rows);
  if (layer.mixture) {
    apply_experts(worker, *layer.mixture, rows);
    if (layer.mlp) add_mlp(worker, *layer.mlp, rows, layer.mixture->shared_gate);
  } else if (layer.mlp) {
    apply_mlp(worker, *layer.mlp, rows, worker.space.delta);
  }
  close_branch(worker, layer.mlp_norm, rows);
}

/// Leaves the final hidden states of `wanted` in `space.residual`.
inline void apply_stack(const Worker& worker, const StackWeights& stack, Range wanted) {
  for (size_t index = 0; index < stack.layers.size(); ++index) {
    apply_layer(worker, stack, index, index + 1 == stack.layers.size() ? wanted : worker.pass.all_rows());
  }
  if (!stack.final_norm) return;
  for (const size_t row : worker.own_rows(wanted)) {
    worker.kernels.rows.normalize(worker.space.residual[row], *stack.final_norm, worker.space.residual[row].data());
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
