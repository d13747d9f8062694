// SentencePiece's precompiled normalisation rules, as T5 has them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/core/error.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail::text {

inline std::string from_base64(std::string_view text) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  size_t count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = digits.find(digit);
    if (value == std::string_view::npos) fail<FileError>("precompiled_charsmap is not base64");
    bits = (bits << 6U) | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

/// The blob holds the size of a trie, the trie (a Darts-clone double array), and replacements that each end in NUL.
class CharacterMap {
 public:
  explicit CharacterMap(std::string blob) : blob_(std::move(blob)) {
    if (blob_.size() >= 4) trie_bytes_ = word(0);
    if (trie_bytes_ < 4 || trie_bytes_ > blob_.size() - 4 || !is_utf8(replacements())) {
      fail<FileError>("precompiled_charsmap is damaged");
    }
  }

  /// As in the `tokenizers` library, a short grapheme is looked up whole, and any other by its characters.
  std::string operator()(std::string_view text) const {
    std::string result;
    while (!text.empty()) {
      std::string_view grapheme = take_grapheme(text);
      if (const auto whole = grapheme.size() < 6 ? find(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view character = take_character(grapheme);
        result += find(character).value_or(character);
      }
    }
    return result;
  }

 private:
  static std::string_view take_grapheme(std::string_view& text) {
    const std::string_view start = text;
    utf8proc_int32_t state = 0;
    CodePoint last = code_point(take_character(text));
    while (!text.empty() && !utf8proc_grapheme_break_stateful(last, code_point(first_character(text)), &state)) {
      last = code_point(take_character(text));
    }
    return start.substr(0, start.size() - text.size());
  }

  [[nodiscard]] std::uint32_t word(size_t index) const {
    std::uint32_t value = 0;
    for (size_t i = 4; i-- > 0;) value = (value << 8U) | byte_at(blob_, 4 * index + i);
    return value;
  }

  [[nodiscard]] std::uint32_t unit(size_t node) const { return node < trie_bytes_ / 4 ? word(node + 1) : 0; }
  [[nodiscard]] std::string_view replacements() const { return std::string_view(blob_).substr(4 + trie_bytes_); }

  /// The replacement for the shortest start of `key` that has one.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view key) const {
    const auto children = [](std::uint32_t bits) { return (bits >> 10U) << ((bits & 0x200U) >> 6U); };
    size_t node = children(unit(0));
    for (size_t i = 0; i < key.size() && key[i] != '\0'; ++i) {
      node ^= byte_at(key, i);
      const std::uint32_t bits = unit(node);
      if ((bits & 0x8000'00FFU) != byte_at(key, i)) break;
      node ^= children(bits);
      if ((bits & 0x100U) == 0) continue;
      const std::string_view rest =
          replacements().substr(std::min<size_t>(unit(node) & 0x7FFF'FFFFU, replacements().size()));
      if (rest.empty() || scan_utf8(rest).state != Utf8Prefix::complete)
        fail<FileError>("the tokenizer's precompiled_charsmap is damaged");
      return rest.substr(0, rest.find('\0'));
    }
    return std::nullopt;
  }

  std::string blob_;
  size_t trie_bytes_ = 0;
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail::text
