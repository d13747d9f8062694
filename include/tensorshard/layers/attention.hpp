// Attention, the default token mixer, and cross-attention.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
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

/// All layers of a stack share one learned table, which is stored in the first or outside them.
[[gnu::cold]] inline std::optional<size_t> position_bias(GraphBuilder& builder, const LayerSpec& layer) {
  using Kind = PositionBias::Kind;
  std::vector<BiasSpec>& biases = builder.graph.biases;
  const Scores& scores = layer.scores;
  const PositionKind position = layer.topology.position;
  if (position == PositionKind::alibi || position == PositionKind::alibi_bf16) {
    const Kind kind = position == PositionKind::alibi ? Kind::linear : Kind::linear_bf16;
    return intern(biases, {kind, layer.query_split(), scores.alibi_maximum});
  }
  if (!layer.has_buckets()) return std::nullopt;
  if (layer.index == 0) {
    const bool outside = !layer.names.stack_position_bias.empty();
    const std::string prefix = std::exchange(builder.prefix, outside ? "" : builder.prefix);
    biases.push_back({.kind = Kind::table,
                      .heads = layer.query_split(),
                      .buckets = {scores.buckets, scores.bucket_distance, !layer.causal},
                      .table = builder.parameter(outside ? layer.names.stack_position_bias : layer.names.position_bias,
                                                 ".weight", {scores.buckets, layer.heads})});
    builder.prefix = prefix;
  }
  builder.require(!biases.empty() && biases.back().heads == layer.query_split(),
                  "a bucketed bias needs attention with the same heads in layer 0");
  return biases.size() - 1;
}

[[gnu::cold]] inline Value clip(Ops& ops, Value x, const LayerSpec& layer) {
  const float bound = layer.scores.clip;
  return bound > 0 ? builder_of(ops).apply(op::Map{op::Map::Function::clamp, bound}, x) : x;
}

[[gnu::cold]] inline Value normalize_plainly(Ops& ops, Value x, const LayerSpec& layer) {
  return ops.normalize(x, {}, {.epsilon = layer.norm.epsilon, .gain = false}, layer.head_size);
}

/// From the output of a projection to queries or keys that know their position.
[[gnu::cold]] inline Value position_heads(Ops& ops, Value x, const LayerSpec& layer, std::string_view norm_name) {
  GraphBuilder& builder = builder_of(ops);
  const Scores& scores = layer.scores;
  x = clip(ops, x, layer);
  if (scores.normalize_heads) x = ops.normalize(x, norm_name, layer.norm, scores.across_heads ? 0 : layer.head_size);
  if (!layer.topology.rotary() || layer.rope.frequencies.empty()) return x;
  const bool adjacent = layer.topology.position == PositionKind::rotary_adjacent;
  x = builder.apply(op::Rotate{intern(builder.graph.ropes, layer.rope), adjacent}, x);
  return scores.normalize_rotated ? normalize_plainly(ops, x, layer) : x;
}

[[gnu::cold]] inline Value position_queries(Ops& ops, Value x, const LayerSpec& layer) {
  const Scores& scores = layer.scores;
  x = position_heads(ops, x, layer, layer.names.query_norm);
  if (scores.temperature == 0) return x;
  return builder_of(ops).apply(op::QueryScale{scores.temperature, scores.temperature_period, scores.temperature_offset},
                               x);
}

/// All but its cache.
[[gnu::cold]] inline op::Attend attend_operation(GraphBuilder& builder, const LayerSpec& layer) {
  using Mask = op::Attend::Mask;
  return {.mask = !layer.causal   ? Mask::source
                  : layer.chunked ? Mask::chunked
                                  : Mask::causal,
          .window = layer.window,
          .scale = score_scale(layer),
          .soft_cap = layer.scores.soft_cap,
          .bias = position_bias(builder, layer),
          .sinks = layer.scores.sinks ? builder.parameter(layer.names.sinks, "", {layer.heads}) : no_parameter};
}

/// Caches the keys and values, and attends to them. With a `latent`, the values are the start of the keys.
[[gnu::cold]] inline Value attend(GraphBuilder& builder, Value queries, Value keys, Value values,
                                  const LayerSpec& layer, size_t latent = 0) {
  CacheKind kind{.source = builder.encodes};
  if (layer.window > 0 && !builder.encodes) kind.lookback = layer.window - 1;
  op::Attend operation = attend_operation(builder, layer);
  operation.cache =
      builder.cache(kind, {CacheEntry::Contents::keys_and_values, keys.split, 0, builder.encodes, latent});
  return builder.add(operation, {queries, keys, values},
                     latent > 0 ? Split::heads(layer.heads, latent) : queries.split);
}

/// Attends to what the layer `keys_of` has cached.
[[gnu::cold]] inline Value attend_again(GraphBuilder& builder, Value queries, const LayerSpec& layer) {
  for (const Node& node : builder.graph.nodes) {
    const auto* owner = std::get_if<op::Attend>(&node.operation);
    if (owner == nullptr || node.layer != layer.keys_of) continue;
    if (node.inputs[1].split != layer.kv_split() || owner->window != layer.window) break;
    op::Attend operation = attend_operation(builder, layer);
    operation.cache = owner->cache;
    operation.stores = false;
    return builder.add(operation, {queries, node.inputs[1], node.inputs[2]}, queries.split);
  }
  fail<FileError>("layer ", layer.index, " would share the keys of layer ", layer.keys_of.value_or(0),
                  ", which is not an earlier one with the same heads and window");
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
  queries = position_queries(ops, queries, layer);
  keys = position_heads(ops, keys, layer, layer.names.key_norm);
  values = clip(ops, values, layer);
  if (layer.scores.normalize_values) values = normalize_plainly(ops, values, layer);
  return attend(builder, queries, keys, values, layer);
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

/// `count` runs of `size` rows, of which the first starts at `first` and each other `stride` later.
inline std::vector<Range> strided_rows(size_t first, size_t size, size_t count = 1, size_t stride = 0) {
  std::vector<Range> rows;
  rows.reserve(count);
  for (size_t run = 0; run < count; ++run) rows.push_back(shifted({0, size}, first + run * stride));
  return rows;
}

/// Of a matrix that has `stride` rows for each head, those `within` them.
[[gnu::cold]] inline FusedPart part_of_heads(size_t heads, size_t stride, Range within) {
  return {Split::heads(heads, within.size()), strided_rows(within.first, within.size(), heads, stride)};
}

struct Projected {
  Value queries{}, keys{}, values{};  ///< The last two are unset in a layer that shares another's.
  std::optional<Value> gate{};
};

[[gnu::cold]] inline Projected project_qkv(Ops& ops, Value x, const LayerSpec& layer) {
  const TensorNames& names = layer.names;
  const LinearOptions options{.bias = layer.biases.qkv};
  if (layer.topology.qkv == QkvKind::fused) {
    const std::vector<Value> parts = ops.fused_linear(
        x, {names.qkv},
        {fused_part(layer, QkvRole::query), fused_part(layer, QkvRole::key), fused_part(layer, QkvRole::value)},
        options.bias);
    return {parts[0], parts[1], parts[2]};
  }
  Projected result;
  if (const size_t size = layer.head_size; layer.scores.output_gate) {
    const std::vector<Value> parts = ops.fused_linear(
        x, {names.query},
        {part_of_heads(layer.heads, 2 * size, {0, size}), part_of_heads(layer.heads, 2 * size, {size, 2 * size})},
        options.bias);
    result = {.queries = parts[0], .gate = parts[1]};
  } else {
    result.queries = ops.linear(x, names.query, layer.query_split(), options);
  }
  if (layer.keys_of) return result;
  result.keys = ops.linear(x, names.key, layer.kv_split(), {.bias = options.bias && layer.biases.key});
  result.values = layer.scores.keys_as_values ? result.keys : ops.linear(x, names.value, layer.kv_split(), options);
  return result;
}

}  // namespace detail

/// The default mixer. The family's `Qkv` and `Position` say which form it takes.
struct SelfAttention {
  [[gnu::cold]] static Value mix(Ops& ops, Value x, const LayerSpec& layer) {
    using namespace detail;
    require_sound(builder_of(ops), layer);
    const auto [queries, keys, values, gate] = project_qkv(ops, x, layer);
    Value attended = layer.keys_of ? attend_again(builder_of(ops), position_queries(ops, queries, layer), layer)
                                   : self_attend(ops, queries, keys, values, layer);
    if (gate) attended = ops.multiply(attended, ops.sigmoid(*gate));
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
  const Value keys = ops.linear(source, names.cross_key, layer.kv_split(), {.bias = options.bias && layer.biases.key});
  const Value values = ops.linear(source, names.cross_value, layer.kv_split(), options);
  const op::Attend operation{
      .mask = op::Attend::Mask::source,
      .scale = score_scale(layer),
      .cache = builder.cache({.source = true}, {CacheEntry::Contents::keys_and_values, keys.split})};
  const Value attended = builder.add(operation, {queries, keys, values}, queries.split);
  return ops.linear(attended, names.cross_output, Split::features(layer.hidden), {.bias = layer.biases.output});
}

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
