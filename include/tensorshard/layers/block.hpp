// One layer: its branches, and where their norms stand.
#pragma once

#include <optional>
#include <string_view>

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/feed_forward.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `source` is the encoder's output, in a decoder that has one.
[[gnu::cold]] inline Value block(Ops& ops, Value x, const LayerSpec& layer, std::optional<Value> source,
                                 bool normed_residual) {
  const TensorNames& names = layer.names;
  const BlockKind kind = layer.topology.block;

  const auto open_branch = [&](std::string_view norm) {
    if (kind == BlockKind::post_norm || kind == BlockKind::output_norm) return x;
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

  const Value input = open_branch(names.attention_norm);
  const Value mixed = layer.mixer ? layer.mixer(ops, input, layer) : SelfAttention::mix(ops, input, layer);
  builder_of(ops).require(mixed.width() == layer.hidden, "a mixer's result must be as wide as its input");
  if (layer.topology.parallel()) {
    const Value mlp_input = kind == BlockKind::parallel_one_norm ? input : open_branch(names.mlp_norm);
    close_branch(ops.add(mixed, feed_forward(ops, mlp_input, layer)), {}, {});
    return x;
  }
  close_branch(mixed, names.attention_norm, names.attention_output_norm);
  if (source) {
    close_branch(cross_attention(ops, open_branch(names.cross_norm), *source, layer), names.cross_norm,
                 names.cross_output_norm);
  }
  close_branch(feed_forward(ops, open_branch(names.mlp_norm), layer), names.mlp_norm, names.mlp_output_norm);
  return x;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
