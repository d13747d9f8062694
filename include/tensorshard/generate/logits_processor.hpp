// Biases, penalties and bans on a row of logits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What comes before the token that is being chosen.
struct History {
  std::span<const TokenId> ids{};     ///< All that the decoder has seen.
  std::span<const TokenId> prompt{};  ///< The encoder's input, or else the start of `ids`.
  size_t new_tokens = 0;              ///< How many of `ids` were generated.
  bool last = false;                  ///< This token is the last that may be generated.
};

/// transformers' logits processors, in its order. What each does to a token depends on no other token's logit, so a
/// rank can process its own slice of the vocabulary.
class LogitsProcessor {
 public:
  static constexpr float banned = -std::numeric_limits<float>::infinity();

  /// `rules` must outlive the processor.
  LogitsProcessor(const SamplingDefaults& settings, const GenerationRules& rules)
      : penalty_(settings.repetition_penalty), end_tokens_(settings.end_tokens), rules_(rules) {}

  /// The scores of the tokens from `first_id` on, which last until the next call. They are finite or `banned`.
  std::span<const float> operator()(std::span<const float> logits, size_t first_id, const History& history) {
    logits_ = logits;
    first_id_ = first_id;
    scores_.clear();
    scores_.reserve(logits.size());
    const std::span<const TokenId> ids = history.ids;

    for (const SequenceBias& sequence : rules_.sequence_bias) add_bias(sequence, ids);
    penalize(history.prompt, 1 / rules_.encoder_repetition_penalty);
    penalize(ids, penalty_);
    ban_ngrams(ids, rules_.no_repeat_ngram_size, ids);
    ban_ngrams(history.prompt, rules_.encoder_no_repeat_ngram_size, ids);
    for (const SequenceBias& word : rules_.bad_words_ids) {
      if (word.ids.size() > 1 || !is_end(word.ids[0])) add_bias(word, ids);
    }
    if (ids.size() < rules_.min_length || history.new_tokens < rules_.min_new_tokens) set(end_tokens_, banned);
    if (ids.size() == 1) force(rules_.forced_bos_token_id);
    if (history.last) force(rules_.forced_eos_token_id);
    if (rules_.remove_invalid_values) {
      for (float& value : scores_) value = std::max(value, -largest);
    }
    favour_end(static_cast<double>(history.new_tokens) - rules_.decay_start);
    set(rules_.suppress_tokens, banned);
    const bool after_forced = ids.size() - history.new_tokens == 1 && !rules_.forced_bos_token_id.empty();
    if (history.new_tokens == (after_forced ? 1U : 0U)) set(rules_.begin_suppress_tokens, banned);
    return scores_.empty() ? logits : std::span<const float>(scores_);
  }

  [[nodiscard]] bool is_end(TokenId id) const { return std::ranges::count(end_tokens_, id) > 0; }

 private:
  static constexpr float largest = std::numeric_limits<float>::max();  // More would make the weights NaN.

  /// Wraps round for the ids before the slice.
  [[nodiscard]] size_t place_of(TokenId id) const { return static_cast<size_t>(id) - first_id_; }

  /// Null outside the slice. The logits are copied only once a score is to change.
  [[gnu::noinline]] float* score_of(TokenId id) {
    if (place_of(id) >= logits_.size()) return nullptr;
    if (scores_.empty()) scores_.assign(logits_.begin(), logits_.end());
    return &scores_[place_of(id)];
  }

  [[gnu::noinline]] void set(std::span<const TokenId> ids, float value) {
    for (const TokenId id : ids) {
      if (float* score = score_of(id)) *score = value;
    }
  }

  [[gnu::noinline]] void force(std::span<const TokenId> ids) {
    if (ids.empty()) return;
    scores_.assign(logits_.size(), banned);
    set(ids, 0);
  }

  /// Whether `ids` end with all but the last token of `sequence`.
  static bool leads_to(std::span<const TokenId> ids, std::span<const TokenId> sequence) {
    const size_t length = sequence.size() - 1;
    return length <= ids.size() && std::ranges::equal(ids.last(length), sequence.first(length));
  }

  [[gnu::noinline]] void add_bias(const SequenceBias& sequence, std::span<const TokenId> ids) {
    if (!leads_to(ids, sequence.ids)) return;
    if (float* score = score_of(sequence.ids.back())) *score = std::min(*score + sequence.bias, largest);
  }

  /// Once for each token, however often it appears.
  [[gnu::noinline]] void penalize(std::span<const TokenId> ids, float penalty) {
    if (penalty == 1) return;
    penalized_.assign(logits_.size(), 0);
    for (const TokenId id : ids) {
      float* score = score_of(id);
      if (score == nullptr || *score == banned || std::exchange(penalized_[place_of(id)], 1) != 0) continue;
      *score = std::clamp(*score < 0 ? *score * penalty : *score / penalty, -largest, largest);
    }
  }

  /// Bans the tokens that would repeat an n-gram of `text`.
  [[gnu::noinline]] void ban_ngrams(std::span<const TokenId> text, size_t size, std::span<const TokenId> ids) {
    for (size_t first = 0; size > 0 && first + size <= text.size(); ++first) {
      const std::span<const TokenId> ngram = text.subspan(first, size);
      if (leads_to(ids, ngram)) set(ngram.last(1), banned);
    }
  }

  void favour_end(double tokens_past_start) {
    if (rules_.decay_factor == 1 || tokens_past_start <= 0) return;
    const double growth = std::min<double>(std::pow(rules_.decay_factor, tokens_past_start) - 1, largest);
    for (auto id = end_tokens_.begin(); id != end_tokens_.end(); ++id) {
      float* score = score_of(*id);
      if (score == nullptr || *score == banned || std::find(end_tokens_.begin(), id, *id) != id) continue;
      *score = std::min(*score + std::abs(*score) * static_cast<float>(growth), largest);
    }
  }

  float penalty_;
  std::vector<TokenId> end_tokens_;
  const GenerationRules& rules_;
  std::span<const float> logits_;
  size_t first_id_ = 0;
  std::vector<float> scores_;
  std::vector<std::uint8_t> penalized_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
