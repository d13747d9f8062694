// Gemma 4's embeddings for each layer: a large table that is only looked up, and a small third branch that adds it.
#pragma once

#include <cmath>
#include <numbers>

#include "tensorshard/layers/layer_spec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// [layers * width], from the tokens' ids and from their ordinary `embedding`.
[[gnu::cold]] inline Value embed_for_layers(Ops& ops, Value embedding, const Dimensions& model, const NormSpec& norm) {
  GraphBuilder& builder = builder_of(ops);
  const size_t width = model.layer_embedding_width, all = model.layers * width;
  Value projected = ops.linear(embedding, "per_layer_model_projection", Split::features(all));
  projected = ops.scale(projected, 1 / std::sqrt(static_cast<float>(model.hidden)));
  projected = ops.normalize(projected, "per_layer_projection_norm", norm, width);

  builder.module("embed_tokens_per_layer", model.vocabulary, all, false);
  const MatrixId table = builder.projection(Split::whole(all), Split::features(model.vocabulary)).matrices.first;
  builder.graph.table.matrices[table].use = MatrixUse::looked_up;
  const Value looked_up = builder.add(op::Embed{table}, {}, Split::whole(all));
  return ops.scale(ops.add(projected, looked_up, std::sqrt(static_cast<float>(width))),
                   1 / std::numbers::sqrt2_v<float>);
}

/// The residual `x` gates the layer's own `width` features of `embeddings`.
[[gnu::cold]] inline Value add_layer_embedding(Ops& ops, Value x, Value embeddings, size_t width,
                                               const LayerSpec& layer) {
  const Value own =
      builder_of(ops).splice({embeddings}, {{scaled({layer.index, layer.index + 1}, width)}}, Split::whole(width));
  const Value gate = ops.linear(x, "per_layer_input_gate", Split::features(width), {.activation = layer.activation});
  const Value branch = ops.linear(ops.multiply(gate, own), "per_layer_projection", Split::features(layer.hidden));
  return ops.add(x, ops.normalize(branch, "post_per_layer_input_norm", layer.norm));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
