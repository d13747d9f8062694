// Sizes as people write them.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cli {

inline constexpr const char* not_a_size = "is not a size, such as 600M or 1.5G";

/// "600M", "1.5G" or "2GiB", in powers of 1024, or plain bytes.
inline std::optional<std::uint64_t> size_in(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (text.ends_with('B')) text.resize(text.size() - (text.ends_with("IB") ? 2 : 1));
  const auto power = text.empty() ? std::string_view::npos : std::string_view("KMGT").find(text.back());
  if (power != std::string_view::npos) text.pop_back();
  double bytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bytes);
  if (power != std::string_view::npos) bytes *= static_cast<double>(std::uint64_t{1} << (10 * (power + 1)));
  const bool in_range = bytes >= 1 && bytes < 0x1p62;  // False for NaN too.
  if (error != std::errc{} || end != text.data() + text.size() || !in_range) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace cli
