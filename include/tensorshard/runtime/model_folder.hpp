// What a model's folder says about it, short of its weights.
#pragma once

#include <filesystem>
#include <limits>
#include <vector>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/mistaken_model.hpp"
#include "tensorshard/layers/transformer.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/formats.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `path` may also be a config file itself. In a multimodal folder, the overrides reach the text model too.
[[gnu::cold]] inline Config read_model_config(const std::filesystem::path& path, const Options& options) {
  if (!is_present(path)) fail<FileError>("the model folder ", path, " does not exist");
  refuse_mistaken_model(path);
  Config config(is_folder(path) ? path / "config.json" : path);
  for (const auto& [key, value] : options.overrides) {
    config = config.with(key, value);
    if (key == "text_config" || key == "model_type" || !config.is_object("text_config")) continue;
    config = with_child(config, "text_config", config.child("text_config").with(key, value));
  }
  return config;
}

/// Whether the head is tied. A checkpoint may store one that is plainly not the embedding although its config ties
/// them, and transformers then keeps the two apart. A few rows decide, since a head that was trained on its own differs
/// in all of them.
[[gnu::cold]] inline bool ties_head(const Architecture& model, const Checkpoint& checkpoint) {
  const TensorNames& names = model.names;
  const std::string table = stored_name(checkpoint, names.prefix, concat(names.embedding, ".weight"));
  const std::string head = stored_name(checkpoint, names.prefix, concat(names.head, ".weight"));
  const size_t width = model.embedding_width;
  const auto fits = [&](const std::string& name) {
    return !name.empty() && misfit_of(checkpoint.info(name), {model.vocabulary, width}).empty();
  };
  if (!model.tied || !fits(table) || !fits(head)) return model.tied;
  // Our own folders store a tied pair once, and a rank may lack the rows that would be compared.
  if (!checkpoint.saved_dtype().empty()) return false;
  constexpr size_t samples = 8;
  std::vector<float> ours(width), theirs(width);
  for (size_t sample = 0; sample < samples; ++sample) {
    const size_t row = model.vocabulary * sample / samples;
    checkpoint.read(table, {{row, row + 1}, {0, width}}, {ours.data(), 1, width, width});
    checkpoint.read(head, {{row, row + 1}, {0, width}}, {theirs.data(), 1, width, width});
    if (ours != theirs) return false;
  }
  return true;
}

/// The model's graph with its formats, once the checkpoint, if there is one, has had its say on the head.
[[gnu::cold]] inline Graph graph_for_inference(Architecture& model, const Checkpoint* checkpoint,
                                               const Kernels& kernels, const Options& options) {
  if (checkpoint != nullptr) model.tied = ties_head(model, *checkpoint);
  Graph graph = Transformer::graph_of(model);
  choose_formats(graph, model.names.prefix, kernels, options.matrix_dtypes);
  return graph;
}

/// generation_config.json comes before config.json, and what neither says is as in transformers.
[[gnu::cold]] inline ModelInfo describe_model(const std::filesystem::path& folder, const Config& config,
                                              const Architecture& model) {
  const std::filesystem::path own_file = folder / "generation_config.json";
  const Config generation = is_folder(folder) && is_present(own_file) ? Config(own_file) : config;
  const auto tokens = [&](std::string_view key) {
    std::vector<TokenId> ids;
    const Config& holder = generation.has(key) ? generation : config.has(key) ? config : model.config;
    for (const std::int64_t id : holder.get<std::vector<std::int64_t>>(key, {})) {
      if (id >= 0 && id <= std::numeric_limits<TokenId>::max()) ids.push_back(static_cast<TokenId>(id));
    }
    return ids;
  };

  ModelInfo info{.family = std::string(model.name),
                 .vocabulary = model.vocabulary,
                 .context = model.positions,
                 .position_limit = model.position_limit(),
                 .has_encoder = model.encoder_layers > 0};
  const std::vector<TokenId> start = tokens("decoder_start_token_id"), padding = tokens("pad_token_id");
  info.decoder_start = !start.empty() ? start[0] : !padding.empty() ? padding[0] : 0;
  info.sampling = {.temperature = generation.get("do_sample", false) ? generation.get("temperature", 1.0F) : 0.0F,
                   .top_k = static_cast<size_t>(std::max<std::int64_t>(generation.get<std::int64_t>("top_k", 50), 0)),
                   .top_p = generation.get("top_p", 1.0F),
                   .repetition_penalty = generation.get("repetition_penalty", 1.0F),
                   .end_tokens = tokens("eos_token_id")};
  return info;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
