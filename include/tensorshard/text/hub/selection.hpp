// Which of a repository's files a model needs.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/text/hub/cache.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

using FileNames = std::vector<std::string>;
using HasFile = FunctionRef<bool(const std::string& name)>;

/// The settings come first, so that an interrupted download never leaves a vocabulary without them.
inline FileNames tokenizer_files(HasFile has) {
  FileNames names = {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.json"};
  if (!has("tokenizer.json"))
    names.insert(names.end(), {"tokenizer.model", "spiece.model", "merges.txt", "vocab.json"});
  std::erase_if(names, [&](const std::string& name) { return !has(name); });
  return names;
}

/// The single file or the index of the best set of weights; empty if there is none.
inline std::string weights_entry(HasFile has) {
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

/// What a snapshot lacks to be used without the hub, in words; empty if nothing.
inline std::string missing_from(const fs::path& snapshot, bool weights) {
  const auto has = [&](const std::string& name) { return is_file(snapshot / name); };
  if (!has("config.json")) return "config.json";
  if (!weights) return "";
  const std::string entry = weights_entry(has);
  if (entry.empty()) return "the weights";
  for (const std::string& shard : shards_of(snapshot / entry)) {
    if (!has(shard)) return shard;
  }
  return "";
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
