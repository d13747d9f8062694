// The feed-forward branch: an MLP, or a mixture of them.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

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
  std::vector<Module> modules;
  if (kind == MlpKind::gated) modules.push_back(builder.module(names.gate, width, layer.hidden, bias));
  modules.push_back(builder.module(names.up, kind == MlpKind::fused_gated ? 2 * width : width, layer.hidden, bias));
  GraphBuilder::Output widened{inner, {{{0, width}}}, layer.activation};
  if (kind != MlpKind::plain) widened.parts.push_back({{width, 2 * width}});

  op::Project up = builder.projection(Split::whole(layer.hidden), std::move(modules), {widened});
  const Module down = builder.module(names.down, layer.hidden, width, bias);
  return {std::move(up), builder.projection(inner, {down}, {{outer, {{{0, layer.hidden}}}}})};
}

[[gnu::cold]] inline Value mlp(GraphBuilder& builder, Value x, const LayerSpec& layer, MlpKind kind,
                               const MlpNames& names, size_t width) {
  auto [up, down] = declare_mlp(builder, layer, kind, names, Split::features(width), Split::features(layer.hidden));
  return builder.project(builder.project(x, std::move(up))[0], std::move(down))[0];
}

[[gnu::cold]] inline Value router_scores(GraphBuilder& builder, Value x, std::string_view name, size_t count) {
  const Module module{builder.parameter(name, ".weight", {count, x.width()}), no_parameter, count};
  return builder.add(op::RouterLogits{module}, {x}, {Split::whole(count)});
}

/// Routed experts, and perhaps one that every token takes behind a sigmoid gate. All are gated MLPs.
[[gnu::cold]] inline Value mixture_of_experts(Ops& ops, Value x, const LayerSpec& layer) {
  GraphBuilder& builder = builder_of(ops);
  const Mixture& mixture = layer.mixture;
  const TensorNames& names = layer.names;
  const MlpNames expert_names{names.expert_gate, names.expert_up, names.expert_down};
  const std::string layer_prefix = builder.prefix;

  const Value scores = router_scores(builder, x, names.router, mixture.experts);
  op::Experts experts{mixture.chosen, mixture.renormalize};
  for (size_t index = 0; index < mixture.experts; ++index) {
    builder.prefix = layer_prefix + indexed(names.expert, index);
    builder.expert = index;
    auto [up, down] = declare_mlp(builder, layer, MlpKind::gated, expert_names, expert_features(mixture.width),
                                  expert_features(layer.hidden));
    for (const MatrixId id : {up.matrices[0], down.matrices[0]}) {
      MatrixSpec& matrix = builder.graph.table.matrices[id];
      matrix.use = MatrixUse::routed;
      matrix.split.experts = mixture.experts;
      matrix.split.expert = index;
    }
    experts.up.push_back(std::move(up));
    experts.down.push_back(std::move(down));
  }
  builder.expert.reset();
  builder.prefix = layer_prefix;
  const Value routed = builder.add(std::move(experts), {x, scores}, {Split::features(layer.hidden)});
  if (mixture.shared_width == 0) return routed;

  const Value gate = ops.sigmoid(router_scores(builder, x, names.shared_expert_gate, 1));
  builder.prefix += names.shared_expert;
  const Value shared = mlp(builder, x, layer, MlpKind::gated, expert_names, mixture.shared_width);
  builder.prefix = layer_prefix;
  return ops.add(routed, ops.multiply(shared, gate));
}

[[gnu::cold]] inline Value feed_forward(Ops& ops, Value x, const LayerSpec& layer) {
  if (layer.has_experts()) return mixture_of_experts(ops, x, layer);
  const TensorNames& names = layer.names;
  return mlp(builder_of(ops), x, layer, layer.topology.mlp, {names.gate, names.up, names.down}, layer.intermediate);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
