// Telling a model folder from the things that are mistaken for one.
#pragma once

#include <filesystem>
#include <string>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline bool has_adapter(const std::filesystem::path& folder) { return is_present(folder / "adapter_config.json"); }

/// transformers applies a PEFT adapter that lies beside a model's weights.
[[gnu::cold]] inline void warn_of_adapter(const std::filesystem::path& folder, const WarningCallback& on_warning) {
  if (!has_adapter(folder)) return;
  report(on_warning, concat(folder / "adapter_config.json", " describes a PEFT adapter, which is not applied: unless ",
                            "the weights beside it already include it, use the result of PEFT's merge_and_unload()"));
}

/// For a path at which some part of a model was not found. Fails if the cause is that it is no model folder at all.
[[gnu::cold]] inline void refuse_other_than_model(const std::filesystem::path& path) {
  const auto refuse_gguf = [](const std::filesystem::path& file) {
    if (file.extension() != ".gguf" || file.filename().native().starts_with('.')) return;
    fail<Unsupported>(file, " is a GGUF file, which is not read: use the Hugging Face folder that it was made from, ",
                      "with the dtype int8 or int4");
  };
  if (!is_present(path)) fail<FileError>("the model folder ", path, " does not exist");
  if (!is_folder(path)) {
    refuse_gguf(path);
    fail<FileError>(path, " is not a folder: name the folder that holds the model's config.json and weights");
  }
  if (has_adapter(path)) {
    fail<Unsupported>(path, " holds a PEFT adapter (adapter_config.json), not a whole model, and adapters are not ",
                      "applied: use the result of PEFT's merge_and_unload()");
  }
  for (const std::string& name : list_folder(path)) refuse_gguf(path / name);
}

/// `path` is a model folder, or a config file itself.
[[gnu::cold]] inline std::filesystem::path config_file_of(const std::filesystem::path& path) {
  if (is_present(path / "config.json")) return path / "config.json";
  const std::filesystem::path kind = path.extension();
  const bool weights = kind == ".gguf" || kind == ".safetensors" || kind == ".bin" || kind == ".pt" || kind == ".pth";
  if (is_file(path) && !weights) return path;
  refuse_other_than_model(path);
  fail<FileError>(path / "config.json", " is missing: name the folder that holds the model's config and weights");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
