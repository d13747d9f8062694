// modules.json, with which sentence-transformers lists the steps of a model.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

/// Of the file with the first module's settings. Old releases named it after the family.
inline constexpr std::array settings_names{"sentence_bert_config.json",       "sentence_roberta_config.json",
                                           "sentence_distilbert_config.json", "sentence_camembert_config.json",
                                           "sentence_albert_config.json",     "sentence_xlm-roberta_config.json"};

struct ListedModule {
  std::string type;  ///< The name of one of the library's classes, or the whole path of any other.
  std::string path;  ///< Within the model's folder.
};

/// Empty if there is no such file.
[[gnu::cold]] inline std::vector<ListedModule> listed_modules(const std::filesystem::path& folder) {
  constexpr size_t max_modules = 64;
  const std::filesystem::path file = folder / "modules.json";
  if (!is_folder(folder) || !is_present(file)) return {};
  const nlohmann::json list = read_json(file);
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_object))
    fail<FileError>(file, " is malformed: it is not a list of modules");
  require_at_most(list.size(), max_modules, file, "modules");
  std::vector<ListedModule> modules;
  for (const nlohmann::json& item : list) {
    const Config entry = config_from(item, file.string());
    auto& [type, path] =
        modules.emplace_back(ListedModule{entry.get<std::string>("type"), entry.get<std::string>("path")});
    if (type.starts_with("sentence_transformers.")) type.erase(0, type.rfind('.') + 1);
    if (!path.empty() && !stays_inside(path))
      fail<FileError>(file, " names ", path, ", which is not inside its folder");
  }
  return modules;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence
