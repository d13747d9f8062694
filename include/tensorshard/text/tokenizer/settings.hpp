// The settings that a model's folder states for its tokenizer.
#pragma once

#include <string_view>

#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Empty if there is no such file.
[[gnu::cold]] inline Json read_object(const ModelFiles& files, std::string_view name) {
  if (!files.has_file(name)) return Json::object();
  Json object = files.json(name);
  if (!object.is_object()) fail<FileError>(files.path_of(name), " is malformed: it is not a JSON object");
  return object;
}

/// tokenizer_config.json, with its older companion.
[[gnu::cold]] inline Json stated_settings(const ModelFiles& files) {
  Json stated = read_object(files, "tokenizer_config.json");
  if (stated.contains("added_tokens_decoder")) return stated;
  Json older = read_object(files, "special_tokens_map.json");
  if (stated.contains("additional_special_tokens")) older.erase("additional_special_tokens");
  stated.update(older);
  return stated;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
