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
#include "tensorshard/layers/audio_embedding.hpp"
#include "tensorshard/layers/block.hpp"
#include "tensorshard/layers/embedding.hpp"
#include "tensorshard/layers/latent_array.hpp"
#include "tensorshard/layers/layer_embeddings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Transformer {
 public:
  [[gnu::cold]] static Graph graph_of(const Architecture& model) {
    Transformer wiring(model);
    std::optional<Value> source;
    if (!model.encoder.empty()) source = wiring.stack(model.encoder, model.encoder_names, std::nullopt);
    if (source && !model.has_decoder()) {
      wiring.task_head(*source);
    } else {
      wiring.head(wiring.stack(model.decoder, model.names, source));
    }
    wiring.require_distinct_names();
    if (model.encoder_parts.alone) wiring.allow_old_norm_names();
    return std::move(wiring.builder_.graph);
  }

 private:
  [[gnu::cold]] explicit Transformer(const Architecture& model)
      : model_(model),
        tied_(model.tied && (model.has_decoder() || model.encoder_parts.head.kind == HeadKind::masked_word)) {
    const TensorNames& names = model.names;
    embedding_ = vocabulary_matrix(names.embedding, tied_);
    if (model.tied) table().parameters[embedding_.module.weight].alias = concat(names.head, ".weight");
    if (!tied_) table().matrices[embedding_.matrix].use = MatrixUse::looked_up;
    builder_.transposed = model.transposed;
  }

  ParameterTable& table() { return builder_.graph.table; }

  [[gnu::cold]] op::Logits vocabulary_matrix(std::string_view name, bool is_head) {
    const size_t rows = model_.vocabulary, width = model_.embedding_width;
    builder_.module(name, rows, width, false, {rows, width});
    const TaskHead& task = model_.encoder_parts.head;
    if (is_head && (model_.has_decoder() ? model_.biases.head : task.output_bias)) {
      table().modules.back().bias = builder_.parameter(model_.names.head, ".bias", {rows}, Parameter::Role::bias);
      if (!model_.has_decoder()) table().parameters.back().alias = task.output;
    }
    return output_matrix(width);
  }

  /// Of the last module.
  [[gnu::cold]] op::Logits output_matrix(size_t width) {
    const Module module = table().modules.back();
    const op::Project lookup = builder_.projection(Split::whole(width), Split::features(module.outputs));
    table().matrices.back().vocabulary = true;
    return {module, lookup.matrices.first, model_.logit_cap};
  }

  /// Unless it `embeds_apart`, an encoder embeds its tokens with the decoder's tensors, which only the first declares.
  [[gnu::cold]] Value embed(const TensorNames& own_names) {
    if (builder_.encodes && model_.hears()) return embed_frames(ops_, model_, own_names);
    if (model_.encoder_parts.embeds_apart) return embed_tokens(ops_, embedding_.matrix, model_, own_names);
    if (!embedding_nodes_.empty()) return builder_.repeat(embedding_nodes_);
    const Value x = embed_tokens(ops_, embedding_.matrix, model_, model_.names);
    embedding_nodes_ = {0, builder_.graph.nodes.size()};
    return x;
  }

  [[gnu::cold]] Value stack(const std::vector<LayerSpec>& layers, const TensorNames& names,
                            std::optional<Value> source) {
    builder_.encodes = &layers == &model_.encoder;
    if (model_.encoder_parts.latent_array.count > 0) return LatentArrayStack(ops_, model_).wire(embedding_.matrix);
    Value x = builder_.embedding = embed(names);
    const size_t own_width = model_.layer_embedding_width;
    const Value for_layers = own_width > 0 ? embed_for_layers(ops_, x, model_, model_.norm_spec()) : Value{};
    Range first_layer{builder_.graph.nodes.size(), 0};
    for (size_t index = 0; index < layers.size(); ++index) {
      builder_.layer = builder_.encodes ? index : model_.encoder.size() + index;
      if (index > 0 && model_.encoder_parts.shares_layers) {
        x = builder_.repeat(first_layer, x);
        continue;
      }
      const LayerSpec& layer = layers[index];
      builder_.prefix = indexed(layer.names.layer, index);
      x = block(ops_, x, layer, source, model_.normed_residual);
      if (own_width > 0) x = add_layer_embedding(ops_, x, for_layers, own_width, layer);
      if (layer.closing) x = layer.closing(ops_, x, layer);
      first_layer.last = builder_.graph.nodes.size();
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
    } else if (const auto* norm = std::get_if<op::Normalize>(&builder_.graph.nodes.back().operation);
               norm != nullptr && (model_.final_norm || !model_.encoder.empty())) {
      head.input_gain = norm->gain;
    }
    op::Logits logits = tied_ ? embedding_ : vocabulary_matrix(names.head, true);
    if (!names.logit_offsets.empty()) logits.offsets = builder_.untrained(names.logit_offsets, {1, model_.vocabulary});
    table().matrices[logits.matrix].head = head;
    builder_.add(logits, {x}, Split::features(model_.vocabulary));
  }

  /// With no head, the last node is there only for its input.
  [[gnu::cold]] void task_head(Value x) {
    const TaskHead& task = model_.encoder_parts.head;
    const bool words = task.kind == HeadKind::masked_word;
    x = before_output(ops_, x, task, words ? model_.embedding_width : model_.hidden, model_.norm_spec());
    if (words) return head(x);
    op::Logits logits = embedding_;
    if (task.kind != HeadKind::none) {
      builder_.module(task.output, task.labels, x.width(), task.output_bias, {task.labels, x.width()});
      logits = output_matrix(x.width());
      logits.soft_cap = 0;
      table().matrices.back().head = HeadSpec{};
    }
    builder_.add(logits, {x}, Split::features(logits.module.outputs));
  }

  [[gnu::cold]] void require_distinct_names() {
    std::map<std::string, std::string> seen;  // A type that the readers compile anyway.
    for (const Parameter& parameter : table().parameters) {
      if (std::exchange(seen[parameter.name], "declared").empty()) continue;
      fail<InvalidArgument>("the family ", model_.name, " asks for the tensor ", parameter.name, " twice");
    }
  }

  /// Files that came from TensorFlow still have them.
  [[gnu::cold]] void allow_old_norm_names() {
    for (Parameter& parameter : table().parameters) {
      const std::string module = parameter.name.substr(0, parameter.name.rfind('.'));
      if (module.ends_with("LayerNorm"))
        parameter.alias = module + (parameter.name.ends_with("bias") ? ".beta" : ".gamma");
    }
  }

  const Architecture& model_;
  bool tied_;  // The embedding is multiplied too.
  GraphBuilder builder_;
  Ops ops_{builder_};
  op::Logits embedding_{};
  Range embedding_nodes_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
