// Biases, penalties and bans on a row of logits.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/generate/options.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What comes before the token that is being chosen.
struct History {
  std::span<const TokenId> ids{};     ///< All that the decoder has seen.
  std::span<const TokenId> prompt{};  ///< The encoder's input, or else the start of `ids`.
  size_t new_tokens = 0;              ///< How many of `ids` were generated.
  bool last = false;                  ///< This token is the last that may be generated.
};

/// How one completion's tokens are chosen.
struct Sampling : SamplingDefaults {
  std::optional<float> min_p{};  ///< Else that of the rules.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::span<const LogitBias> logit_bias{};
  const LogitsHook* hook = nullptr;
  Matcher* matcher = nullptr;
  std::optional<TokenId> first_token{};

  [[nodiscard]] bool is_end(TokenId id) const { return std::ranges::count(end_tokens, id) > 0; }
};

/// transformers' logits processors, in its order, and then the hook and the constraint. What the former do to a token
/// depends on no other token's logit, so a rank can process its own slice of the vocabulary.
class LogitsProcessor {
 public:
  static constexpr float banned = -std::numeric_limits<float>::infinity();

  /// `rules` must outlive the processor.
  explicit LogitsProcessor(const GenerationRules& rules) : rules_(rules) {}

  /// The scores of the tokens from `first_id` on, which last until the next call. They are finite or `banned`. There
  /// are none if a constraint allows no token.
  std::span<const float> operator()(const Sampling& how, std::span<const float> logits, size_t first_id,
                                    const History& history) {
    apply_rules(how, logits, first_id, history);
    if (how.hook != nullptr) call_hook(*how.hook, history.ids);
    if (how.matcher != nullptr && !constrain(how)) {
      scores_.clear();  // The rules have banned all that the constraint allows, and it prevails.
      if (!constrain(how)) return {};
    }
    return scores_.empty() ? logits : std::span<const float>(scores_);
  }

  /// The same without the hook and the constraint, which must see only tokens that are certain.
  std::span<const float> apply_rules(const Sampling& how, std::span<const float> logits, size_t first_id,
                                     const History& history) {
    logits_ = logits;
    first_id_ = first_id;
    scores_.clear();
    scores_.reserve(logits.size());
    const std::span<const TokenId> ids = history.ids;

    for (const auto& [id, bias] : how.logit_bias) add(id, bias);
    for (const SequenceBias& sequence : rules_.sequence_bias) add_bias(sequence, ids);
    penalize(history.prompt, 1 / rules_.encoder_repetition_penalty);
    penalize(ids, how.repetition_penalty);
    discourage(ids.last(history.new_tokens), how.presence_penalty, how.frequency_penalty);
    ban_ngrams(ids, rules_.no_repeat_ngram_size, ids);
    ban_ngrams(history.prompt, rules_.encoder_no_repeat_ngram_size, ids);
    for (const SequenceBias& word : rules_.bad_words_ids) {
      if (word.ids.size() > 1 || !how.is_end(word.ids[0])) add_bias(word, ids);
    }
    if (ids.size() < rules_.min_length || history.new_tokens < rules_.min_new_tokens) set(how.end_tokens, banned);
    const bool from_start = ids.size() - history.new_tokens == 1;
    const std::span<const TokenId> first = how.first_token ? std::span<const TokenId>(&*how.first_token, 1)
                                           : from_start    ? std::span<const TokenId>(rules_.forced_bos_token_id)
                                                           : std::span<const TokenId>();
    if (history.new_tokens == 0) force(first);
    if (history.last) force(rules_.forced_eos_token_id);
    if (rules_.remove_invalid_values) {
      for (float& value : scores_) value = std::max(value, -largest);
    }
    favour_end(how.end_tokens, static_cast<double>(history.new_tokens) - rules_.decay_start);
    set(rules_.suppress_tokens, banned);
    if (history.new_tokens == (first.empty() ? 0U : 1U)) set(rules_.begin_suppress_tokens, banned);
    return scores_.empty() ? logits : std::span<const float>(scores_);
  }

 private:
  static constexpr float largest = std::numeric_limits<float>::max();  // More would make the weights NaN.

  /// Wraps round for the ids before the slice.
  [[nodiscard]] size_t place_of(TokenId id) const { return static_cast<size_t>(id) - first_id_; }

  /// The logits are copied only once a score is to change.
  [[gnu::noinline]] std::span<float> scores() {
    if (scores_.empty()) scores_.assign(logits_.begin(), logits_.end());
    return scores_;
  }

  /// Null outside the slice.
  float* score_of(TokenId id) { return place_of(id) < logits_.size() ? &scores()[place_of(id)] : nullptr; }

  [[gnu::noinline]] void add(TokenId id, float bias) {
    if (float* score = score_of(id)) *score = std::min(*score + bias, largest);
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

  void add_bias(const SequenceBias& sequence, std::span<const TokenId> ids) {
    if (leads_to(ids, sequence.ids)) add(sequence.ids.back(), sequence.bias);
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

  /// Takes `frequency` from a token for each time that it appears, and `presence` once.
  [[gnu::noinline]] void discourage(std::span<const TokenId> ids, float presence, float frequency) {
    if (presence == 0 && frequency == 0) return;
    penalized_.assign(logits_.size(), 0);
    for (const TokenId id : ids) {
      if (place_of(id) >= logits_.size()) continue;
      add(id, std::exchange(penalized_[place_of(id)], 1) == 0 ? -frequency - presence : -frequency);
    }
  }

  /// Bans the tokens that would repeat an n-gram of `text`.
  [[gnu::noinline]] void ban_ngrams(std::span<const TokenId> text, size_t size, std::span<const TokenId> ids) {
    for (size_t first = 0; size > 0 && first + size <= text.size(); ++first) {
      const std::span<const TokenId> ngram = text.subspan(first, size);
      if (leads_to(ids, ngram)) set(ngram.last(1), banned);
    }
  }

  void favour_end(std::span<const TokenId> end_tokens, double tokens_past_start) {
    if (rules_.decay_factor == 1 || tokens_past_start <= 0) return;
    const double growth = std::min<double>(std::pow(rules_.decay_factor, tokens_past_start) - 1, largest);
    for (auto id = end_tokens.begin(); id != end_tokens.end(); ++id) {
      float* score = score_of(*id);
      if (score == nullptr || *score == banned || std::find(end_tokens.begin(), id, *id) != id) continue;
      *score = std::min(*score + std::abs(*score) * static_cast<float>(growth), largest);
    }
  }

  [[gnu::cold]] void call_hook(const LogitsHook& hook, std::span<const TokenId> ids) {
    hook(ids, scores());
    for (float& score : scores_) {
      if (std::isnan(score)) fail<InvalidArgument>("the hook on the logits left one that is not a number");
      score = std::min(score, largest);
    }
  }

  /// Bans what the constraint does not allow, and returns whether any token is left. It needs all the logits.
  [[gnu::noinline]] bool constrain(const Sampling& how) {
    const std::span<const std::uint64_t> allowed = how.matcher->allowed();
    const std::span<const float> before = scores_.empty() ? logits_ : scores_;
    masked_.assign(before.size(), banned);
    bool any = false;
    const auto keep = [&](size_t id) {
      if (id < before.size()) any = (masked_[id] = before[id]) != banned || any;
    };
    for (size_t word = 0; word < allowed.size(); ++word) {
      for (std::uint64_t bits = allowed[word]; bits != 0; bits &= bits - 1) keep(word * 64 + std::countr_zero(bits));
    }
    if (how.matcher->may_end()) {
      for (const TokenId id : how.end_tokens) keep(place_of(id));
    }
    scores_.swap(masked_);
    return any;
  }

  const GenerationRules& rules_;
  std::span<const float> logits_;
  size_t first_id_ = 0;
  std::vector<float> scores_, masked_;
  std::vector<std::uint8_t> penalized_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
