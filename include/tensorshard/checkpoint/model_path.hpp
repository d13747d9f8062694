// Telling a model folder from the things that are mistaken for one.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/gguf/file_names.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline bool has_adapter(const std::filesystem::path& folder) { return is_present(folder / "adapter_config.json"); }

/// transformers applies a PEFT adapter that lies beside a model's weights.
[[gnu::cold]] inline void warn_of_adapter(const std::filesystem::path& folder, const WarningCallback& on_warning) {
  if (!has_adapter(folder)) return;
  report(on_warning, concat(folder / "adapter_config.json", " describes a PEFT adapter, which is not applied: unless ",
                            "the weights beside it already include it, use the result of PEFT's merge_and_unload()"));
}

/// For a folder without other weights.
[[gnu::cold]] inline void refuse_gguf_beside_config(const std::filesystem::path& folder) {
  const std::vector<std::string> models = gguf::models_among(list_folder(folder));
  if (models.empty()) return;
  fail<FileError>(folder, " has a config.json, but its weights are GGUF: name the file itself, ", comma_list(models));
}

/// For a path at which some part of a model was not found. Fails if the cause is that it is no model folder at all.
[[gnu::cold]] inline void refuse_other_than_model(const std::filesystem::path& path) {
  if (!is_present(path)) fail<FileError>("the model folder ", path, " does not exist");
  if (!is_folder(path)) {
    fail<FileError>(path, " is not a folder: name the folder that holds the model's config.json and weights, ",
                    "or a GGUF file");
  }
  if (has_adapter(path)) {
    fail<Unsupported>(path, " holds a PEFT adapter (adapter_config.json), not a whole model, and adapters are not ",
                      "applied: use the result of PEFT's merge_and_unload()");
  }
  refuse_gguf_beside_config(path);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
