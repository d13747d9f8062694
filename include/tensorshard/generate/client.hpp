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

/// What rules out a search with so many beams, or nothing.
[[gnu::cold]] inline std::string_view obstacle_to_beams(const GenerateOptions& options, size_t beams,
                                                        float temperature) {
  if (beams == 1) return {};
  if (temperature > 0) return "sampling at a temperature above 0";
  if (options.constraint) return "a constraint, such as a schema";
  return options.n > beams ? "more completions than beams" : "";
}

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
  require(options.length_penalty.value_or(1), -most_length_penalty, most_length_penalty, "the length penalty",
          concat("from ", -most_length_penalty, " to ", most_length_penalty));
  const size_t beams = options.beams.value_or(1);
  if (beams == 0 || beams > most_beams) fail<InvalidArgument>("beams must be from 1 to ", most_beams, ", not ", beams);
  if (const auto obstacle = obstacle_to_beams(options, beams, options.temperature.value_or(0)); !obstacle.empty())
    fail<InvalidArgument>("a search with ", beams, " beams cannot go with ", obstacle);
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
    const auto require_token = [&](TokenId id, std::string_view holder) {
      if (static_cast<size_t>(id) >= info.vocabulary)
        fail<InvalidArgument>(holder, " has token id ", id, ", outside the model's vocabulary of ", info.vocabulary);
    };
    for (const auto& [id, bias] : options.logit_bias) require_token(id, "the logit bias");
    require_token(options.first_token.value_or(0), "the first token");
    require_token(options.decoder_start.value_or(0), "the decoder's start");
    if (options.prompt_logprobs && info.has_encoder)
      fail<InvalidArgument>("a prompt has no logprobs in ", info.family, ", whose encoder reads it");
    stops = options.stop.empty() ? info.rules.stop_strings : options.stop;
    if (!detokenizers && !options.stop.empty())
      fail<InvalidArgument>("stop strings need a tokenizer: pass one, or use a Pipeline");
    choose_beams(info);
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
  size_t beams = 1;

 private:
  /// Beams that were asked for prevail over the model's sampling. The model's own give way to all else.
  [[gnu::cold]] void choose_beams(const ModelInfo& info) {
    beams = options.beams.value_or(info.rules.num_beams);
    const auto obstacle = obstacle_to_beams(options, beams, options.temperature.value_or(info.sampling.temperature));
    if (options.beams || obstacle.empty()) return;
    report(options.on_warning, concat("the model's ", beams, " beams are not used: they cannot go with ", obstacle));
    beams = 1;
  }

  [[gnu::cold]] void warn_of_idle_options(const ModelInfo& info) const {
    const auto ignored = [&](bool given, std::string_view name) {
      if (!given || (beams == 1 && options.temperature.value_or(info.sampling.temperature) > 0)) return;
      options.on_warning(concat(beams > 1 ? "beam search" : "greedy decoding", " ignores ", name, ": to sample, give ",
                                options.beams > 1U ? "1 beam and " : "", "a temperature above 0"));
    };
    ignored(options.top_k.has_value(), "top-k");
    ignored(options.top_p.has_value(), "top-p");
    ignored(options.min_p.has_value(), "min-p");
    ignored(options.seed.has_value(), "the seed");
    if (beams == 1 && options.length_penalty) options.on_warning("the length penalty is ignored without beams");
    if (beams == 1 && options.early_stopping) options.on_warning("early stopping is ignored without beams");
    if (!detokenizers && !stops.empty())
      options.on_warning("the model's stop_strings are ignored, since they need a tokenizer");
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
