// The forms that values take on the command line.
#pragma once

#include <CLI/Error.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

/// "600M", "1.5G" or "2GiB", in powers of 1024, or plain bytes.
inline std::uint64_t parse_size(const std::string& option, std::string text) {
  const std::string given = text;
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (text.ends_with('B')) text.resize(text.size() - (text.ends_with("IB") ? 2 : 1));
  const auto power = text.empty() ? std::string_view::npos : std::string_view("KMGT").find(text.back());
  if (power != std::string_view::npos) text.pop_back();
  double bytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bytes);
  if (power != std::string_view::npos) bytes *= static_cast<double>(std::uint64_t{1} << (10 * (power + 1)));
  const bool in_range = bytes >= 1 && bytes < 0x1p62;  // False for NaN too.
  if (error != std::errc{} || end != text.data() + text.size() || !in_range) {
    throw CLI::ValidationError(option, "\"" + given + "\" is not a size, such as 600M or 1.5G");
  }
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace cli
