// The files of a model other than its weights, which follow it into every output.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/checkpoint/module_list.hpp"
#include "tensorshard/checkpoint/output_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The patterns are the shell's, in any case. None matches a hidden file.
inline bool matches_any(const std::string& name, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, name.c_str(), FNM_CASEFOLD | FNM_PERIOD) == 0; });
}

/// Files are chosen by name, since a trainer's folder also holds stale weights, adapters, state, logs and data.
/// Code and documents count only beside a config: without one, the folder may be any.
inline bool belongs_to_model(const std::string& name, bool beside_config) {
  return matches_any(
             name, {"config.json", "generation_config.json", "*processor_config.json", "chat_template.json", "*.jinja",
                    "modules.json", "sentence_*_config.json", "config_sentence_transformers.json"}) ||
         matches_any(name, {"*tokenizer*.json", "tokenizer.model.v*", "*.model", "*.tiktoken", "*.spm", "*.tokenizer",
                            "tekken.json", "*vocab*.json", "*vocab*.txt", "merges.txt", "bpe.codes", "dict.txt",
                            "special_tokens_map.json", "added_tokens.json", "normalizer.json", "emoji.json",
                            "byte_maps.json", "word_shape.json", "word_pronunciation.json"}) ||
         (beside_config && !name.starts_with("zero_to_") &&
          matches_any(name, {"*.py", "requirements.txt", "*.md", "readme*", "*licen[cs]e*", "notice*", "copying*",
                             "*use_policy*", "*system_prompt.txt"}));
}

/// A run may replace the folder while it is listed, and empty the one that was opened.
inline std::vector<std::string> settled_listing(const std::filesystem::path& folder) {
  std::vector<std::string> names = list_folder(folder), before;
  while (names != before) before = std::exchange(names, list_folder(folder));
  return names;
}

inline void write_json(const std::filesystem::path& file, const nlohmann::json& value) {
  write_file(file, value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

inline void write_config(const std::filesystem::path& folder, const nlohmann::json& config) {
  write_json(folder / "config.json", config);
}

inline void write_gguf_files(const ModelFiles& files, const std::filesystem::path& to) {
  for (const std::string_view name : ModelFiles::gguf_names) {
    if (!files.has(name) || is_present(to / name)) continue;
    name.ends_with(".json") ? write_json(to / name, files.json(name)) : write_file(to / name, files.bytes(name));
  }
}

/// The pooling and the dense layers of sentence-transformers.
inline void copy_modules(const std::filesystem::path& from, const std::filesystem::path& to) {
  for (const auto& [type, module] : sentence::listed_modules(from)) {
    if (module.empty() || !is_folder(from / module) || is_present(to / module)) continue;
    std::error_code ignored;  // Creating a file reports it.
    std::filesystem::create_directories(to / module, ignored);
    for (const char* name : {"config.json", "model.safetensors", "pytorch_model.bin"}) {
      if (is_file(from / module / name)) write_file(to / module / name, read_file(from / module / name));
    }
    sync_folder(to / module);
  }
}

/// Copies those of the model's files that `from` has and `to` still lacks.
inline void copy_model_files(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (const ModelFiles files(from); files.is_gguf()) return write_gguf_files(files, to);
  const bool has_config = is_present(from / "config.json");
  const auto copy = [&](const std::filesystem::path& name) {
    if (!belongs_to_model(name.filename(), has_config) || is_folder(from / name) || is_present(to / name)) return;
    std::error_code ignored;  // Creating the file reports it.
    std::filesystem::create_directory((to / name).parent_path(), ignored);
    write_file(to / name, read_file(from / name));
  };
  for (const std::string& name : settled_listing(from)) copy(name);
  for (const std::filesystem::path inner : {"additional_chat_templates", "custom_generate"}) {
    if (!is_folder(from / inner)) continue;
    for (const std::string& name : settled_listing(from / inner)) copy(inner / name);
    sync_folder(to / inner);
  }
  copy_modules(from, to);
}

/// Those of an adapter's folder, which it was trained with.
inline void copy_tokenizer_files(const std::filesystem::path& from, const std::filesystem::path& to) {
  for (const std::string& name : list_folder(from)) {
    if (name == "config.json" || !belongs_to_model(name, /*beside_config=*/false) || is_folder(from / name)) continue;
    write_file(to / name, read_file(from / name));
  }
}

/// A file of the base's would overrule a template that the adapter has among its tokenizer's settings.
inline void drop_overruling_template(const std::filesystem::path& adapter, const std::filesystem::path& to) {
  const std::filesystem::path settings = adapter / "tokenizer_config.json";
  if (is_present(adapter / "chat_template.jinja") || !is_present(settings) || !Config(settings).has("chat_template"))
    return;
  std::error_code error;
  std::filesystem::remove(to / "chat_template.jinja", error);
  if (error) fail<FileError>("cannot remove ", to / "chat_template.jinja", ": ", error.message());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
