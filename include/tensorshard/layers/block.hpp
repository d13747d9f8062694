// One layer: its branches, and where their norms stand.
#pragma once

#include <optional>
#include <string_view>

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/experts.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `x` is the `residual` after the branch's norm.
[[gnu::cold]] inline Value feed_forward(Ops& ops, Value x, Value residual, const LayerSpec& layer) {
  if (!layer.has_experts()) return dense_mlp(builder_of(ops), x, layer, layer.intermediate);
  return layer.mixture.beside_mlp ? experts_beside_mlp(ops, x, residual, layer) : mixture_of_experts(ops, x, layer);
}

/// `source` is the encoder's output, in a decoder that has one.
[[gnu::cold]] inline Value block(Ops& ops, Value x, const LayerSpec& layer, std::optional<Value> source,
                                 bool normed_residual) {
  const TensorNames& names = layer.names;
  const BlockKind kind = layer.topology.block;

  const auto open_branch = [&](std::string_view norm) {
    if (kind == BlockKind::post_norm || kind == BlockKind::output_norm) return x;
    if (norm.empty() && layer.norm.gain) return x;
    const Value normed = ops.normalize(x, norm, layer.norm);
    if (normed_residual) x = normed;
    return normed;
  };
  const auto close_branch = [&](Value result, std::string_view norm, std::string_view output_norm) {
    if (kind == BlockKind::sandwich_norm || kind == BlockKind::output_norm) {
      result = ops.normalize(result, output_norm, layer.norm);
    }
    x = ops.add(x, result, layer.residual_scale);
    if (kind == BlockKind::post_norm) x = ops.normalize(x, norm, layer.norm);
  };

  const Value layer_input = x, input = open_branch(names.attention_norm);
  if (layer.branches == Branches::feed_forward) {
    close_branch(feed_forward(ops, input, x, layer), names.attention_norm, names.attention_output_norm);
    return x;
  }
  const Value mixed = layer.mixer ? layer.mixer(ops, input, layer) : SelfAttention::mix(ops, input, layer);
  builder_of(ops).require(mixed.width() == layer.hidden, "a mixer's result must be as wide as its input");
  if (layer.topology.parallel()) {
    const Value mlp_input = kind == BlockKind::parallel_one_norm ? input : open_branch(names.mlp_norm);
    close_branch(ops.add(mixed, feed_forward(ops, mlp_input, x, layer)), {}, {});
    return x;
  }
  close_branch(mixed, names.attention_norm, names.attention_output_norm);
  if (source) {
    close_branch(cross_attention(ops, open_branch(names.cross_norm), *source, layer), names.cross_norm,
                 names.cross_output_norm);
  }
  if (layer.branches == Branches::mixer) return x;
  if (layer.mixture.beside_layer) {
    close_branch(dense_mlp(builder_of(ops), open_branch("residual_layernorm"), layer, layer.intermediate), {}, {});
    return ops.add(x, mixture_of_experts(ops, ops.normalize(layer_input, names.mlp_norm, layer.norm), layer));
  }
  const Value mlp_input = open_branch(names.mlp_norm);
  close_branch(feed_forward(ops, mlp_input, x, layer), names.mlp_norm, names.mlp_output_norm);
  return x;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
