// Files and folders that are often given as a model, but are none.
#pragma once

#include <filesystem>
#include <string>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Fails if `path` is GGUF, one file of weights, or a folder with an adapter in place of a model.
[[gnu::cold]] inline void refuse_mistaken_model(const std::filesystem::path& path) {
  const auto refuse_gguf = [](const std::filesystem::path& file) {
    fail<Unsupported>(file, " is a GGUF file, which cannot be read: use the Hugging Face model that it was made from");
  };
  if (!is_folder(path)) {
    if (File(path).starts_with("GGUF")) refuse_gguf(path);
    for (const char* extension : {".safetensors", ".bin", ".pt", ".pth"}) {
      if (path.native().ends_with(extension)) fail<FileError>(path, " is a file of weights: name the model's folder");
    }
    return;
  }
  if (is_present(path / "config.json")) return;
  for (const std::string& name : list_folder(path)) {
    if (name.ends_with(".gguf")) refuse_gguf(path / name);
    if (name != "adapter_config.json") continue;
    fail<Unsupported>(path, " has a PEFT adapter (", name, "), not a model: merge it into its base model first, ",
                      "with PEFT's merge_and_unload");
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
