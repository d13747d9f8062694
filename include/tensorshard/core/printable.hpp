// Making text from a file or a model safe to show.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Of a message, before escaping.
inline constexpr std::size_t max_message_bytes = 2000;

/// The bytes of the character that starts `text`, or 0 if that is not UTF-8.
[[gnu::cold]] inline std::size_t character_bytes(std::string_view text) {
  const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0U; };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  // The second byte tells overlong forms, surrogates, and what lies beyond U+10FFFF.
  if (lead < 0xC2 || lead > 0xF4 || (lead == 0xE0 && byte(1) < 0xA0) || (lead == 0xED && byte(1) > 0x9F) ||
      (lead == 0xF0 && byte(1) < 0x90) || (lead == 0xF4 && byte(1) > 0x8F)) {
    return 0;
  }
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0U) != 0x80) return 0;
  }
  return length;
}

/// Where the character starts that the byte at `at` belongs to.
inline std::size_t character_start(std::string_view text, std::size_t at) {
  for (int step = 0; step < 3 && at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80; ++step) --at;
  return at;
}

/// Spells the control characters (C0, DEL and C1) that are not in `kept` as JSON does, such as \u001b, and a byte that
/// is not UTF-8 as \xff. Backslashes stay, so a second pass changes nothing.
[[gnu::cold]] inline std::string escape_controls(std::string_view text, std::string_view kept = {}) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const std::size_t length = character_bytes(text);
    const std::string_view character = text.substr(0, length == 0 ? 1 : length);
    const unsigned last = static_cast<unsigned char>(character.back());
    const bool control = length == 1 ? last < 0x20 || last == 0x7F : character[0] == '\xC2' && last < 0xA0;
    if (length == 0 || (control && kept.find(character) == std::string_view::npos)) {
      result.append(length == 0 ? "\\x" : "\\u00").append(1, digits[last >> 4U]).append(1, digits[last & 0xFU]);
    } else {
      result += character;
    }
    text.remove_prefix(character.size());
  }
  return result;
}

/// One line of UTF-8. A long message loses its middle, since the file comes first and the remedy last.
[[gnu::cold, gnu::noinline]] inline std::string printable(std::string_view message) {
  if (message.size() <= max_message_bytes) return escape_controls(message);
  constexpr std::size_t half = max_message_bytes / 2 - 50;  // Leaves room for a caller's own words around it.
  return escape_controls(message.substr(0, character_start(message, half)))
      .append(" [...] ")
      .append(escape_controls(message.substr(character_start(message, message.size() - half))));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
