// SentencePiece's precompiled normalisation rules, as T5 has them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenizer/limits.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// The blob holds the size of a trie, the trie (a Darts-clone double array), and replacements that each end in NUL.
class CharacterMap {
 public:
  /// Checks all that a look-up could reach, for the SentencePiece library too, which checks nothing.
  explicit CharacterMap(std::string blob) : blob_(std::move(blob)) {
    require_within(blob_.size(), max_character_map_bytes, "bytes in its precompiled_charsmap");
    if (blob_.size() >= 4) trie_bytes_ = word(0);
    if (trie_bytes_ < 4 || trie_bytes_ > blob_.size() - 4 || !is_utf8(replacements())) damaged();
    check_trie();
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
  /// A node of the trie. Its children are at `children(node) ^ byte`, and its value at `children(node)` itself.
  struct Unit {
    std::uint32_t bits;

    [[nodiscard]] size_t label() const { return bits & 0x8000'00FFU; }  ///< No byte, in a unit that holds a value.
    [[nodiscard]] size_t children(size_t node) const { return node ^ ((bits >> 10U) << ((bits & 0x200U) >> 6U)); }
    [[nodiscard]] bool has_value() const { return (bits & 0x100U) != 0; }
    [[nodiscard]] size_t value() const { return bits & 0x7FFF'FFFFU; }
  };

  [[noreturn]] static void damaged() { fail<FileError>("precompiled_charsmap is damaged"); }

  /// Level by level, since nodes are shared and might form a cycle.
  void check_trie() const {
    const size_t units = trie_bytes_ / 4;
    std::vector<bool> level(units);  // Where the children are of the nodes at this depth.
    const auto reach = [&](std::vector<bool>& places, size_t place) {
      if ((place | 0xFFU) >= units) damaged();
      places[place] = true;
    };
    reach(level, unit(0).children(0));
    bool deeper = true;
    for (size_t depth = 1; std::exchange(deeper, false); ++depth) {
      std::vector<bool> next(units);
      for (size_t node = 0; node < units; ++node) {
        const Unit child = unit(node);
        if (const size_t parent = node ^ child.label(); child.label() > 0xFF || parent >= units || !level[parent])
          continue;
        require_within(depth, max_character_rule_bytes, "bytes that a rule of its precompiled_charsmap replaces");
        reach(next, child.children(node));
        if (child.has_value()) check_replacement(unit(child.children(node)).value());
        deeper = true;
      }
      level = std::move(next);
    }
  }

  void check_replacement(size_t start) const {
    if (start >= replacements().size()) damaged();
    const std::string_view text = replacements().substr(start, max_character_replacement_bytes + 1);
    if (scan_utf8(text).state != Utf8Prefix::complete) damaged();
    require_within(text.substr(0, text.find('\0')).size(), max_character_replacement_bytes,
                   "bytes that a rule of its precompiled_charsmap inserts");
  }

  [[nodiscard]] std::uint32_t word(size_t index) const {
    std::uint32_t value = 0;
    for (size_t i = 4; i-- > 0;) value = (value << 8U) | byte_at(blob_, 4 * index + i);
    return value;
  }

  [[nodiscard]] Unit unit(size_t node) const { return {word(node + 1)}; }
  [[nodiscard]] std::string_view replacements() const { return std::string_view(blob_).substr(4 + trie_bytes_); }

  /// The replacement for the shortest start of `key` that has one.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view key) const {
    size_t place = unit(0).children(0);
    for (size_t i = 0; i < key.size() && key[i] != '\0'; ++i) {
      const size_t node = place ^ byte_at(key, i);
      const Unit child = unit(node);
      if (child.label() != byte_at(key, i)) break;
      place = child.children(node);
      if (!child.has_value()) continue;
      const std::string_view rest = replacements().substr(unit(place).value());
      return rest.substr(0, rest.find('\0'));
    }
    return std::nullopt;
  }

  std::string blob_;
  size_t trie_bytes_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
