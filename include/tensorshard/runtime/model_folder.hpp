// What a model's folder says about it, short of its weights.
#pragma once

#include <algorithm>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/layers/transformer.hpp"
#include "tensorshard/runtime/as_published.hpp"
#include "tensorshard/runtime/formats.hpp"
#include "tensorshard/runtime/published_names.hpp"
#include "tensorshard/runtime/unused_tensors.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `path` may also be a config file itself. In a multimodal folder, the overrides reach the text model too.
[[gnu::cold]] inline Config read_model_config(const std::filesystem::path& path, const Options& options) {
  Config config = config_at(path);
  // Repositories of GGUF files often have a config.json with nothing but a type.
  if (json_of(config).size() == 1 && is_folder(path) && !has_weights(path)) refuse_gguf_beside_config(path);
  std::vector<std::string> added;
  for (const auto& [key, value] : options.overrides) {
    const auto is_in = [name = key](const Config& own) { return find_member(json_of(own), name) != nullptr; };
    if (!is_in(config) && !(config.is_object("text_config") && is_in(config.child("text_config"))))
      added.push_back(key);
    config = config.with(key, value);
    if (key == "text_config" || key == "model_type" || !config.is_object("text_config")) continue;
    config = with_child(config, "text_config", config.child("text_config").with(key, value));
  }
  return watching(std::move(config), std::move(added));
}

/// The weights in `folder`, under the names that the model's family has for them.
[[gnu::cold]] inline std::unique_ptr<Checkpoint> open_weights(const std::filesystem::path& folder, const Config& config,
                                                              const Architecture& model,
                                                              const WarningCallback& on_warning) {
  std::unique_ptr<Checkpoint> stored = open_checkpoint(folder, config);
  gguf::warn_of_unused_keys(config, on_warning);
  if (quantization_of(config)) stored = as_published(std::move(stored), model);
  const PublishedNames names(*stored, model);
  return names.view(std::move(stored));
}

/// Whether the head is tied. A checkpoint may store one that is not the embedding although its config ties them, and
/// transformers then keeps the two apart. Every rank compares all of both, so all decide alike.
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
  return checkpoint.saved_dtype().empty() && same_values(checkpoint, table, head);
}

/// Embedders often keep the "architectures" of the model that they were trained from, but not its head.
[[gnu::cold]] inline bool lacks_head(const Architecture& model, const Checkpoint& checkpoint) {
  const TaskHead& head = model.encoder_parts.head;
  const std::string_view module = head.kind == HeadKind::masked_word ? head.dense : head.output;
  return head.kind != HeadKind::none && !module.empty() &&
         stored_name(checkpoint, model.names.prefix, concat(module, ".weight")).empty();
}

/// Whether `folder` has weights that may decide on the format of a matrix.
[[gnu::cold]] inline bool formats_follow_weights(const std::filesystem::path& folder, const Kernels& kernels,
                                                 const Options& options) {
  const auto keeps = [](const MatrixDtype& each) { return each.kernels->packed_tiles != nullptr; };
  return !options.random_weights && has_weights(folder) &&
         (is_sharded(folder) || kernels.packed_tiles != nullptr || std::ranges::any_of(options.matrix_dtypes, keeps));
}

/// The model's graph with its formats, once the checkpoint, if there is one, has had its say on the head.
[[gnu::cold]] inline Graph graph_for_inference(Architecture& model, const Checkpoint* checkpoint,
                                               const Kernels& kernels, const Options& options) {
  model.fit_to(options.task == Task::automatic && checkpoint != nullptr && lacks_head(model, *checkpoint)
                   ? Task::embed
                   : options.task);
  if (checkpoint != nullptr) model.tied = ties_head(model, *checkpoint);
  Graph graph = Transformer::graph_of(model);
  choose_formats(graph, model.names.prefix, kernels, options, checkpoint);
  // A budget must know its bytes before the weights are read, and what a code spills depends on them.
  if (!options.plain_bf16 && options.max_memory == 0 && !options.resident_layers) {
    for (MatrixSpec& matrix : graph.table.matrices) matrix.format = &matrix.format->coded();
  }
  return graph;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
