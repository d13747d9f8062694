// A string that remembers which of its bytes are quoted from the conversation, and not the template's own.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/jinja/budget.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// Always UTF-8. A `part` is a view into the bytes of the text that it is a part of.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool quoted = false) { append(bytes, quoted); }

  [[nodiscard]] std::string_view view() const { return bytes_; }
  /// In order, and with gaps between them.
  [[nodiscard]] std::span<const Range> quoted() const { return quoted_; }

  Text& append(std::string_view bytes, bool quoted = false) {
    if (quoted) mark({bytes_.size(), bytes_.size() + bytes.size()});
    bytes_ += bytes;
    return *this;
  }

  Text& append(const Text& other) { return append_part(other, other.view()); }

  Text& append_part(const Text& whole, std::string_view part) {
    const auto start = static_cast<size_t>(part.data() - whole.bytes_.data());
    const Range wanted{start, start + part.size()};
    auto range = std::ranges::upper_bound(whole.quoted_, start, {}, &Range::last);
    for (; range != whole.quoted_.end() && range->first < wanted.last; ++range) {
      const Range common = intersect(*range, wanted);
      mark(shifted({common.first - start, common.last - start}, bytes_.size()));
    }
    bytes_ += part;
    return *this;
  }

  [[nodiscard]] Text part(std::string_view part) const {
    Text result;
    result.append_part(*this, part);
    return result;
  }

  /// What replaces a quoted character is quoted too.
  [[nodiscard]] Text map(FunctionRef<std::string(std::string_view character)> replace) const {
    Budget::spend(bytes_.size());
    Text result;
    auto range = quoted_.begin();
    for (std::string_view rest = bytes_; !rest.empty();) {
      const size_t at = bytes_.size() - rest.size();
      if (range != quoted_.end() && range->last <= at) ++range;
      result.append(replace(text::take_character(rest)), range != quoted_.end() && range->contains(at));
    }
    return result;
  }

  [[nodiscard]] Text repeated(size_t count) const {
    Text result;
    if (bytes_.empty()) return result;
    Budget::spend(count);
    for (size_t i = 0; i < count; ++i) result.append(*this);
    return result;
  }

 private:
  void mark(Range range) {
    if (range.empty()) return;
    if (!quoted_.empty() && quoted_.back().last == range.first) {
      quoted_.back().last = range.last;
    } else {
      quoted_.push_back(range);
    }
  }

  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes_;
  Vector<Range> quoted_;
};

/// In characters, as Python counts.
inline size_t length_of(std::string_view bytes) {
  Budget::scan(bytes.size());
  size_t length = 0;
  for (const char byte : bytes) length += (static_cast<unsigned char>(byte) & 0xC0U) != 0x80 ? 1 : 0;
  return length;
}

/// Without its first `count` characters.
inline std::string_view after_characters(std::string_view bytes, size_t count) {
  Budget::scan(count);
  for (; count > 0 && !bytes.empty(); --count) text::take_character(bytes);
  return bytes;
}

inline std::string_view characters_at(std::string_view bytes, size_t first, size_t count) {
  bytes = after_characters(bytes, first);
  return bytes.substr(0, bytes.size() - after_characters(bytes, count).size());
}

/// Python adds the four separators to Unicode's white space.
inline constexpr auto is_space = [](std::string_view character) {
  return (character[0] >= '\x1C' && character[0] <= '\x1F') || text::is_space(character);
};

using CharacterTest = FunctionRef<bool(std::string_view character)>;

inline std::string_view strip_left(std::string_view bytes, CharacterTest drops = is_space) {
  for (; !bytes.empty() && drops(text::first_character(bytes)); Budget::spend(1)) text::take_character(bytes);
  return bytes;
}

inline std::string_view strip_right(std::string_view bytes, CharacterTest drops = is_space) {
  for (; !bytes.empty() && drops(text::last_character(bytes)); Budget::spend(1))
    bytes.remove_suffix(text::last_character(bytes).size());
  return bytes;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
