// Continuing a ragged batch of prompts, on token ids.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/progress.hpp"
#include "tensorshard/generate/scheduler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct Completion {
  std::vector<TokenId> ids;  ///< The new ones, with the end token if it was reached.
  std::string text;          ///< With a tokenizer.
  FinishReason finish_reason = FinishReason::length;
  std::string error{};  ///< With `FinishReason::error`: which prompt of the batch failed, and why.
};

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
};

struct Token {
  size_t prompt = 0;  ///< Its index in the batch.
  TokenId id = 0;
  std::string_view text{};  ///< With a tokenizer: the whole characters that are now certain, which may be none.
};

/// A structured binding of a `Completion` has three names, whatever members it gains.
template <size_t Index, class Whole>
  requires std::same_as<std::remove_cvref_t<Whole>, Completion>
constexpr auto&& get(Whole&& completion) {
  if constexpr (Index == 0) {
    return std::forward<Whole>(completion).ids;
  } else if constexpr (Index == 1) {
    return std::forward<Whole>(completion).text;
  } else {
    return std::forward<Whole>(completion).finish_reason;
  }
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

namespace detail {

/// Sees each token, and why its completion would end with it if it would. Returns why it does end, if it does.
using TokenJudge = FunctionRef<std::optional<FinishReason>(size_t prompt, TokenId, std::optional<FinishReason>)>;

/// How many tokens may follow a prompt.
struct LengthLimit {
  LengthLimit(const ModelInfo& info, const GenerateOptions& options) : max_new_tokens(options.max_new_tokens) {
    if (!options.length_from_model) return;
    max_new_tokens = info.rules.max_new_tokens.value_or(max_new_tokens);
    if (!info.rules.max_new_tokens) max_length = info.rules.max_length;
  }

  /// `given` is how many tokens the decoder starts with.
  [[nodiscard]] size_t after(size_t given) const {
    return max_length ? *max_length - std::min(*max_length, given) : max_new_tokens;
  }

  size_t max_new_tokens;
  std::optional<size_t> max_length;
};

/// One call of `generate`, in which the options of rank 0 hold for all.
class Generation {
 public:
  [[gnu::cold]] Generation(Engine& engine, const GenerateOptions& options)
      : scheduler_(engine),
        info_(engine.info()),
        backend_(backend_of(engine)),
        options_(options),
        length_(info_, options),
        sampler_(agree(), info_.rules) {}

  [[nodiscard]] std::span<const std::string> stops() const { return stops_; }

  [[gnu::cold]] void do_without_tokenizer() {
    if (own_stops_) fail<InvalidArgument>("stop strings need a tokenizer: pass one, or use a Pipeline");
    if (!stops_.empty()) warn("the model's stop_strings are ignored, since they need a tokenizer");
  }

  /// `errors` is empty, or has for each prompt the reason why it has no ids, if there is one. `complete` sees each
  /// completion first, on every rank.
  std::vector<Completion> run(std::span<const std::vector<TokenId>> prompts, std::span<const std::string> errors,
                              TokenJudge judge, FunctionRef<void(size_t prompt, Completion&)> complete) {
    completions_ = std::vector<Completion>(prompts.size());
    submit(prompts, errors);
    bool cancelled = false;
    while (!scheduler_.idle()) {
      scheduler_.step([&](size_t prompt, Decision proposed) -> Decision {
        if (cancelled || options_.cancel.stop_requested()) return {std::nullopt, FinishReason::cancelled};
        std::optional<FinishReason> finish = judge(prompt, proposed.id.value_or(0), proposed.finish);
        if (!finish && options_.cancel.stop_requested()) finish = FinishReason::cancelled;
        cancelled = finish == FinishReason::cancelled;
        return {proposed.id, finish};
      });
      if (collect(complete)) scheduler_.cancel_all();
    }
    collect(complete);
    return std::move(completions_);
  }

 private:
  [[gnu::cold]] SamplingDefaults agree() {
    const SamplingDefaults& defaults = info_.sampling;
    std::vector<TokenId> end_tokens = options_.end_tokens ? *options_.end_tokens : defaults.end_tokens;
    const std::vector<std::string>& stops = options_.stop.empty() ? info_.rules.stop_strings : options_.stop;
    struct {
      LengthLimit length;
      size_t top_k, end_tokens, stops;
      float temperature, top_p, repetition_penalty;
      bool own_stops;
    } agreed{length_,
             options_.top_k.value_or(defaults.top_k),
             end_tokens.size(),
             stops.size(),
             options_.temperature.value_or(defaults.temperature),
             options_.top_p.value_or(defaults.top_p),
             options_.repetition_penalty.value_or(defaults.repetition_penalty),
             !options_.stop.empty()};
    backend_.broadcast(std::span(&agreed, 1));
    end_tokens.resize(agreed.end_tokens);
    if (!end_tokens.empty()) backend_.broadcast(std::span(end_tokens));
    stops_ = std::vector<std::string>(agreed.stops);
    for (size_t index = 0; index < stops_.size(); ++index) {
      std::string& stop = stops_[index];
      if (info_.rank == 0) stop = stops[index];
      size_t size = stop.size();
      backend_.broadcast(std::span(&size, 1));
      stop.resize(size);
      if (size > 0) backend_.broadcast(std::span(stop));
    }
    length_ = agreed.length;
    own_stops_ = agreed.own_stops;

    const auto ignored = [&](bool given, std::string_view name) {
      if (given && agreed.temperature == 0)
        warn(concat("greedy decoding ignores ", name, ": to sample, give a temperature above 0"));
    };
    ignored(options_.top_k.has_value(), "top-k");
    ignored(options_.top_p.has_value(), "top-p");
    ignored(options_.seed.has_value(), "the seed");
    return {agreed.temperature, agreed.top_k, agreed.top_p, agreed.repetition_penalty, std::move(end_tokens)};
  }

  /// Runs the user's code on rank 0. If that throws, the other ranks must not wait.
  [[gnu::noinline]] void tell_user(FunctionRef<void()> callback) {
    try {
      if (info_.rank == 0) callback();
    } catch (...) {
      backend_.abandon(current_cause());
      throw;
    }
  }

  [[gnu::cold]] void warn(std::string_view message) {
    if (options_.on_warning) tell_user([&] { options_.on_warning(message); });
  }

  [[gnu::noinline]] void report(size_t prompt) {
    if (options_.on_completion) tell_user([&] { options_.on_completion(prompt, completions_[prompt]); });
  }

  [[gnu::cold]] void name_failure(size_t prompt, std::string_view cause) {
    completions_[prompt].finish_reason = FinishReason::error;
    completions_[prompt].error = concat("prompt ", prompt + 1, ": ", cause);
  }

  [[gnu::cold]] void submit(std::span<const std::vector<TokenId>> prompts, std::span<const std::string> errors) {
    const auto now = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
    for (size_t index = 0; index < prompts.size(); ++index) {
      try {
        const size_t given = info_.has_encoder ? 1 : prompts[index].size(), most = length_.after(given);
        if (most == 0 && length_.max_length) {
          fail<InvalidArgument>("the model's max_length of ", *length_.max_length, " leaves no room after ", given,
                                " tokens: give a number of new tokens");
        }
        scheduler_.submit({index, prompts[index], &sampler_, most, info_.rules.max_time,
                           options_.seed.value_or(random_bits(now, index))});
      } catch (const InvalidArgument& error) {
        if (prompts.size() == 1) throw;
        name_failure(index, errors.empty() || errors[index].empty() ? error.what() : errors[index].c_str());
        report(index);
      }
    }
  }

  /// Returns whether one of the jobs that have finished was cancelled.
  [[gnu::cold]] bool collect(FunctionRef<void(size_t prompt, Completion&)> complete) {
    bool cancelled = false;
    for (const JobState& job : scheduler_.take_finished()) {
      Completion& completion = completions_[job.tag];
      const std::span<const TokenId> ids = std::span(job.ids).last(job.new_tokens);
      completion.ids = std::vector(ids.begin(), ids.end());
      completion.finish_reason = job.finish_reason;
      if (job.finish_reason == FinishReason::error) {
        if (completions_.size() == 1) fail<OutOfMemory>(job.error);
        name_failure(job.tag, job.error);
      }
      complete(job.tag, completion);
      report(job.tag);
      cancelled = cancelled || job.finish_reason == FinishReason::cancelled;
    }
    return cancelled;
  }

  BatchScheduler scheduler_;
  const ModelInfo& info_;
  Backend& backend_;
  const GenerateOptions& options_;
  LengthLimit length_;  // These three are what `agree` leaves.
  std::vector<std::string> stops_;
  bool own_stops_ = false;
  Sampler sampler_;
  std::vector<Completion> completions_;
};

}  // namespace detail

/// A prompt continues in the same way alone and in any batch. One that cannot run throws if it is alone, and in a
/// batch ends with `FinishReason::error`. The callbacks are called on rank 0 only.
inline std::vector<Completion> generate(Engine& engine, std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  detail::Generation generation(engine, options);
  generation.do_without_tokenizer();
  return generation.run(
      prompts, {},
      [&](size_t prompt, TokenId id, std::optional<FinishReason> finish) {
        return on_token({prompt, id}) ? finish : FinishReason::cancelled;
      },
      [](size_t, Completion&) {});
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

template <>
struct std::tuple_size<tensorshard::Completion> : std::integral_constant<std::size_t, 3> {};

template <std::size_t Index>
struct std::tuple_element<Index, tensorshard::Completion> {
  using type = std::remove_reference_t<decltype(tensorshard::get<Index>(std::declval<tensorshard::Completion>()))>;
};
