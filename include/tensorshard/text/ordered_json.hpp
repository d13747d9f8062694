// JSON from a user, with its members in their order.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// For JSON that came inside a string. There may be many of those.
inline constexpr size_t max_quoted_members = 1000;

/// Copying and printing JSON recurse, and an object that keeps its order compares each new key with all before it.
/// So all objects together may cost what one of `most_members` does.
inline void check_json_shape(std::string_view text, std::string_view source, size_t most_members) {
  constexpr size_t most_values = size_t{1} << 21U;
  std::vector<size_t> members;  // Of each level that is open.
  size_t values = 0, comparisons = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quoted || letter == '"') {
      if (letter == '\\') ++at;
      quoted = quoted != (letter == '"');
      continue;
    }
    if (letter == '[' || letter == '{') members.push_back(0);
    if ((letter == ']' || letter == '}') && !members.empty()) members.pop_back();
    if (letter == ':' && !members.empty()) comparisons += members.back()++;
    if (letter == ',' || letter == '[' || letter == '{') ++values;

    if (members.size() > max_json_depth)
      fail<InvalidArgument>(source, " has more than ", max_json_depth, " nested levels");
    if (values > most_values) fail<InvalidArgument>(source, " has more than ", most_values, " values");
    if (comparisons > most_members * most_members / 2)
      fail<InvalidArgument>(source, " has objects that are too large: one alone may have ", most_members, " members");
  }
}

/// Throws `InvalidArgument`. `source` names the text in messages.
inline nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source,
                                                 size_t most_members = 10'000) {
  check_json_shape(text, source, most_members);
  if (text.find('\0') != std::string_view::npos) fail<InvalidArgument>(source, " is not valid JSON: it has a NUL byte");
  try {
    return nlohmann::ordered_json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason =
        error.what();  // "[json.exception.parse_error.101] parse error at line 1, column..."
    const size_t column = text.find('\n') == std::string_view::npos ? reason.find("column") : std::string_view::npos;
    fail<InvalidArgument>(source, " is not valid JSON: ",
                          reason.substr(column != std::string_view::npos ? column : reason.find(' ') + 1, 300));
  }
}

/// A tool call's arguments must be an object, even if the model wrote none or was cut short.
inline nlohmann::ordered_json parse_arguments(std::string_view text) {
  nlohmann::ordered_json wrapped{{"INVALID_JSON", text}};
  try {
    nlohmann::ordered_json arguments = parse_ordered_json(text.empty() ? "{}" : text, "arguments", max_quoted_members);
    return arguments.is_object() ? arguments : wrapped;
  } catch (const InvalidArgument&) {
    return wrapped;
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
