// A whole text, or a pair of texts, as an encoder takes it.
#pragma once

#include <cstdint>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct TokenizeOptions {
  /// Special tokens count. The longer text of a pair loses tokens first, as in transformers. 0 for no limit.
  size_t max_tokens = 0;
  bool places = false;     ///< Also find where each token is, which takes several times as long.
  bool lowercase = false;  ///< Before the tokenizer's own steps.
};

struct TokenPlace {
  enum class Text : std::uint8_t { none, first, second };

  Text text = Text::none;  ///< None for the special tokens around the texts.
  Range bytes{};           ///< Whole characters of that text, without the spaces around them.
  bool starts_word = false;
};

struct TokenizedText {
  std::vector<TokenId> ids{};
  std::vector<TokenId> type_ids{};
  std::vector<TokenPlace> places{};  ///< One for each id, if they were asked for.
  size_t truncated_tokens = 0;       ///< Those that were dropped to keep within `max_tokens`.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
