// The whole model, from ids to logits. This is its only description: inference and training both run the graph.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/layers/block.hpp"
#include "tensorshard/layers/layer_embeddings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Transformer {
 public:
  [[gnu::cold]] static Graph graph_of(const Architecture& model) {
    Transformer wiring(model);
    std::optional<Value> source;
    if (!model.encoder.empty()) source = wiring.stack(model.encoder, model.encoder_names, std::nullopt);
    wiring.head(wiring.stack(model.decoder, model.names, source));
    wiring.require_distinct_names();
    return std::move(wiring.builder_.graph);
  }

 private:
  [[gnu::cold]] explicit Transformer(const Architecture& model) : model_(model) {
    const TensorNames& names = model.names;
    embedding_ = vocabulary_matrix(names.embedding, model.tied);
    if (model.tied) table().parameters[embedding_.module.weight].alias = concat(names.head, ".weight");
    if (!model.tied) table().matrices[embedding_.matrix].use = MatrixUse::looked_up;
    builder_.transposed = model.transposed;
  }

  ParameterTable& table() { return builder_.graph.table; }

  [[gnu::cold]] op::Logits vocabulary_matrix(std::string_view name, bool is_head) {
    const size_t rows = model_.vocabulary, width = model_.embedding_width;
    builder_.module(name, rows, width, false, {rows, width});
    Module& module = table().modules.back();
    if (is_head && model_.biases.head) {
      module.bias = builder_.parameter(model_.names.head, ".bias", {rows}, Parameter::Role::bias);
    }
    const op::Project lookup = builder_.projection(Split::whole(width), Split::features(rows));
    table().matrices.back().vocabulary = true;
    return {module, lookup.matrices.first, model_.logit_cap};
  }

  /// An encoder and its decoder embed their tokens with the same tensors, which only the first declares.
  [[gnu::cold]] Value embed() {
    Graph& graph = builder_.graph;
    if (!embedding_nodes_.empty()) return repeat(embedding_nodes_);
    const TensorNames& names = model_.names;
    const Split hidden = Split::whole(model_.hidden);
    Value x = builder_.add(op::Embed{embedding_.matrix}, {}, Split::whole(model_.embedding_width));
    x = ops_.scale(x, model_.embedding_scale);
    if (x.width() != model_.hidden) x = ops_.linear(x, names.project_in, hidden);
    if (model_.position == PositionKind::learned) {
      const size_t offset = model_.position_offset;
      const ParameterId rows =
          builder_.parameter(names.positions, ".weight", {model_.positions + offset, hidden.width});
      x = ops_.add(x, builder_.add(op::Positions{rows, offset}, {}, hidden));
    }
    if (!names.embedding_norm.empty()) x = ops_.normalize(x, names.embedding_norm, model_.norm_spec());
    embedding_nodes_ = {0, graph.nodes.size()};
    return x;
  }

  /// Adds the first nodes of the graph again. They read only each other.
  [[gnu::cold]] Value repeat(Range nodes) {
    const size_t shift = builder_.graph.value_count();
    Value last;
    for (const size_t index : indices(nodes)) {
      Node node = builder_.graph.nodes[index];
      for (Value& input : node.inputs) input.id += shift;
      last = builder_.add(node.operation, std::move(node.inputs), node.outputs[0].split);
    }
    return last;
  }

  [[gnu::cold]] Value stack(const std::vector<LayerSpec>& layers, const TensorNames& names,
                            std::optional<Value> source) {
    builder_.encodes = &layers == &model_.encoder;
    Value x = embed();
    const size_t own_width = model_.layer_embedding_width;
    const Value for_layers = own_width > 0 ? embed_for_layers(ops_, x, model_, model_.norm_spec()) : Value{};
    for (size_t index = 0; index < layers.size(); ++index) {
      builder_.layer = builder_.encodes ? index : model_.encoder.size() + index;
      const LayerSpec& layer = layers[index];
      builder_.prefix = indexed(layer.names.layer, index);
      x = block(ops_, x, layer, source, model_.normed_residual);
      if (own_width > 0) x = add_layer_embedding(ops_, x, for_layers, own_width, layer);
      if (layer.scales_residual) x = ops_.multiply(x, builder_.buffer(layer.names.layer_scale, 1));
    }
    builder_.layer.reset();
    builder_.prefix.clear();
    return model_.final_norm ? ops_.normalize(x, names.final_norm, model_.norm_spec()) : x;
  }

  [[gnu::cold]] void head(Value x) {
    const TensorNames& names = model_.names;
    HeadSpec head{model_.logit_scale, model_.normalize_head};
    if (x.width() != model_.embedding_width) {
      x = ops_.linear(x, names.project_out, Split::whole(model_.embedding_width));
    } else if (model_.final_norm) {
      head.input_gain = std::get<op::Normalize>(builder_.graph.nodes.back().operation).gain;
    }
    const op::Logits logits = model_.tied ? embedding_ : vocabulary_matrix(names.head, true);
    table().matrices[logits.matrix].head = head;
    builder_.add(logits, {x}, Split::features(model_.vocabulary));
  }

  [[gnu::cold]] void require_distinct_names() {
    std::map<std::string, std::string> seen;  // A type that the readers compile anyway.
    for (const Parameter& parameter : table().parameters) {
      if (std::exchange(seen[parameter.name], "declared").empty()) continue;
      fail<InvalidArgument>("the family ", model_.name, " asks for the tensor ", parameter.name, " twice");
    }
  }

  const Architecture& model_;
  GraphBuilder builder_;
  Ops ops_{builder_};
  op::Logits embedding_{};
  Range embedding_nodes_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
