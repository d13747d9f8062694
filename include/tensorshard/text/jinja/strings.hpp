// Python's operations on strings. They build their results from parts of their operands, so quoted bytes stay quoted.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "tensorshard/text/jinja/value.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

inline constexpr size_t nowhere = std::string_view::npos;

/// Unlike string_view::find, memmem takes linear time.
inline size_t find_first(std::string_view bytes, std::string_view wanted) {
  const auto* found = static_cast<const char*>(memmem(bytes.data(), bytes.size(), wanted.data(), wanted.size()));
  const size_t at = found == nullptr ? nowhere : static_cast<size_t>(found - bytes.data());
  Budget::scan(16 + std::min(at, bytes.size()) + wanted.size());
  return at;
}

inline size_t find_last(std::string_view bytes, std::string_view wanted) {
  if (wanted.size() > bytes.size()) return nowhere;
  for (size_t at = bytes.size() - wanted.size() + 1; at-- > 0;) {
    Budget::scan(16 + wanted.size());
    if (bytes.substr(at).starts_with(wanted)) return at;
  }
  return nowhere;
}

enum class Side : unsigned char { left, right, both };

/// Without `characters`, or without white space if they are absent.
inline Value stripped(const Value& string, const Value& characters, Side side) {
  const auto drops = [&](std::string_view character) {
    return characters.is_absent() ? is_space(character) : find_first(characters.view(), character) != nowhere;
  };
  std::string_view rest = string.view();
  if (side != Side::right) rest = strip_left(rest, drops);
  if (side != Side::left) rest = strip_right(rest, drops);
  return rest.size() == string.view().size() ? string : Value(string.text().part(rest)).as_markup(string.is_markup());
}

/// At `separator`, or at runs of white space if it is absent. A negative `most` is any number of cuts.
inline List split(const Text& whole, const Value& separator, Integer most, Side from) {
  const bool words = separator.is_absent();
  const bool left = from == Side::left;
  if (!words && separator.view().empty()) refuse("the separator is empty");
  const auto in_word = [](std::string_view character) { return !is_space(character); };
  List parts;
  for (std::string_view rest = whole.view();;) {
    if (words) rest = left ? strip_left(rest) : strip_right(rest);
    if (words && rest.empty()) break;
    const size_t at = std::cmp_equal(parts.size(), most) ? nowhere
                      : words
                          ? (left ? rest.size() - strip_left(rest, in_word).size() : strip_right(rest, in_word).size())
                          : (left ? find_first : find_last)(rest, separator.view());
    if (at == nowhere) {
      parts.emplace_back(whole.part(rest));
      break;
    }
    const std::string_view before = rest.substr(0, at);
    const std::string_view after = rest.substr(at + (words ? 0 : separator.view().size()));
    parts.emplace_back(whole.part(left ? before : after));
    rest = left ? after : before;
  }
  if (!left) std::ranges::reverse(parts);
  return parts;
}

inline List split_lines(const Text& whole, bool keep_ends) {
  const auto in_line = [](std::string_view character) {
    return std::string_view("\n\r\v\f\x1C\x1D\x1E\u0085\u2028\u2029").find(character) == nowhere;
  };
  List lines;
  for (std::string_view rest = whole.view(); !rest.empty();) {
    const std::string_view end = strip_left(rest, in_line);
    const size_t line = rest.size() - end.size();
    const size_t next = line + (end.empty() ? 0 : end.starts_with("\r\n") ? 2 : text::first_character(end).size());
    lines.emplace_back(whole.part(rest.substr(0, keep_ends ? next : line)));
    rest.remove_prefix(next);
  }
  return lines;
}

/// A negative `most` is any number of times.
inline Text replaced(const Text& whole, std::string_view from, const Text& to, Integer most) {
  Text result;
  std::string_view rest = whole.view();
  for (Integer done = 0; done != most; ++done) {
    size_t at = find_first(rest, from);
    if (from.empty() && done > 0) at = rest.empty() ? nowhere : text::first_character(rest).size();
    if (at == nowhere) break;
    result.append_part(whole, rest.substr(0, at)).append(to);
    rest.remove_prefix(at + from.size());
  }
  result.append_part(whole, rest);
  return result;
}

/// `side` is where the text goes.
inline Text padded(const Text& text, Integer width, const Text& fill, Side side) {
  const Integer length = static_cast<Integer>(length_of(text.view()));
  const auto spare = static_cast<size_t>(std::max(width, length) - length);
  const size_t before = side == Side::left    ? 0
                        : side == Side::right ? spare
                                              : spare / 2 + (spare & static_cast<size_t>(width) & 1U);
  Text result = fill.repeated(before);
  result.append(text).append(fill.repeated(spare - before));
  return result;
}

inline utf8proc_category_t category_of(std::string_view character) {
  return utf8proc_category(text::code_point(character));
}

inline constexpr auto is_upper = [](std::string_view character) {
  return category_of(character) == UTF8PROC_CATEGORY_LU;
};
inline constexpr auto is_lower = [](std::string_view character) {
  return category_of(character) == UTF8PROC_CATEGORY_LL;
};
inline constexpr auto is_digit = [](std::string_view character) {
  return category_of(character) == UTF8PROC_CATEGORY_ND;
};
inline constexpr auto is_letter = [](std::string_view character) {
  return category_of(character) >= UTF8PROC_CATEGORY_LU && category_of(character) <= UTF8PROC_CATEGORY_LO;
};
inline constexpr auto is_alphanumeric = [](std::string_view character) {
  return is_letter(character) || is_digit(character);
};
inline constexpr auto is_cased = [](std::string_view character) { return is_upper(character) || is_lower(character); };

inline bool consists_of(std::string_view bytes, CharacterTest test) {
  return !bytes.empty() && strip_left(bytes, test).empty();
}

/// There are letters with a case, and all have this one.
inline bool has_only_case(std::string_view bytes, CharacterTest has_case) {
  const auto uncased = [](std::string_view character) { return !is_cased(character); };
  return consists_of(strip_left(bytes, uncased),
                     [&](std::string_view character) { return uncased(character) || has_case(character); });
}

inline std::string capital(std::string_view character, bool title) {
  if (character == "ß") return title ? "Ss" : "SS";
  std::string result;
  text::append_character(result, (title ? utf8proc_totitle : utf8proc_toupper)(text::code_point(character)));
  return result;
}

inline Text upper(const Text& text) {
  return text.map([](std::string_view character) { return capital(character, false); });
}

inline Text lower(const Text& text) {
  return text.map([](std::string_view character) { return text::lowercase(character); });
}

/// Small letters, but for the first and those after a character that `ends_word`.
inline Text titled(const Text& text, CharacterTest ends_word) {
  bool starts = true;
  return text.map([&](std::string_view character) {
    return std::exchange(starts, ends_word(character)) ? capital(character, true) : text::lowercase(character);
  });
}

inline Text capitalized(const Text& text) {
  return titled(text, [](std::string_view) { return false; });
}

inline Text html_escaped(const Text& text) {
  return text.map([](std::string_view character) {
    constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    const size_t which = std::string_view("&<>\"'").find(character);
    return std::string(which == nowhere ? character : entities[which]);
  });
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
