// What GGUF files and their parts are called, and which of a folder's files is the model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

inline constexpr std::string_view magic = "GGUF";

/// NAME.gguf, or NAME-00002-of-00003.gguf.
struct FileName {
  std::string stem;
  std::string extension;
  size_t part = 0;  ///< From 1. Both are 0 for a name without them.
  size_t parts = 0;

  /// Nothing if the extension is another.
  [[gnu::cold]] static std::optional<FileName> of(std::string_view name) {
    constexpr std::string_view extension = ".gguf", example = "-00001-of-00003";
    if (!ascii_lowercase(std::string(name)).ends_with(extension)) return std::nullopt;
    const std::string_view stem = name.substr(0, name.size() - extension.size());
    FileName result{std::string(stem), std::string(name.substr(stem.size()))};
    if (stem.size() < example.size()) return result;
    if (const auto numbers = match_numbers(numbering, stem.substr(stem.size() - example.size()))) {
      result.stem.resize(stem.size() - example.size());
      result.part = (*numbers)[0];
      result.parts = (*numbers)[1];
    }
    return result;
  }

  [[nodiscard]] std::string of_part(size_t number) const {
    return concat(stem, parts == 0 ? "" : fill_numbers(numbering, {number, parts}), extension);
  }

 private:
  static constexpr std::string_view numbering = "-#-of-#";
};

/// The first part of each model of which any part is among `names`. Projectors and importance matrices are published
/// beside the models, and are none.
[[gnu::cold]] inline std::vector<std::string> models_among(const std::vector<std::string>& names) {
  std::vector<std::string> models;
  for (const std::string& name : names) {
    const std::optional<FileName> parsed = FileName::of(name);
    if (!parsed) continue;
    const std::string own = ascii_lowercase(parsed->stem.substr(parsed->stem.rfind('/') + 1));
    if (own.starts_with('.') || own.find("mmproj") != std::string::npos || own.starts_with("imatrix") ||
        own.ends_with(".imatrix"))
      continue;
    if (models.empty() || models.back() != parsed->of_part(1)) models.push_back(parsed->of_part(1));
  }
  return models;
}

/// The file that `path` stands for: itself, or the one model in a folder that has no model of another kind. Otherwise
/// empty.
[[gnu::cold]] inline std::filesystem::path find_file(const std::filesystem::path& path) {
  if (!is_folder(path)) {
    const bool is_gguf = FileName::of(path.native()) || (is_file(path) && File(path).starts_with(magic));
    return is_gguf ? path : std::filesystem::path();
  }
  for (const char* other :
       {"config.json", "adapter_config.json", "tensorshard.json", "latest", "model.safetensors", "pytorch_model.bin"}) {
    if (is_present(path / other)) return {};
  }
  const std::vector<std::string> models = models_among(list_folder(path));
  if (models.size() > 1) fail<FileError>(path, " holds several GGUF models: name one of ", comma_list(models));
  return models.empty() ? std::filesystem::path() : path / models[0];
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
