// A transcript's times and words, as people read them.
#pragma once

#include <array>
#include <cmath>
#include <cstdio>
#include <string>
#include <string_view>

namespace cli {

/// As "01:02:03.450", with `point` before the milliseconds.
inline std::string clock_time(double seconds, char point = '.') {
  const long long total = std::llround(seconds * 1000);
  std::array<char, 48> text{};
  std::snprintf(text.data(), text.size(), "%02lld:%02lld:%02lld%c%03lld", total / 3'600'000, total / 60'000 % 60,
                total / 1000 % 60, point, total % 1000);
  return text.data();
}

/// Without the spaces around it.
inline std::string spoken_words(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(spaces);
  return first == std::string_view::npos ? ""
                                         : std::string(text.substr(first, text.find_last_not_of(spaces) + 1 - first));
}

}  // namespace cli
