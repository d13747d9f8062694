// The model as a run trains it: with any new head, and without any layers that compression removes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/convert/described.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/train/compress/layers.hpp"
#include "tensorshard/train/job.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The folder with the config and the tokenizer of a model or of a save.
inline std::filesystem::path model_files_of(const std::filesystem::path& folder) {
  if (!gguf::find_file(folder).empty()) return folder;
  if (!is_folder(folder)) refuse_other_than_model(folder);
  const std::optional<SaveFolder> save = find_save(folder, "");
  return save ? find_model_files(*save) : folder;
}

/// The config of the same model with `head`, under transformers' name for that class.
[[gnu::cold]] inline Config with_head(const Config& config, const NewHead& head) {
  if (head.kind == HeadKind::none) return config;
  const bool of_texts = head.kind == HeadKind::text;
  if ((!of_texts && head.kind != HeadKind::token) || head.labels.empty() ||
      (!of_texts && head.problem != NewHead::Problem::single_label))
    fail<InvalidArgument>("a new head needs labels, and classifies texts, or tokens with one label each");
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  std::string stem = classes.empty() ? "" : classes[0];
  for (const char* end : {"For", "LMHead", "EncoderModel", "Model"})
    stem.resize(std::min(stem.rfind(end), stem.size()));

  nlohmann::json json = json_of(config);
  json["architectures"] = {concat(stem, of_texts ? "ForSequenceClassification" : "ForTokenClassification")};
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels", "problem_type"}) json.erase(key);
  for (size_t index = 0; index < head.labels.size(); ++index) {
    json["id2label"][concat(index)] = head.labels[index];
    json["label2id"][head.labels[index]] = index;
  }
  if (head.problem != NewHead::Problem::single_label)
    json["problem_type"] = head.problem == NewHead::Problem::regression ? "regression" : "multi_label_classification";
  return config_from(std::move(json), config.name());
}

class Student {
 public:
  [[gnu::cold]] Student(const TrainingJob& job, const WarningCallback& warn)
      : files(model_files_of(job.model)),
        stored_config(config_at(files)),
        stored(recognize(job.families, stored_config)),
        config(with_head(stored_config, job.options.head)),
        model(stored) {
    const TrainOptions& options = job.options;
    if (!options.compression.empty()) compression.emplace(options.compression, warn);
    if (compression && compression->reduces_layers()) {
      const LayerReduction& own = reduction.emplace(compression->layer_reduction());
      if (!options.resume || !own.has_depth_of(stored)) config = own.restated(config, job.families);
    }
    if (is_restated()) model = recognize(job.families, config);
    model.fit_to(options.head.kind != HeadKind::none ? Task::classify : options.task);
    const HeadKind kind = model.encoder_parts.head.kind;
    if (model.has_decoder() || kind == HeadKind::text || kind == HeadKind::token) return;
    fail<Unsupported>("this ", model.name,
                      " has no decoder, and no head that classifies texts or tokens: give it a new head");
  }

  [[nodiscard]] bool is_restated() const { return json_of(config) != json_of(stored_config); }
  [[nodiscard]] bool is_multimodal() const { return json_of(model.config) != json_of(config); }

  /// Whether it lies after a classifier's last states.
  [[nodiscard]] bool is_in_head(const Parameter& parameter) const {
    const TaskHead& head = model.encoder_parts.head;
    return !model.has_decoder() &&
           (is_in(parameter, head.dense) || is_in(parameter, head.norm) || is_in(parameter, head.output));
  }

  /// As in transformers' model in memory, whatever the checkpoint calls it.
  [[nodiscard]] std::string full_name(const Parameter& parameter) const {
    if (is_in(parameter, model.names.head) || (is_in_head(parameter) && !parameter.name.starts_with("pooler")))
      return parameter.name;
    return concat(model.names.prefix, is_multimodal() ? "language_model." : "", parameter.name);
  }

  /// Those of the modules, by `ParameterId`.
  [[nodiscard]] std::vector<std::string> module_names(const Graph& graph) const {
    std::vector<std::string> names;
    for (const Parameter& parameter : graph.table.parameters) {
      const std::string name = full_name(parameter);
      names.push_back(name.substr(0, name.rfind('.')));
    }
    return names;
  }

  static bool is_in(const Parameter& parameter, std::string_view module) {
    return !module.empty() && parameter.name.starts_with(concat(module, "."));
  }

  const std::filesystem::path files;
  const Config stored_config;
  const Architecture stored;
  Config config;
  Architecture model;
  std::optional<CompressionConfig> compression;
  std::optional<LayerReduction> reduction;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
