// What rank 0 alone knows of a request: its options, its callbacks, and the completions so far.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/generate/options.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Refuses what is wrong for any model.
[[gnu::cold]] inline void check_options(const GenerateOptions& options) {
  constexpr float largest = std::numeric_limits<float>::max();
  const auto require = [](float value, float least, float most, std::string_view name, std::string_view range) {
    if (std::isnan(value) || value < least || value > most)
      fail<InvalidArgument>(name, " must be ", range, ", not ", value);
  };
  require(options.temperature.value_or(0), 0, largest, "the temperature", "0 or more");
  require(options.top_p.value_or(1), 0, 1, "top-p", "from 0 to 1");
  require(options.min_p.value_or(0), 0, 1, "min-p", "from 0 to 1");
  require(options.repetition_penalty.value_or(1), std::numeric_limits<float>::denorm_min(), largest,
          "the repetition penalty", "positive");
  require(options.presence_penalty, -largest / 2, largest / 2, "the presence penalty", "finite");
  require(options.frequency_penalty, -largest / 2, largest / 2, "the frequency penalty", "finite");
  for (const auto& [id, bias] : options.logit_bias)
    require(bias, -std::numeric_limits<float>::infinity(), largest, "a logit bias", "finite or minus infinity");
  constexpr size_t most_choices = 1 << 16;
  if (options.n == 0 || options.n > most_choices)
    fail<InvalidArgument>("n must be from 1 to ", most_choices, ", not ", options.n);
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail<InvalidArgument>("a stop string cannot be empty");
  }
}

/// How long a completion may be.
struct LengthLimit {
  LengthLimit(const ModelInfo& info, const GenerateOptions& options)
      : max_new_tokens(options.max_new_tokens), max_length(options.max_length.value_or(unlimited)) {
    const GenerationRules& rules = info.rules;
    if (!options.length_from_model) return;
    max_new_tokens = rules.max_new_tokens.value_or(rules.max_length ? unlimited : max_new_tokens);
    if (!rules.max_new_tokens) max_length = std::min(max_length, rules.max_length.value_or(unlimited));
  }

  /// `given` is how many tokens the decoder starts with.
  [[nodiscard]] size_t after(size_t given) const {
    return std::min(max_new_tokens, max_length - std::min(max_length, given));
  }

  static constexpr size_t unlimited = ~size_t{0};
  size_t max_new_tokens, max_length;
};

/// Turns the tokens of one completion into text.
class Detokenizer {
 public:
  Detokenizer() = default;
  Detokenizer(const Detokenizer&) = delete;
  Detokenizer& operator=(const Detokenizer&) = delete;
  virtual ~Detokenizer() = default;

  /// Returns the text that is newly certain.
  virtual std::string_view push(TokenId id, bool last) = 0;
  /// The stop string that has appeared; empty until one has.
  [[nodiscard]] virtual std::string_view stop_string() const = 0;
  /// All of the text.
  virtual const std::string& finish() = 0;
};

/// Makes one that continues the text of `context`. It is empty where there is no tokenizer.
using Detokenizers =
    std::function<std::unique_ptr<Detokenizer>(std::span<const TokenId> context, std::span<const std::string> stops)>;

/// One call of `generate` or `submit`. What it refers to must outlive it.
struct Client {
  /// Throws `InvalidArgument` if the options do not suit the model.
  [[gnu::cold]] void start(const ModelInfo& info, size_t prompts) {
    check_options(options);
    adapter = find_adapter(info, options.adapter);
    for (const auto& [id, bias] : options.logit_bias) {
      if (static_cast<size_t>(id) < info.vocabulary) continue;
      fail<InvalidArgument>("the logit bias has token id ", id, ", outside the model's vocabulary of ",
                            info.vocabulary);
    }
    if (options.prompt_logprobs && info.has_encoder)
      fail<InvalidArgument>("a prompt has no logprobs in ", info.family, ", whose encoder reads it");
    stops = options.stop.empty() ? info.rules.stop_strings : options.stop;
    if (!detokenizers && !options.stop.empty())
      fail<InvalidArgument>("stop strings need a tokenizer: pass one, or use a Pipeline");
    if (options.on_warning) warn_of_idle_options(info);
    completions = std::vector<Completion>(prompts * options.n);
  }

  [[nodiscard]] bool cancelled() const { return withdrawn || options.cancel.stop_requested(); }

  /// Runs code of the user's. If it throws, this call ends, and no other.
  [[gnu::noinline]] void guard(FunctionRef<void()> work) noexcept {
    try {
      work();
    } catch (...) {
      fail_with_current();
    }
  }

  [[gnu::cold]] void fail_with_current() noexcept {
    withdrawn = true;
    if (failure) return;
    failure = std::current_exception();
    cause = current_cause();
  }

  /// Ends a completion that has all its other members. With an `error`, it has failed.
  [[gnu::cold]] void deliver(size_t prompt, size_t choice, FinishReason reason, std::string_view error = {}) {
    Completion& completion = completions[prompt * options.n + choice];
    if (failure) error = cause;
    completion.exception = failure;
    completion.choice = choice;
    completion.finish_reason = error.empty() ? reason : FinishReason::error;
    completion.error = error.empty() || !is_batch() ? concat(error) : concat("prompt ", prompt + 1, ": ", error);
    if (options.on_completion && !(failure && throws)) guard([&] { options.on_completion(prompt, completion); });
  }

  [[nodiscard]] bool is_batch() const { return completions.size() > options.n; }

  const GenerateOptions& options;
  const TokenCallback& on_token;
  const Detokenizers& detokenizers;
  bool throws = false;  ///< Whether the caller will get `failure`, and so needs no callback after it.
  std::span<const std::string> stops{};
  std::vector<Completion> completions{};  ///< [prompts, n]
  bool withdrawn = false;
  std::exception_ptr failure{};
  std::string cause{};
  AdapterId adapter = default_adapter;

 private:
  [[gnu::cold]] void warn_of_idle_options(const ModelInfo& info) const {
    const auto ignored = [&](bool given, std::string_view name) {
      if (given && options.temperature.value_or(info.sampling.temperature) == 0)
        options.on_warning(concat("greedy decoding ignores ", name, ": to sample, give a temperature above 0"));
    };
    ignored(options.top_k.has_value(), "top-k");
    ignored(options.top_p.has_value(), "top-p");
    ignored(options.min_p.has_value(), "min-p");
    ignored(options.seed.has_value(), "the seed");
    if (!detokenizers && !stops.empty())
      options.on_warning("the model's stop_strings are ignored, since they need a tokenizer");
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
