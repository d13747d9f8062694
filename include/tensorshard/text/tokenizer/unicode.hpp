// Characters of UTF-8 text: walking, checking, classifying and normalising them.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

using CodePoint = utf8proc_int32_t;

inline constexpr std::string_view replacement_character = "\uFFFD";

constexpr unsigned char byte_at(std::string_view text, size_t offset) {
  return static_cast<unsigned char>(text[offset]);
}

/// How the bytes at the start of a text, which may be damaged, form a character.
struct Utf8Prefix {
  enum State : unsigned char { complete, truncated, invalid };
  State state;
  size_t length;  ///< Of the character, or else of its longest well-formed start; at least 1.
};

/// Follows table 3-7 of the Unicode standard, which excludes overlong forms and surrogates.
constexpr Utf8Prefix scan_utf8(std::string_view text) {
  const unsigned lead = byte_at(text, 0);
  if (lead < 0x80) return {Utf8Prefix::complete, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Prefix::invalid, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {Utf8Prefix::truncated, i};
    if (byte_at(text, i) < low || byte_at(text, i) > high) return {Utf8Prefix::invalid, i};
  }
  return {Utf8Prefix::complete, length};
}

/// The length of the longest start of `text` that is whole characters.
constexpr size_t valid_utf8_length(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    const Utf8Prefix next = scan_utf8(text.substr(offset));
    if (next.state != Utf8Prefix::complete) break;
    offset += next.length;
  }
  return offset;
}

constexpr bool is_utf8(std::string_view text) { return valid_utf8_length(text) == text.size(); }

// From here on, text is valid UTF-8.

constexpr std::string_view slice(std::string_view text, Range range) { return text.substr(range.first, range.size()); }

constexpr std::string_view first_character(std::string_view text) {
  const unsigned lead = byte_at(text, 0);
  return text.substr(0, lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
}

constexpr std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (byte_at(text, start) & 0xC0U) == 0x80) --start;
  return text.substr(start);
}

/// Removes the first character and returns it.
constexpr std::string_view take_character(std::string_view& text) {
  const std::string_view character = first_character(text);
  text.remove_prefix(character.size());
  return character;
}

constexpr CodePoint code_point(std::string_view character) {
  if (character.size() == 1) return byte_at(character, 0);
  unsigned value = byte_at(character, 0) & (0x7FU >> character.size());
  for (size_t i = 1; i < character.size(); ++i) value = (value << 6U) | (byte_at(character, i) & 0x3FU);
  return static_cast<CodePoint>(value);
}

inline std::string_view take_grapheme(std::string_view& text) {
  const std::string_view start = text;
  utf8proc_int32_t state = 0;
  CodePoint last = code_point(take_character(text));
  while (!text.empty() && !utf8proc_grapheme_break_stateful(last, code_point(first_character(text)), &state)) {
    last = code_point(take_character(text));
  }
  return start.substr(0, start.size() - text.size());
}

inline void append_character(std::string& text, CodePoint point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              static_cast<size_t>(utf8proc_encode_char(point, bytes.data())));
}

/// The White_Space property.
inline bool is_space(std::string_view character) {
  const CodePoint point = code_point(character);
  const utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

inline std::string_view trim_left(std::string_view text) {
  while (!text.empty() && is_space(first_character(text))) take_character(text);
  return text;
}

inline std::string_view trim_right(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

/// `from` is not empty.
inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

inline std::string lowercase(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const CodePoint point = code_point(take_character(text));
    append_character(result, utf8proc_tolower(point));
    if (point == 0x130) append_character(result, 0x307);  // The one capital whose small form is two characters.
  }
  return result;
}

/// Sorts each run of combining marks by class, keeping the order within a class.
inline void order_marks(std::vector<CodePoint>& points) {
  std::vector<std::uint64_t> run;  // 8 bits of class, 35 of position, 21 of code point.
  for (size_t end = 0; end <= points.size(); ++end) {
    const int rank = end < points.size() ? utf8proc_get_property(points[end])->combining_class : 0;
    if (rank != 0) {
      run.push_back((static_cast<std::uint64_t>(rank) << 56U) | (end << 21U) | static_cast<std::uint64_t>(points[end]));
      continue;
    }
    std::sort(run.begin(), run.end());
    for (size_t i = 0; i < run.size(); ++i) points[end - run.size() + i] = static_cast<CodePoint>(run[i] & 0x1F'FFFFU);
    run.clear();
  }
}

/// NFD, NFC, NFKD or NFKC. The steps are spelled out because utf8proc_map orders a run of marks in quadratic time.
inline std::string normal_form(std::string_view text, bool compatibility, bool composed) {
  if (std::all_of(text.begin(), text.end(), [](char byte) { return static_cast<unsigned char>(byte) < 0x80; })) {
    return std::string(text);
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatibility ? UTF8PROC_COMPAT : 0) |
                                                      (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<CodePoint> points;
  while (!text.empty()) {
    std::array<CodePoint, 32> parts;  // The longest decomposition has 18.
    const auto count =
        utf8proc_decompose_char(code_point(take_character(text)), parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  order_marks(points);
  points.resize(static_cast<size_t>(utf8proc_normalize_utf32(points.data(), std::ssize(points), options)));
  std::string result;
  for (const CodePoint point : points) append_character(result, point);
  return result;
}

/// Without the characters of a category from `first` to `last`.
inline std::string without_categories(std::string_view text, utf8proc_category_t first, utf8proc_category_t last) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const utf8proc_category_t category = utf8proc_category(code_point(character));
    if (category < first || category > last) result += character;
  }
  return result;
}

/// NFD, less the marks that take no space.
inline std::string without_accents(std::string_view text) {
  return without_categories(normal_form(text, false, false), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
