// Characters from bytes, in UTF-8 or as JSON's escapes. It says early which characters the bytes can still become.
#pragma once

#include <algorithm>
#include <compare>
#include <string_view>
#include <utility>

#include "tensorshard/text/grammar/symbols.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// Whether a JSON string may hold the byte as it is.
constexpr bool needs_no_escape(unsigned char byte) { return byte >= ' ' && byte != '"' && byte != '\\'; }

/// The bytes of one character so far.
class Spelling {
 public:
  /// Whether no character is under way.
  [[nodiscard]] bool idle() const { return stage_ == between; }

  /// False if no character starts so. Once it is idle again, `take` gives the character.
  bool push(unsigned char byte, bool in_string) {
    if (stage_ == between) return begin(byte, in_string);
    if (stage_ < backslash) return continue_utf8(byte);
    if (stage_ == backslash && byte != 'u') {
      const size_t at = std::string_view("\"\\/bfnrt").find(static_cast<char>(byte));
      return at != std::string_view::npos && finish(U"\"\\/\b\f\n\r\t"[at]);
    }
    if (stage_ == backslash || stage_ == second_backslash || stage_ == second_backslash + 1)
      return static_cast<char>(byte) == (stage_++ == second_backslash ? '\\' : 'u');
    return add_digit(byte);
  }

  Symbol take() { return std::exchange(value_, 0); }

  /// Whether `is_wanted(interval)` holds for some characters that may be meant. An interval may be empty.
  template <class Test>
  [[nodiscard]] bool may_become(const Test& is_wanted) const {
    if (stage_ < backslash) {
      const Symbol shortest = value_ != 0 ? 0 : stage_ == 2 ? 0x800 : 0x1'0000;  // Longer forms are not UTF-8.
      const Interval all = with_any_digits(value_, 6 * stage_);
      return is_wanted({std::max(all.first, shortest), all.last});
    }
    if (stage_ >= second_backslash) {
      const unsigned missing = std::min(end_of_pair - stage_, 4U);
      const Symbol high = value_ >> (16 - 4 * missing);
      const Interval low = overlap(with_any_digits(value_ - (high << (16 - 4 * missing)), 4 * missing), low_halves);
      return low.first <= low.last && is_wanted({paired(high, low.first), paired(high, low.last)});
    }
    if (stage_ == backslash && (is_wanted({'"', '"'}) || is_wanted({'\\', '\\'}) || is_wanted({'/', '/'}))) return true;
    const Interval units = with_any_digits(value_, 4 * std::min(second_backslash - stage_, 4U));
    const Interval high = overlap(units, high_halves);
    return is_wanted(overlap(units, {0, 0x1F})) || is_wanted(overlap(units, {0x7F, 0xFFFF})) ||
           (high.first <= high.last && is_wanted({paired(high.first, 0xDC00), paired(high.last, 0xDFFF)}));
  }

  friend auto operator<=>(Spelling, Spelling) = default;

 private:
  // Stages 1 to 3 count the missing bytes of UTF-8. From `backslash` on, each byte of \uD83D\uDE00 is one stage.
  static constexpr unsigned between = 0, backslash = 4, second_backslash = backslash + 5, end_of_pair = backslash + 11;
  static constexpr Interval high_halves{0xD800, 0xDBFF}, low_halves{0xDC00, 0xDFFF};

  static Interval with_any_digits(Symbol start, unsigned bits) { return {start << bits, ((start + 1) << bits) - 1}; }
  static Symbol paired(Symbol high, Symbol low) { return 0x1'0000 + ((high - 0xD800) << 10U) + (low - 0xDC00); }

  bool finish(Symbol character) {
    value_ = character;
    stage_ = between;
    return true;
  }

  bool begin(unsigned char byte, bool in_string) {
    if (in_string && !needs_no_escape(byte)) {
      stage_ = backslash;
      return byte == '\\';
    }
    if (byte < 0x80) return finish(byte);
    stage_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    value_ = byte & (0x3FU >> stage_);
    return byte >= 0xC2 && byte <= 0xF4;
  }

  bool continue_utf8(unsigned char byte) {
    const bool overlong = value_ == 0 && byte < (stage_ == 2 ? 0xA0 : 0x90);
    value_ = (value_ << 6U) | (byte & 0x3FU);
    --stage_;
    return (byte & 0xC0U) == 0x80 && !overlong;
  }

  bool add_digit(unsigned char byte) {
    const size_t at = std::string_view("0123456789abcdefABCDEF").find(static_cast<char>(byte));
    if (at == std::string_view::npos) return false;
    value_ = (value_ << 4U) | static_cast<Symbol>(at < 16 ? at : at - 6);
    if (++stage_ == end_of_pair) return finish(paired(value_ >> 16U, value_ & 0xFFFFU));
    if (stage_ != second_backslash || (value_ >= high_halves.first && value_ <= high_halves.last)) return true;
    // Printable ASCII has shorter spellings, and a model that strays into this one rarely means it.
    return (value_ < ' ' || value_ >= 0x7F) && finish(value_);
  }

  Symbol value_ = 0;
  unsigned stage_ = between;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
