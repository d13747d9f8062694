// The forms that values take on the command line.
#pragma once

#include <CLI/Error.hpp>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/sizes.hpp"

namespace cli {

/// Decimal only, with nothing after it.
template <class Number>
Number parse_number(const std::string& option, std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    const char* kind = std::is_floating_point_v<Number> ? "a number"
                       : std::is_signed_v<Number>       ? "an integer"
                                                        : "a count";
    throw CLI::ValidationError(option, "\"" + std::string(text) + "\" is not " + kind);
  }
  return value;
}

/// "1,2,3", or with spaces and brackets, as `tokenize` and Python print a list.
template <class Number>
std::vector<Number> parse_list(const std::string& option, std::string_view text) {
  constexpr std::string_view separators = "[], \t\r\n";
  std::vector<Number> values;
  for (auto first = text.find_first_not_of(separators); first != std::string_view::npos;) {
    const auto last = text.find_first_of(separators, first);
    values.push_back(parse_number<Number>(option, text.substr(first, last - first)));
    first = text.find_first_not_of(separators, last);
  }
  if (values.empty()) throw CLI::ValidationError(option, "the list is empty");
  return values;
}

inline std::uint64_t parse_size(const std::string& option, const std::string& text) {
  if (const std::optional<std::uint64_t> bytes = size_in(text)) return *bytes;
  throw CLI::ValidationError(option, "\"" + text + "\" " + not_a_size);
}

}  // namespace cli
