// JSON as Python writes it.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Checks the limits, and overwrites Python's three extra constants with JSON of the same length, so that places in
/// messages stay true: NaN becomes `nan` (a little longer), and Infinity a number beyond the range of float32.
inline std::string standard_json(std::string_view text, std::string_view source, std::string_view nan = "null") {
  std::string result;
  result.reserve(text.size());
  size_t copied = 0;
  size_t depth = 0;
  size_t values = 0;
  const auto replace = [&](size_t at, std::string_view constant, std::string_view standard) {
    if (!text.substr(at).starts_with(constant)) return;
    result.append(text, copied, at - copied).append(standard);
    copied = at + constant.size();
  };
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (letter == '\\') ++at;
    } else if (letter == '[' || letter == '{') {
      require_at_most(++depth, max_json_depth, source, "nested levels");
      require_at_most(++values, max_json_values, source, "values");
    } else if (letter == ',') {
      require_at_most(++values, max_json_values, source, "values");
    } else if (letter == ']' || letter == '}') {
      if (depth > 0) --depth;
    } else if (letter == 'N') {
      replace(at, "NaN", nan);
    } else if (letter == 'I') {
      replace(at, "Infinity", "1.79e308");
    }
  }
  result.append(text, copied);
  return result;
}

/// `source` names the text in messages. A byte-order mark is skipped.
inline nlohmann::json parse_json(std::string_view text, std::string_view source, std::string_view nan = "null") {
  try {
    return nlohmann::json::parse(standard_json(text, source, nan));
  } catch (const nlohmann::json::exception& error) {
    if (text.find('\0') != std::string_view::npos) {
      fail<FileError>(source, " is not valid JSON: it has NUL bytes, so it is UTF-16 or damaged, and must be UTF-8");
    }
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line 3, ..."
    fail<FileError>(source, " is not valid JSON: ", message.substr(message.find(' ') + 1, 300));
  }
}

inline nlohmann::json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.native());
}

/// `object[key]`, or null if there is no such member or `object` is no object.
inline const nlohmann::json* find_member(const nlohmann::json& object, std::string_view key) {
  const auto* members = object.get_ptr<const nlohmann::json::object_t*>();
  if (members == nullptr) return nullptr;
  const auto found = members->find(std::string(key));
  return found == members->end() ? nullptr : &found->second;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
