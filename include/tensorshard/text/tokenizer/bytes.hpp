// The ways in which tokenizers' files spell raw bytes.
#pragma once

#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Byte-level BPE shows every byte as a visible character: itself if it is one in Latin-1, else the next from U+0100.
struct ByteAlphabet {
  std::array<unsigned, 256> character{};
  std::array<int, 324> byte{};  ///< -1 for a character that stands for none.

  constexpr ByteAlphabet() {
    byte.fill(-1);
    for (unsigned value = 0, spare = 0x100; value < 256; ++value) {
      const bool visible = (value > ' ' && value < 0x7F) || (value > 0xA0 && value != 0xAD);
      character[value] = visible ? value : spare++;
      byte[character[value]] = static_cast<int>(value);
    }
  }
};

inline constexpr ByteAlphabet byte_alphabet;

inline void append_in_byte_alphabet(std::string& text, std::string_view bytes) {
  for (const char byte : bytes) {
    const unsigned point = byte_alphabet.character[static_cast<unsigned char>(byte)];
    if (point >= 0x80) text += static_cast<char>(0xC0U | (point >> 6U));
    text += static_cast<char>(point >= 0x80 ? 0x80U | (point & 0x3FU) : point);
  }
}

/// A piece with a character outside the alphabet, as added tokens may have, stands for itself.
inline std::string from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  for (std::string_view rest = piece; !rest.empty();) {
    const auto point = static_cast<size_t>(code_point(take_character(rest)));
    if (point >= byte_alphabet.byte.size() || byte_alphabet.byte[point] < 0) return std::string(piece);
    bytes += static_cast<char>(byte_alphabet.byte[point]);
  }
  return bytes;
}

/// Byte fallback has a piece such as "<0x0A>" for each byte.
inline std::string byte_piece(size_t byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

inline std::optional<char> byte_of_piece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// `what` names the text in a refusal.
inline std::string from_base64(std::string_view text, std::string_view what) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  size_t count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = digits.find(digit);
    if (value == std::string_view::npos) fail<FileError>(what, " is not base64");
    bits = (bits << 6U) | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
