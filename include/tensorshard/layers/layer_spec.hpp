// All that the wiring needs to know of one layer. The layers of a model may differ in any of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "tensorshard/graph/ops.hpp"
#include "tensorshard/layers/dimensions.hpp"
#include "tensorshard/layers/tensor_names.hpp"
#include "tensorshard/layers/topology.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct LayerSpec;

/// The part of a layer in which tokens see each other. It takes the branch's input, and returns what is added to the
/// residual. Both are `hidden` wide.
using TokenMixer = std::function<Value(Ops&, Value, const LayerSpec&)>;

enum class Branches : std::uint8_t { both, mixer, feed_forward };

/// It starts out as the family's tags and `Dimensions` say. The family's `describe_layer` may then change it.
struct LayerSpec {
  size_t index = 0;  ///< Within the decoder, or within the encoder.
  size_t hidden = 0;
  NormSpec norm{};
  float residual_scale = 1;
  Branches branches = Branches::both;  ///< A lone one of either kind follows `names.attention_norm`.
  Biases biases{};
  TensorNames names{};  ///< Views, so a new one must be a literal.

  TokenMixer mixer{};    ///< If empty, attention.
  TokenMixer closing{};  ///< If set, it takes the residual at the end of the layer, and gives the new one.
  bool causal = true;    ///< False in an encoder.
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  size_t window = 0;     ///< The keys that a token sees, its own included; 0 for all.
  bool chunked = false;  ///< The window does not slide: a token sees those in its own run of `window`.
  Rope rope{};           ///< Empty in a layer that does not rotate.
  Scores scores{};
  Latent latent{};
  std::optional<size_t> keys_of{};  ///< An earlier layer, whose keys and values this one reads instead of its own.

  size_t intermediate = 0;
  Activation activation = Activation::identity;
  Mixture mixture{};  ///< Without experts in a dense layer.

  detail::Topology topology{};  ///< The family's tags, which no layer may change.

  [[nodiscard]] bool has_experts() const { return mixture.experts > 0; }
  [[nodiscard]] bool has_buckets() const {
    return topology.position == detail::PositionKind::buckets || !names.stack_position_bias.empty();
  }
  [[nodiscard]] Split query_split() const { return Split::heads(heads, head_size); }
  [[nodiscard]] Split kv_split() const {
    return Split::heads(kv_heads, head_size, heads / std::max<size_t>(kv_heads, 1));
  }
};

namespace detail {

/// Why the layer's attention cannot be computed; empty if it can.
[[gnu::cold, gnu::noinline]] inline std::string attention_problem(const LayerSpec& layer) {
  const size_t heads = layer.heads, kv_heads = layer.kv_heads, size = layer.head_size;
  const Scores& scores = layer.scores;
  const Rope& rope = layer.rope;
  if (heads == 0 || kv_heads == 0 || size == 0) return "a size is zero";
  if (size > max_head_size) return concat("a head has ", size, " features, but the most is ", max_head_size);
  if (heads % kv_heads != 0) return concat(kv_heads, " key-value heads do not divide the ", heads, " attention heads");
  if (2 * rope.frequencies.size() > size) return concat("it rotates more features than a head's ", size);
  if (!rope.long_frequencies.empty() && rope.long_frequencies.size() != rope.frequencies.size()) {
    return "its long rotary frequencies are not as many as the others";
  }
  if (layer.has_buckets() && (scores.buckets < 4 || scores.bucket_distance <= scores.buckets / 2)) {
    return concat(scores.buckets, " position buckets do not fit a distance of ", scores.bucket_distance);
  }
  if (layer.topology.qkv_layout == QkvLayout::quarters && (heads % 4 != 0 || kv_heads != heads)) {
    return concat("its ", heads, " attention heads do not fall into four sections");
  }
  if (const Latent& latent = layer.latent; latent.rank > 0) {
    if (latent.rotary == 0 || latent.rotary >= size || latent.value_size == 0) return "a size is zero";
    if (std::max(latent.rank + latent.rotary, latent.value_size) > max_head_size)
      return concat("a latent or a value has more features than the most, ", max_head_size);
    if (2 * rope.frequencies.size() > latent.rotary) return "it rotates more features than a key shares";
  }
  if (layer.chunked && layer.window == 0) return "its chunks of attention have no size";
  if (scores.soft_cap < 0) return "the scores' soft cap is negative";
  return scores.temperature != 0 && scores.temperature_period == 0 ? "the queries' temperature has no period" : "";
}

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
