// All that the wiring needs to know of one layer. The layers of a model may differ in any of it.
#pragma once

#include <functional>

#include "tensorshard/graph/ops.hpp"
#include "tensorshard/layers/dimensions.hpp"
#include "tensorshard/layers/tensor_names.hpp"
#include "tensorshard/layers/topology.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct LayerSpec;

/// The part of a layer in which tokens see each other. It takes the branch's input, and returns what is added to the
/// residual. Both are `hidden` wide.
using TokenMixer = std::function<Value(Ops&, Value, const LayerSpec&)>;

/// It starts out as the family's tags and `Dimensions` say. The family's `describe_layer` may then change it.
struct LayerSpec {
  size_t index = 0;  ///< Within the decoder, or within the encoder.
  size_t hidden = 0;
  NormSpec norm{};
  float residual_scale = 1;
  Biases biases{};
  TensorNames names{};

  TokenMixer mixer{};  ///< If empty, attention.
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  size_t window = 0;  ///< The keys that a token sees, its own included; 0 for all.
  Rope rope{};        ///< Empty in a layer that does not rotate.
  Scores scores{};

  size_t intermediate = 0;
  Activation activation = Activation::identity;
  Mixture mixture{};  ///< Without experts in a dense layer.

  detail::Topology topology{};

  [[nodiscard]] bool has_experts() const { return mixture.experts > 0; }
  [[nodiscard]] Split query_split() const { return Split::heads(heads, head_size); }
  [[nodiscard]] Split kv_split() const { return Split::heads(kv_heads, head_size, heads / kv_heads); }
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
