// How large a tokenizer may be, and how much work it may make of a text. docs/limits.md states these to users.
#pragma once

#include <algorithm>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

inline constexpr size_t max_text_bytes = size_t{1} << 28U;

inline constexpr size_t max_tokens = size_t{1} << 22U;
inline constexpr size_t max_unused_ids = size_t{1} << 16U;  ///< Ids index a table, so gaps between them cost memory.
inline constexpr size_t max_piece_bytes = size_t{1} << 16U;
/// Of the pieces that are searched for at every place in a text: added tokens, and Unigram's and SentencePiece's.
inline constexpr size_t max_searched_bytes = 1024;
inline constexpr size_t max_word_end_bytes = 16;  ///< Byte fallback may spell it after every word.
inline constexpr size_t max_tree_nodes = size_t{1} << 24U;
inline constexpr size_t max_derived_merge_bytes = size_t{32} << 20U;
inline constexpr size_t max_sentinels = size_t{1} << 16U;
inline constexpr size_t max_template_tokens = 1024;

inline constexpr size_t max_steps_in_section = 64;
inline constexpr size_t max_decoder_growth = 256;
inline constexpr size_t max_pattern_bytes = size_t{1} << 14U;
inline constexpr size_t max_matching_memory = size_t{256} << 20U;

inline constexpr size_t max_character_map_bytes = size_t{8} << 20U;
inline constexpr size_t max_character_replacement_bytes = 64;
// The SentencePiece library collects the matches at one place in arrays of these sizes, and would overrun them.
inline constexpr size_t max_character_rule_bytes = 32;
inline constexpr size_t max_nested_user_pieces = 64;

/// `what` is in the plural. The caller's `interpreting` names the file.
inline void require_within(size_t count, size_t limit, std::string_view what) {
  if (count > limit) fail<Unsupported>("the tokenizer has more than the limit of ", limit, " ", what);
}

/// What all the steps of a tokenizer together may spend on one text. Its files are a program of sorts: a few
/// replacements can grow a text exponentially, and a short pattern can backtrack for years.
class Allowance {
 public:
  /// NFKC and then Metaspace or the byte alphabet grow the worst text 22 times. Words keep 32-bit offsets.
  explicit Allowance(size_t text_bytes)
      : bytes_left_(std::min(4096 + 32 * text_bytes, size_t{1} << 31U)),
        steps_left_((size_t{1} << 24U) + 1024 * text_bytes) {}

  /// For a part of the text that changes its length.
  void resize(size_t from, size_t to) {
    if (to <= from) return;
    if (to - from > bytes_left_)
      fail<Unsupported>("the tokenizer's steps grow the text by more than the limit of 32 times");
    bytes_left_ -= to - from;
  }

  /// Of pattern matching. False if there are not so many left.
  [[nodiscard]] bool take_steps(size_t steps) noexcept {
    if (steps > steps_left_) return false;
    steps_left_ -= steps;
    return true;
  }

 private:
  size_t bytes_left_;
  size_t steps_left_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
