// A decoder from its ids to its loss, written forwards only. The tape supplies the way back.
#pragma once

#include <utility>

#include "tensorshard/train/layers/attention.hpp"
#include "tensorshard/train/layers/experts.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline Value embed(Graph& graph) {
  const Network& network = graph.network;
  Value x = look_up(graph, network.embedding, graph.batch.ids, 0, graph.padding_id);
  if (!network.project_in.empty()) x = project(graph, x, network.project_in);
  if (network.positions) {
    x = add(graph, x, look_up(graph, *network.positions, graph.batch.positions, graph.model.position_offset));
  }
  return network.embedding_norm ? normalize(graph, x, *network.embedding_norm) : x;
}

inline Value apply_layer(Graph& graph, Value x, size_t index) {
  const Architecture& model = graph.model;
  const Layer& layer = graph.network.layers[index];
  if (model.block == BlockKind::post_norm) {
    x = normalize(graph, add(graph, x, self_attention(graph, x, layer.attention, index)), layer.attention_norm);
    return normalize(graph, add(graph, x, feed_forward(graph, x, layer)), layer.mlp_norm);
  }
  const auto open_branch = [&](const Norm& norm) {
    Value normed = normalize(graph, x, norm);
    if (model.normed_residual) x = normed;
    return normed;
  };
  Value normed = open_branch(layer.attention_norm);
  const Value attended = self_attention(graph, normed, layer.attention, index);
  if (!model.parallel()) x = add(graph, x, attended);
  if (model.block != BlockKind::parallel_one_norm) normed = open_branch(layer.mlp_norm);
  if (model.parallel()) x = add(graph, x, attended);
  return add(graph, x, feed_forward(graph, normed, layer));
}

inline Value apply_head(Graph& graph, Value x) {
  const Network& network = graph.network;
  if (network.final_norm) x = normalize(graph, x, *network.final_norm);
  if (!network.project_out.empty()) x = project(graph, x, network.project_out);
  if (const float scale = graph.model.logit_scale; scale != 1) {
    x = each_element(graph, x, [scale](float value) { return scale * value; }, [scale](float) { return scale; });
  }
  const Value logits = project(graph, x, Projection{network.head});
  return graph.model.normalize_head ? divide_by_lengths(graph, logits, network.head.weight) : logits;
}

/// Adds the gradients of one micro-batch to `graph.gradients`. Collective, also for a rank that has no tokens.
inline Losses run_pass(Graph& graph, bool recompute) {
  graph.tape.pool.reset();
  if (graph.model.rotary()) graph.angles = rotary_angles(graph);
  Value x = embed(graph);
  for (size_t index = 0; index < graph.model.layers; ++index) {
    const auto layer = [&graph, index](const Value& input) { return apply_layer(graph, input, index); };
    x = recompute ? graph.tape.recomputed(x, layer) : layer(x);
  }
  const Losses losses{cross_entropy(graph, apply_head(graph, std::move(x))), router_loss(graph)};
  graph.tape.unwind();
  return losses;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
