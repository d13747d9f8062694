// The feed-forward branch: an MLP.
#pragma once

#include <string_view>

#include "tensorshard/layers/layer_spec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct MlpNames {
  std::string_view gate, up, down;
};

struct MlpProjections {
  op::Project up;  ///< With the gate and the activation.
  op::Project down;
};

[[gnu::cold]] inline MlpProjections declare_mlp(GraphBuilder& builder, const LayerSpec& layer, MlpKind kind,
                                                const MlpNames& names, Split inner, Split outer) {
  const size_t width = inner.width;
  const bool bias = layer.biases.mlp;
  if (kind == MlpKind::gated) builder.module(names.gate, width, outer.width, bias);
  builder.module(names.up, kind == MlpKind::fused_gated ? 2 * width : width, outer.width, bias);
  const op::Project up = builder.projection(Split::whole(outer.width), inner, layer.activation, kind != MlpKind::plain);
  builder.module(names.down, outer.width, width, bias);
  return {up, builder.projection(inner, outer)};
}

[[gnu::cold]] inline Value mlp(GraphBuilder& builder, Value x, const LayerSpec& layer, MlpKind kind,
                               const MlpNames& names, size_t width) {
  const auto [up, down] =
      declare_mlp(builder, layer, kind, names, Split::features(width), Split::features(layer.hidden));
  return builder.project(builder.project(x, up), down);
}

/// With the family's names and form.
[[gnu::cold]] inline Value dense_mlp(GraphBuilder& builder, Value x, const LayerSpec& layer, size_t width) {
  return mlp(builder, x, layer, layer.topology.mlp, {layer.names.gate, layer.names.up, layer.names.down}, width);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
