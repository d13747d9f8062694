// The feed-forward branch as a mixture of MLPs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/layers/feed_forward.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Every rank computes a small router whole. A large one costs more to read than its logits do to gather.
[[gnu::cold]] inline Value router_logits(Ops& ops, Value x, std::string_view name, size_t count, bool bias = false) {
  constexpr size_t least_split_weights = size_t{1} << 18U;
  GraphBuilder& builder = builder_of(ops);
  const Split split = count * x.width() < least_split_weights ? Split::whole(count) : Split::features(count);
  const Module module{builder.parameter(name, ".weight", {count, x.width()}), no_parameter, count};
  const Value logits = builder.add(op::RouterLogits{module}, {x}, split);
  return bias ? ops.add(logits, ops.parameter(concat(name, ".bias"), split)) : logits;
}

inline MlpKind expert_kind(const Mixture& mixture) { return mixture.gated ? MlpKind::gated : MlpKind::plain; }
inline MlpNames expert_names(const TensorNames& names) {
  return {names.expert_gate, names.expert_up, names.expert_down};
}

/// `factors` has one for each expert's weight.
[[gnu::cold]] inline Value routed_experts(Ops& ops, Value x, Value logits, const LayerSpec& layer,
                                          std::optional<Value> factors = {}) {
  GraphBuilder& builder = builder_of(ops);
  const Mixture& mixture = layer.mixture;
  op::Experts experts{mixture.experts,
                      mixture.chosen,
                      {mixture.scoring, mixture.groups, mixture.renormalize, mixture.scale},
                      mixture.weighs_inputs};
  std::vector<Value> inputs{x, logits};
  if (mixture.choice_bias) {
    experts.choice_bias = inputs.size();
    inputs.push_back(builder.buffer(layer.names.choice_bias, mixture.experts));
  }
  if (factors) {
    experts.factors = inputs.size();
    inputs.push_back(*factors);
  }

  const std::string layer_prefix = builder.prefix;
  std::vector<MatrixSpec>& matrices = builder.graph.table.matrices;
  for (size_t index = 0; index < mixture.experts; ++index) {
    builder.prefix = layer_prefix + indexed(layer.names.expert, index);
    builder.expert = index;
    const auto [up, down] = declare_mlp(builder, layer, expert_kind(mixture), expert_names(layer.names),
                                        expert_features(mixture.width), expert_features(x.width()));
    for (const MatrixId id : {up.matrices.first, down.matrices.first}) {
      matrices[id].use = MatrixUse::routed;
      matrices[id].split.experts = mixture.experts;
      matrices[id].split.expert = index;
    }
    if (mixture.gated) matrices[up.matrices.first].clamp = mixture.clamp;
    if (index > 0) continue;
    matrices[up.matrices.first].own_operands = mixture.weighs_inputs;
    experts.first_up = up;
    experts.first_down = down;
  }
  builder.expert.reset();
  builder.prefix = layer_prefix;
  return builder.add(experts, std::move(inputs), Split::features(x.width()));
}

[[gnu::cold]] inline Value shared_expert(GraphBuilder& builder, Value x, const LayerSpec& layer) {
  const Mixture& mixture = layer.mixture;
  if (layer.names.shared_expert.empty()) return dense_mlp(builder, x, layer, mixture.shared_width);
  const std::string layer_prefix = std::exchange(builder.prefix, concat(builder.prefix, layer.names.shared_expert));
  const Value shared = mlp(builder, x, layer, expert_kind(mixture), expert_names(layer.names), mixture.shared_width);
  builder.prefix = layer_prefix;
  return shared;
}

/// Routed experts, and perhaps one that every token takes.
[[gnu::cold]] inline Value mixture_of_experts(Ops& ops, Value x, const LayerSpec& layer) {
  const Mixture& mixture = layer.mixture;
  const TensorNames& names = layer.names;
  const Value logits = router_logits(ops, x, names.router, mixture.experts, mixture.router_bias);
  const bool narrowed = mixture.latent_width > 0;
  const LinearOptions options{.bias = layer.biases.mlp};
  Value routed = narrowed ? ops.linear(x, names.into_experts, Split::features(mixture.latent_width), options) : x;
  routed = routed_experts(ops, routed, logits, layer);
  if (narrowed) routed = ops.linear(routed, names.out_of_experts, Split::features(layer.hidden), options);
  if (mixture.shared_width == 0) return routed;
  if (!mixture.shared_gate) return ops.add(routed, shared_expert(builder_of(ops), x, layer));
  const Value gate = ops.sigmoid(router_logits(ops, x, names.shared_expert_gate, 1));
  return ops.add(routed, ops.multiply(shared_expert(builder_of(ops), x, layer), gate));
}

/// For `Mixture::beside_mlp`. The MLP takes `normed`; the router and the experts each norm the `residual` themselves.
[[gnu::cold]] inline Value experts_beside_mlp(Ops& ops, Value normed, Value residual, const LayerSpec& layer) {
  const size_t count = layer.mixture.experts;
  const Value dense = ops.normalize(dense_mlp(builder_of(ops), normed, layer, layer.intermediate),
                                    "post_feedforward_layernorm_1", layer.norm);
  Value seen = ops.normalize(residual, {}, {.epsilon = layer.norm.epsilon, .gain = false});
  seen = ops.multiply(seen, ops.parameter("router.scale", Split::whole(layer.hidden)));
  seen = ops.scale(seen, 1 / std::sqrt(static_cast<float>(layer.hidden)));
  const Value logits = router_logits(ops, seen, layer.names.router, count);
  const Value factors = ops.parameter("router.per_expert_scale", Split::whole(count));
  const Value input = ops.normalize(residual, "pre_feedforward_layernorm_2", layer.norm);
  const Value routed = routed_experts(ops, input, logits, layer, factors);
  return ops.add(dense, ops.normalize(routed, "post_feedforward_layernorm_2", layer.norm));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
