// What a `TextEncoder` takes and gives.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorshard/text/tokenized_text.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct TokenUsage {
  size_t tokens = 0;            ///< That the model saw.
  size_t truncated_tokens = 0;  ///< That it did not.
};

/// A text or a pair that is ready for the model.
struct Passage {
  TokenizedText tokens;
  std::string text{};        ///< The one in which entities or answers are found, if the head finds those.
  size_t prompt_tokens = 0;  ///< Those at the start that pooling leaves out.

  [[nodiscard]] TokenUsage usage() const { return {tokens.ids.size(), tokens.truncated_tokens}; }
};

struct Embedding {
  std::vector<float> values;
  size_t rows = 1;  ///< Without pooling, one for each token.
  TokenUsage usage{};
};

struct ScoredLabel {
  std::string label;  ///< Or a word for a mask.
  TokenId id = 0;
  float score = 0;
};

struct TextSpan {
  std::string label{};  ///< Empty for an answer.
  std::string text{};
  Range bytes{};
  float score = 0;
};

/// A head fills one of the first four. Lists of labels and of words have the likeliest first.
struct Classification {
  std::vector<ScoredLabel> labels{};
  std::vector<TextSpan> entities{};
  std::optional<TextSpan> answer{};  ///< None if the context has no tokens.
  std::vector<std::vector<ScoredLabel>> masks{};
  TokenUsage usage{};
};

struct Relevance {
  size_t index = 0;  ///< Of the document.
  float score = 0;
  TokenUsage usage{};
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
