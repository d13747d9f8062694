// Defines what convert/merge.hpp declares.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/convert/described.hpp"
#include "tensorshard/convert/export_dtype.hpp"
#include "tensorshard/convert/folded_adapter.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/model_files.hpp"
#include "tensorshard/convert/model_folder.hpp"
#include "tensorshard/convert/pruned_rows.hpp"
#include "tensorshard/convert/published_form.hpp"
#include "tensorshard/models/all.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

TENSORSHARD_ENTRY MergeReport merge(const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                                    const MergeOptions& options) {
  using namespace detail;
  const ModelFiles own_files(checkpoint);
  const bool is_gguf = own_files.is_gguf();
  if (is_gguf && !options.tag.empty()) fail<InvalidArgument>(checkpoint, " is a GGUF model, which has no tags");
  if (!is_gguf && !is_folder(checkpoint)) {
    fail<FileError>(checkpoint, is_present(checkpoint) ? " is not a folder" : " does not exist",
                    ": name the folder of the checkpoint");
  }
  const std::optional<SaveFolder> save = is_gguf ? std::nullopt : find_save(checkpoint, options.tag);
  const std::filesystem::path model_files = save ? find_model_files(*save) : checkpoint;
  const Config given = is_gguf ? own_files.config("config.json") : config_if_any(model_files);
  const std::filesystem::path adapter = options.adapter.value_or(has_adapter(model_files) ? model_files : "");
  const bool decodes = !save && (!adapter.empty() || !options.dtype.empty() || is_sharded(checkpoint));
  DescribedCheckpoint source =
      save ? DeepSpeedReader::open(*save, given, options.on_warning) : open_described(checkpoint, decodes);
  const bool text_only = !source.weights->saved_dtype().empty() && given.is_object("text_config");
  Config config = given;
  if (decodes && quantization_of(given)) {
    config = without_quantization(given);
    if (!is_sharded(checkpoint))
      source.weights = as_published(std::move(source.weights), recognize(families_of<models::All>(), given));
  }
  if (const auto* run = dynamic_cast<const ShardedCheckpoint*>(source.weights.get()); run != nullptr && adapter.empty())
    finish_compression(run->details().child("compression"), source, config, families_of<models::All>(),
                       options.on_warning);
  if (!adapter.empty()) {
    auto folded = std::make_unique<FoldedCheckpoint>(
        std::move(source.weights), recognize(families_of<models::All>(), config_at(model_files)), checkpoint, adapter);
    config = folded->restated(config);
    source.weights = std::move(folded);
    source.kind += " with a PEFT adapter";
    require_apart(output, adapter, *source.weights);
  }
  if (is_gguf || is_sharded(checkpoint) || !adapter.empty() || (decodes && quantization_of(given)))
    source.weights =
        in_published_form(std::move(source.weights), families_of<models::All>(), given, options.on_warning);
  if (!options.dtype.empty()) {
    if (config.has("quantization_config")) config.refuse("quantization_config", "such a model keeps its own dtype");
    source.weights = std::make_unique<CastCheckpoint>(std::move(source.weights), export_type(options.dtype));
  }
  MergeReport report{source.kind, source.version, source.weights->tensors().size(), stored_bytes(*source.weights)};

  gguf::warn_of_unused_keys(given, options.on_warning);
  require_apart(output, checkpoint, *source.weights);
  OutputFolder folder(output);
  require_expendable(output);
  folder.require_space(report.bytes);
  if (is_gguf || is_present(model_files / "config.json")) {
    const nlohmann::json stated = export_config(config, *source.weights);
    if (stated != json_of(given)) write_config(folder.path(), stated);
  } else {
    detail::report(options.on_warning, concat(checkpoint, " has no config.json: copy the model's into ", output,
                                              " before loading it, and see that it states the dtype of these weights"));
  }
  if (text_only) {
    detail::report(options.on_warning, concat(checkpoint, " holds only the text model of a multimodal one, so ", output,
                                              " will lack the other parts, such as a vision tower"));
  }
  if (!adapter.empty() && adapter != model_files) copy_tokenizer_files(adapter, folder.path());
  copy_model_files(model_files, folder.path());
  if (!adapter.empty() && adapter != model_files) drop_overruling_template(adapter, folder.path());
  write_weights(*source.weights, folder.path(), "merging", options.on_progress);
  folder.commit();
  return report;
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
