// Telling a model folder from the things that are mistaken for one.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/gguf/file_names.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr std::string_view adapter_config_name = "adapter_config.json";

inline bool has_adapter(const std::filesystem::path& folder) { return is_present(folder / adapter_config_name); }

/// The folder or the name on the hub of the model that an adapter was trained on; empty if it does not say.
[[gnu::cold]] inline std::string base_of_adapter(const std::filesystem::path& folder) {
  return Config(folder / adapter_config_name).get<std::string>("base_model_name_or_path", "");
}

/// For `work` that reads a model's weights as they are. Inference would apply an adapter that lies beside them.
[[gnu::cold]] inline void warn_of_adapter_beside(const std::filesystem::path& folder, std::string_view work,
                                                 const WarningCallback& warn) {
  if (!has_adapter(folder)) return;
  report(warn, concat(folder / adapter_config_name, " describes a PEFT adapter, which ", work,
                      " does not apply: to keep it, first fold it into the weights with merge"));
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
    const std::string base = base_of_adapter(path);
    fail<Unsupported>(path, " holds a PEFT adapter, not a whole model: name its base model", base.empty() ? "" : ", ",
                      base, base.empty() ? "" : ",", " as the model, and this as the adapter");
  }
  refuse_gguf_beside_config(path);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
