// Where the bytes of a rewritten text came from, for the offsets of tokens.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// Hears, in order, that a part of a text has become so many bytes. What is inserted has an empty part.
using Rewritten = FunctionRef<void(Range part, size_t bytes)>;

/// For each byte of a text, whole characters of the original.
class Origins {
 public:
  /// Of `part` of an original.
  Origins(std::string_view original, Range part) {
    for (size_t at = part.first; at < part.last; at = ranges_.back().last) {
      const size_t bytes = first_character(original.substr(at)).size();
      ranges_.insert(ranges_.end(), bytes, {at, at + bytes});
    }
  }

  Origins(const Origins& whole, Range part)
      : ranges_(whole.ranges_.data() + part.first, whole.ranges_.data() + part.last) {}

  /// An empty part has the origin of the byte that follows it, or else of the last.
  [[nodiscard]] Range of(Range part) const {
    if (ranges_.empty()) return {};
    const size_t first = std::min(part.first, ranges_.size() - 1);
    return {ranges_[first].first, ranges_[std::clamp(part.last, first + 1, ranges_.size()) - 1].last};
  }

  void rewrite(FunctionRef<void(Rewritten)> trace) {
    std::vector<Range> next;
    trace([&](Range part, size_t bytes) { next.insert(next.end(), bytes, of(part)); });
    ranges_ = std::move(next);
  }

 private:
  std::vector<Range> ranges_;
};

/// For a change that sees no further than a grapheme. Where its characters change one by one, so do their origins.
inline void trace_local_change(std::string_view text, FunctionRef<size_t(std::string_view)> changed_size,
                               Rewritten rewritten) {
  for (std::string_view rest = text; !rest.empty();) {
    const size_t first = text.size() - rest.size();
    const std::string_view grapheme = take_grapheme(rest);
    size_t apart = 0;
    for (std::string_view left = grapheme; !left.empty();) apart += changed_size(take_character(left));
    const bool whole = first_character(grapheme) == grapheme || changed_size(grapheme) != apart;
    for (size_t at = 0; at < grapheme.size();) {
      const std::string_view part = whole ? grapheme : first_character(grapheme.substr(at));
      rewritten({first + at, first + at + part.size()}, changed_size(part));
      at += part.size();
    }
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
