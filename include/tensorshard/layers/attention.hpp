// Attention, the default token mixer, and cross-attention.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/layers/layer_spec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// A mixer may pass a spec of its own making.
inline void require_sound(const GraphBuilder& builder, const LayerSpec& layer) {
  const std::string problem = attention_problem(layer);
  builder.require(problem.empty(), problem);
}

inline float score_scale(const LayerSpec& layer) {
  const float scale = layer.scores.scale.value_or(1 / std::sqrt(static_cast<float>(layer.head_size)));
  return layer.scores.divide_by_layer ? scale / static_cast<float>(layer.index + 1) : scale;
}

/// All layers of a stack share one learned table, which is stored in the first.
[[gnu::cold]] inline std::optional<size_t> position_bias(GraphBuilder& builder, const LayerSpec& layer) {
  using Kind = PositionBias::Kind;
  std::vector<BiasSpec>& biases = builder.graph.biases;
  const Scores& scores = layer.scores;
  const PositionKind position = layer.topology.position;
  if (position == PositionKind::alibi || position == PositionKind::alibi_bf16) {
    const Kind kind = position == PositionKind::alibi ? Kind::linear : Kind::linear_bf16;
    return intern(biases, {kind, layer.query_split(), scores.alibi_maximum});
  }
  if (position != PositionKind::buckets) return std::nullopt;
  if (layer.index == 0) {
    biases.push_back({.kind = Kind::table,
                      .heads = layer.query_split(),
                      .buckets = {scores.buckets, scores.bucket_distance, builder.encodes},
                      .table = builder.parameter(layer.names.position_bias, ".weight", {scores.buckets, layer.heads})});
  }
  builder.require(!biases.empty() && biases.back().heads == layer.query_split(),
                  "a bucketed bias needs attention with the same heads in layer 0");
  return biases.size() - 1;
}

/// From the output of a projection to queries or keys that know their position.
[[gnu::cold]] inline Value position_heads(Ops& ops, Value x, const LayerSpec& layer, std::string_view norm_name) {
  GraphBuilder& builder = builder_of(ops);
  const Scores& scores = layer.scores;
  if (scores.normalize_heads) x = ops.normalize(x, norm_name, layer.norm, scores.across_heads ? 0 : layer.head_size);
  if (!layer.topology.rotary() || layer.rope.frequencies.empty()) return x;
  const bool adjacent = layer.topology.position == PositionKind::rotary_adjacent;
  return builder.apply(op::Rotate{intern(builder.graph.ropes, layer.rope), adjacent}, x);
}

}  // namespace detail

/// All of self-attention between its projections, as `layer` describes it: clipping, norms, positions, the cache and
/// the softmax. The queries are split as `layer.query_split()`, and so is the result; the others as `layer.kv_split()`.
[[gnu::cold]] inline Value self_attend(Ops& ops, Value queries, Value keys, Value values, const LayerSpec& layer) {
  using namespace detail;
  GraphBuilder& builder = builder_of(ops);
  require_sound(builder, layer);
  builder.require(queries.split == layer.query_split() && keys.split == layer.kv_split() && values.split == keys.split,
                  "attention needs its inputs split as the layer's query_split() and kv_split()");
  const Scores& scores = layer.scores;
  for (Value* x : {&queries, &keys, &values}) {
    if (scores.clip > 0) *x = builder.apply(op::Map{op::Map::Function::clamp, scores.clip}, *x);
  }
  queries = position_heads(ops, queries, layer, layer.names.query_norm);
  keys = position_heads(ops, keys, layer, layer.names.key_norm);
  if (scores.temperature != 0) {
    queries = builder.apply(op::QueryScale{scores.temperature, scores.temperature_period}, queries);
  }

  CacheKind kind{.source = builder.encodes};
  if (layer.window > 0) kind.lookback = layer.window - 1;
  const op::Attend attend{
      .mask = builder.encodes ? op::Attend::Mask::source : op::Attend::Mask::causal,
      .window = layer.window,
      .scale = score_scale(layer),
      .soft_cap = scores.soft_cap,
      .bias = position_bias(builder, layer),
      .cache = builder.cache(kind, {CacheEntry::Contents::keys_and_values, keys.split, 0, builder.encodes})};
  return builder.add(attend, {queries, keys, values}, {queries.split});
}

namespace detail {

enum class QkvRole : std::uint8_t { query, key, value };

/// Which head-sized block of rows of a fused matrix holds `head` of `role`.
inline size_t fused_block(const LayerSpec& layer, QkvRole role, size_t head) {
  const size_t group = layer.heads / layer.kv_heads, quarter = layer.heads / 4;
  switch (layer.topology.qkv_layout) {
    case QkvLayout::blocks:
      return head + (role == QkvRole::query ? 0 : layer.heads) + (role == QkvRole::value ? layer.kv_heads : 0);
    case QkvLayout::per_head:
      if (role == QkvRole::query) return head / group * (group + 2) + head % group;
      return head * (group + 2) + group + (role == QkvRole::value ? 1 : 0);
    case QkvLayout::quarters:
      break;
  }
  const size_t third = role == QkvRole::query ? 0 : role == QkvRole::value ? 1 : 2;
  return (head / quarter * 3 + third) * quarter + head % quarter;
}

/// Head h of `role` is the block `fused_block(layer, role, h)` of rows.
[[gnu::cold]] inline FusedPart fused_part(const LayerSpec& layer, QkvRole role) {
  FusedPart part{role == QkvRole::query ? layer.query_split() : layer.kv_split(), {}};
  for (size_t head = 0; head < head_count(part.split); ++head) {
    const Range block = shifted({0, layer.head_size}, fused_block(layer, role, head) * layer.head_size);
    if (part.rows.empty() || part.rows.back().last != block.first) part.rows.push_back(block);
    part.rows.back().last = block.last;
  }
  return part;
}

[[gnu::cold]] inline std::vector<Value> project_qkv(Ops& ops, Value x, const LayerSpec& layer) {
  const TensorNames& names = layer.names;
  const Split queries = layer.query_split(), kv = layer.kv_split();
  const LinearOptions options{.bias = layer.biases.qkv};
  if (layer.topology.qkv == QkvKind::separate) {
    return {ops.linear(x, names.query, queries, options), ops.linear(x, names.key, kv, options),
            ops.linear(x, names.value, kv, options)};
  }
  return ops.fused_linear(
      x, {names.qkv},
      {fused_part(layer, QkvRole::query), fused_part(layer, QkvRole::key), fused_part(layer, QkvRole::value)},
      options.bias);
}

}  // namespace detail

/// The default mixer. The family's `Qkv` and `Position` say which form it takes.
struct SelfAttention {
  [[gnu::cold]] static Value mix(Ops& ops, Value x, const LayerSpec& layer) {
    detail::require_sound(builder_of(ops), layer);
    const std::vector<Value> qkv = detail::project_qkv(ops, x, layer);
    const Value attended = self_attend(ops, qkv[0], qkv[1], qkv[2], layer);
    return ops.linear(attended, layer.names.output, Split::features(layer.hidden), {.bias = layer.biases.output});
  }
};

namespace detail {

/// `source` is the encoder's output. Its keys and values are computed once, along with it.
[[gnu::cold]] inline Value cross_attention(Ops& ops, Value x, Value source, const LayerSpec& layer) {
  GraphBuilder& builder = builder_of(ops);
  const TensorNames& names = layer.names;
  const LinearOptions options{.bias = layer.biases.qkv};
  const Value queries = ops.linear(x, names.cross_query, layer.query_split(), options);
  const Value keys = ops.linear(source, names.cross_key, layer.kv_split(), options);
  const Value values = ops.linear(source, names.cross_value, layer.kv_split(), options);
  const op::Attend attend{
      .mask = op::Attend::Mask::source,
      .scale = score_scale(layer),
      .cache = builder.cache({.source = true}, {CacheEntry::Contents::keys_and_values, keys.split})};
  const Value attended = builder.add(attend, {queries, keys, values}, {queries.split});
  return ops.linear(attended, names.cross_output, Split::features(layer.hidden), {.bias = layer.biases.output});
}

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
