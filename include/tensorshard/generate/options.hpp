// What generation takes, and what it gives.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/generate/constraint.hpp"
#include "tensorshard/runtime/generation_rules.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

enum class FinishReason : std::uint8_t { length, end_token, stop_string, cancelled, error };

struct Logprob {
  TokenId id = 0;
  float logprob = 0;

  friend bool operator==(const Logprob&, const Logprob&) = default;
};

/// The model's own log-probabilities at one position, before any penalty, temperature or constraint.
struct TokenLogprobs {
  TokenId id = 0;
  float logprob = 0;
  std::vector<Logprob> top{};  ///< The likeliest tokens, in order.

  friend bool operator==(const TokenLogprobs&, const TokenLogprobs&) = default;
};

struct Completion {
  std::vector<TokenId> ids;  ///< The new ones, with the end token if it was reached.
  std::string text;          ///< With a tokenizer.
  FinishReason finish_reason = FinishReason::length;
  std::string error{};       ///< With `FinishReason::error`: the cause, and in a batch which prompt failed.
  size_t choice = 0;         ///< Which of its prompt's `n` completions this is.
  size_t cached_tokens = 0;  ///< How many tokens of the prompt did not have to be computed.
  std::vector<TokenLogprobs> logprobs{};         ///< If asked for: one for each of `ids`,
  std::vector<TokenLogprobs> prompt_logprobs{};  ///< and one for each token of the prompt but the first.
  std::string stop_string{};                     ///< The one that ended it.
  std::exception_ptr exception{};                ///< With `FinishReason::error`, if something was thrown.
  size_t drafted_tokens = 0;                     ///< Guesses that were verified. They depend on timing,
  size_t accepted_tokens = 0;                    ///< as do those of them that were right.
  std::optional<float> score{};                  ///< From a beam search: what it ranks by, with the length penalty.
};

struct LogitBias {
  TokenId id = 0;
  float bias = 0;
};

/// May change the logits that follow `ids`, which are the prompt and the new tokens. It must not use the engine.
using LogitsHook = std::function<void(std::span<const TokenId> ids, std::span<float> logits)>;

/// What is left unset comes from the model's generation_config.json.
struct GenerateOptions {
  size_t max_new_tokens = 128;
  std::optional<float> temperature{};  ///< 0 is greedy.
  std::optional<size_t> top_k{};       ///< 0 keeps all.
  std::optional<float> top_p{};
  std::optional<float> repetition_penalty{};
  std::optional<std::uint64_t> seed{};  ///< A new one for each prompt and call, if unset.
  std::optional<std::vector<TokenId>> end_tokens{};
  std::vector<std::string> stop{};  ///< Text that ends a completion, and is left out of it. It needs a tokenizer.
  std::stop_token cancel{};         ///< Looked at after every step.
  bool length_from_model = false;   ///< The model's max_new_tokens or max_length, if it has one, replaces the above.
  std::function<void(size_t prompt, const Completion&)> on_completion{};  ///< Called as soon as a prompt has ended.
  WarningCallback on_warning{};                                           ///< Hears of settings that have no effect.
  size_t n = 1;                                                           ///< Completions for each prompt.
  std::optional<float> min_p{};
  float presence_penalty = 0;   ///< Taken from the logit of a token that has been generated: once,
  float frequency_penalty = 0;  ///< and for each time.
  std::vector<LogitBias> logit_bias{};
  std::optional<size_t> logprobs{};         ///< Asks for those of the new tokens, each with so many of the likeliest.
  std::optional<size_t> prompt_logprobs{};  ///< The same for the prompt.
  Constraint constraint{};
  LogitsHook on_logits{};
  std::optional<size_t> max_length{};  ///< A further limit, on the prompt and the new tokens together.
  std::string adapter{};  ///< The name of one of `Options::adapters`. A sequence that is continued keeps its own.
  std::optional<size_t> beams{};          ///< Above 1, a beam search gives its `n` best results.
  std::optional<float> length_penalty{};  ///< A result's log-probability is divided by its length to this power.
  std::optional<EarlyStopping> early_stopping{};
  std::optional<TokenId> first_token{};    ///< Forced, in place of the model's forced_bos_token_id.
  std::optional<TokenId> decoder_start{};  ///< In place of the model's, if it has an encoder.
};

struct Token {
  size_t prompt = 0;  ///< Its index in the batch.
  TokenId id = 0;
  std::string_view text{};  ///< With a tokenizer: the whole characters that are now certain, which may be none.
  size_t choice = 0;
  const TokenLogprobs* logprobs = nullptr;  ///< If asked for. These two last until the callback returns.
  std::span<const TokenLogprobs> prompt_logprobs{};
};

/// A structured binding of a `Completion` or a `Token` has three names, whatever members they gain.
template <size_t Index, class Whole>
  requires std::same_as<std::remove_cvref_t<Whole>, Completion> || std::same_as<std::remove_cvref_t<Whole>, Token>
constexpr auto&& get(Whole&& whole) {
  constexpr auto member = [] {
    if constexpr (std::same_as<std::remove_cvref_t<Whole>, Completion>) {
      return std::get<Index>(std::tuple(&Completion::ids, &Completion::text, &Completion::finish_reason));
    } else {
      return std::get<Index>(std::tuple(&Token::prompt, &Token::id, &Token::text));
    }
  }();
  return std::forward<Whole>(whole).*member;
}

/// Takes any callable on a `Token`. One that returns bool cancels the batch by returning false. An empty one
/// is never called.
class TokenCallback {
 public:
  TokenCallback() = default;

  template <std::invocable<const Token&> Callable>
    requires(!std::same_as<Callable, TokenCallback>)
  TokenCallback(Callable callable) {
    if constexpr (std::same_as<std::invoke_result_t<Callable&, const Token&>, bool>) {
      call_ = std::move(callable);
    } else if (std::function<void(const Token&)> listener = std::move(callable)) {
      call_ = [listener = std::move(listener)](const Token& token) {
        listener(token);
        return true;
      };
    }
  }

  bool operator()(const Token& token) const { return !call_ || call_(token); }

 private:
  std::function<bool(const Token&)> call_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

template <>
struct std::tuple_size<tensorshard::Completion> : std::integral_constant<std::size_t, 3> {};

template <std::size_t Index>
struct std::tuple_element<Index, tensorshard::Completion> {
  using type = std::remove_reference_t<decltype(tensorshard::get<Index>(std::declval<tensorshard::Completion>()))>;
};

template <>
struct std::tuple_size<tensorshard::Token> : std::integral_constant<std::size_t, 3> {};

template <std::size_t Index>
struct std::tuple_element<Index, tensorshard::Token> {
  using type = std::remove_reference_t<decltype(tensorshard::get<Index>(std::declval<tensorshard::Token>()))>;
};
