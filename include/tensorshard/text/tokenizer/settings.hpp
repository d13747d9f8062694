// The settings that a model's folder states for its tokenizer.
#pragma once

#include <filesystem>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Empty if there is no such file.
[[gnu::cold]] inline Json read_object(const std::filesystem::path& file) {
  if (!is_file(file)) return Json::object();
  Json object = read_json(file);
  if (!object.is_object()) fail<FileError>(file, " is malformed: it is not a JSON object");
  return object;
}

/// tokenizer_config.json, with its older companion.
[[gnu::cold]] inline Json stated_settings(const std::filesystem::path& folder) {
  Json stated = read_object(folder / "tokenizer_config.json");
  if (stated.contains("added_tokens_decoder")) return stated;
  Json older = read_object(folder / "special_tokens_map.json");
  if (stated.contains("additional_special_tokens")) older.erase("additional_special_tokens");
  stated.update(older);
  return stated;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
