// What generation_config.json says beyond the settings that `GenerateOptions` has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// When a beam search stops, once as many results have ended as it has beams.
enum class EarlyStopping : std::uint8_t {
  when_full,  ///< At once. This is transformers' `true`.
  heuristic,  ///< When the best beam, at its present length, scores no better than they do: `false`.
  never,      ///< When it could not score better at any length: "never".
};

namespace detail {

inline constexpr size_t most_beams = 64;  // Their logits fit in any step.
inline constexpr float most_length_penalty = 8;

/// `bias` is added to the logit of the last of `ids`, when the others have just been seen.
struct SequenceBias {
  std::vector<TokenId> ids;
  float bias = 0;
};

/// The members have the names and meanings of transformers' keys. Their defaults do nothing.
struct GenerationRules {
  std::optional<size_t> max_new_tokens{}, max_length{};
  size_t min_new_tokens = 0, min_length = 0;
  std::optional<float> max_time{};
  std::vector<std::string> stop_strings{};

  std::vector<SequenceBias> sequence_bias{}, bad_words_ids{};
  float encoder_repetition_penalty = 1;
  size_t no_repeat_ngram_size = 0, encoder_no_repeat_ngram_size = 0;
  std::vector<TokenId> forced_bos_token_id{}, forced_eos_token_id{}, suppress_tokens{}, begin_suppress_tokens{};
  bool remove_invalid_values = false;
  double decay_start = 0, decay_factor = 1;  ///< The pair exponential_decay_length_penalty.

  std::optional<float> top_h{};
  float min_p = 0, typical_p = 1, epsilon_cutoff = 0, eta_cutoff = 0;

  size_t num_beams = 1;
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::heuristic;
  bool renormalize_logits = false;
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
