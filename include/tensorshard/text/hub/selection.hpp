// Which of a repository's files a model needs.
#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/checkpoint/module_list.hpp"
#include "tensorshard/text/hub/cache.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

using FileNames = std::vector<std::string>;
using HasFile = FunctionRef<bool(const std::string& name)>;

// Files come in the order of these lists, each with its essential file last. So an interrupted download never leaves
// what looks complete, such as a vocabulary without its settings.

inline FileNames present_among(FileNames names, HasFile has) {
  std::erase_if(names, [&](const std::string& name) { return !has(name); });
  return names;
}

inline FileNames config_files(HasFile has) {
  FileNames names(sentence::settings_names.begin(), sentence::settings_names.end());
  names.insert(names.end(), {"preprocessor_config.json", "config_sentence_transformers.json", "modules.json",
                             "generation_config.json", "config.json"});
  return present_among(names, has);
}

inline constexpr std::array vocabularies{"tokenizer.json", "tokenizer.model",         "spiece.model",
                                         "spm.model",      "tiktoken.model",          "vocab.json",
                                         "vocab.txt",      "sentencepiece.bpe.model", "source.spm"};

inline FileNames tokenizer_files(HasFile has) {
  FileNames names = {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "processor_config.json"};
  names.insert(names.end(), {"chat_template.jinja", "chat_template.json", "additional_chat_templates/default.jinja",
                             "additional_chat_templates/tool_use.jinja", "tokenizer.json"});
  if (has("tokenizer.json")) return present_among(names, has);
  names.insert(names.end(), {"target.spm", "merges.txt"});
  names.insert(names.end(), vocabularies.begin() + 1, vocabularies.end());
  return present_among(names, has);
}

inline bool has_vocabulary(HasFile has) { return std::ranges::any_of(vocabularies, has); }

/// Those of the modules that a snapshot's modules.json lists.
inline FileNames module_files(const fs::path& snapshot, HasFile has) {
  FileNames names;
  for (const sentence::ListedModule& module : sentence::listed_modules(snapshot)) {
    if (module.path.empty()) continue;
    const auto inner = [&](const char* name) { return concat(module.path, "/", name); };
    names.push_back(inner(has(inner("model.safetensors")) ? "model.safetensors" : "pytorch_model.bin"));
    names.push_back(inner("config.json"));
  }
  return present_among(names, has);
}

/// A PEFT adapter, alone or beside the weights.
inline FileNames adapter_files(HasFile has) {
  if (!has("adapter_config.json")) return {};
  return present_among(
      {has("adapter_model.safetensors") ? "adapter_model.safetensors" : "adapter_model.bin", "adapter_config.json"},
      has);
}

/// The file that a snapshot's config.json names in `transformers_weights`, if any. A config that is no JSON is left for
/// loading to report.
inline std::string named_weights(const fs::path& snapshot) {
  const fs::path path = snapshot / "config.json";
  if (snapshot.empty() || !is_file(path)) return "";
  const auto config = nlohmann::json::parse(standard_json(read_file(path), path.native()), nullptr, false);
  const nlohmann::json* name = find_member(config, "transformers_weights");
  if (name == nullptr || name->is_null()) return "";
  if (!name->is_string() || !stays_inside(name->get<std::string>()))
    fail<FileError>(path, " has a transformers_weights that is no file inside its folder");
  return name->get<std::string>();
}

/// The single file or the index of the best set of weights; empty if there is none.
inline std::string weights_entry(const fs::path& snapshot, HasFile has) {
  if (const std::string named = named_weights(snapshot); !named.empty()) return has(named) ? named : "";
  for (const char* name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (has(name)) return name;
  }
  return "";
}

/// The files that an index names; none if `entry` is no index.
inline FileNames shards_of(const fs::path& entry) {
  if (entry.extension() != ".json") return {};
  const nlohmann::json index = read_json(entry);
  const nlohmann::json* map = find_member(index, "weight_map");
  if (map == nullptr || !map->is_object()) fail<FileError>(entry, " has no weight_map");
  std::set<std::string> names;
  for (const nlohmann::json& name : *map) {
    if (!name.is_string() || !stays_inside(name.get<std::string>())) {
      fail<FileError>(entry, " names ", name.dump(), ", which is no file inside its folder");
    }
    names.insert(name.get<std::string>());
  }
  require_at_most(names.size(), max_listed_files, entry, "files");
  return {names.begin(), names.end()};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
