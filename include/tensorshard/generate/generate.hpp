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
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/generate/sampler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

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
};

enum class FinishReason : std::uint8_t { length, end_token, stop_string, cancelled };

struct Token {
  size_t prompt = 0;  ///< Its index in the batch.
  TokenId id = 0;
  std::string_view text{};  ///< With a tokenizer: the whole characters that are now certain, which may be none.
};

struct Completion {
  std::vector<TokenId> ids;  ///< The new ones, with the end token if it was reached.
  std::string text;          ///< With a tokenizer.
  FinishReason finish_reason = FinishReason::length;
};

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

/// Rank 0 alone samples and judges, and the other ranks follow it. Where few tokens can be drawn, each rank sends it
/// only its best, rather than all its logits.
class Generation {
 public:
  Generation(Engine& engine, std::span<const std::vector<TokenId>> prompts, const GenerateOptions& options)
      : engine_(engine),
        options_(options),
        settings_(agreed_settings(engine, options)),
        sampler_(settings_),
        completions_(prompts.size()) {
    const ModelInfo& info = engine.info();
    const auto now = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
    for (size_t index = 0; index < prompts.size(); ++index) {
      std::span<const TokenId> prompt = prompts[index];
      if (prompt.empty()) fail<InvalidArgument>("prompt ", index + 1, " has no tokens");
      if (options.max_new_tokens == 0) continue;
      Sequence sequence = engine.new_sequence(info.has_encoder ? prompt : std::span<const TokenId>());
      if (info.has_encoder) prompt = {&info.decoder_start, 1};
      live_.push_back({index, std::move(sequence), prompt, options.seed.value_or(random_bits(now, index))});
      completions_[index].ids.reserve(std::min<size_t>(options.max_new_tokens, 4096));
    }
  }

  std::vector<Completion> run(TokenJudge judge) && {
    Backend& backend = backend_of(engine_);
    std::vector<Request> requests;
    std::vector<Decision> decisions;
    while (!live_.empty()) {
      requests.clear();
      for (Live& live : live_) requests.push_back({&live.sequence, live.next});
      const size_t width =
          backend.has_peers() ? sampler_.list_width(engine_.info().vocabulary, engine_.info().ranks) : 0;
      std::span<const Result> results;
      MatrixView<const Candidate> lists;
      if (width == 0) {
        results = engine_.step(requests);
      } else {
        lists = backend.step_and_nominate(requests, width, [&](size_t row, auto slice, size_t first_id, auto list) {
          sampler_.nominate(slice, first_id, live_[row].sequence.ids(), list);
        });
      }
      const auto choose = [&](size_t row) {
        const Live& live = live_[row];
        return width == 0 ? sampler_.pick(results[row].logits[0], live.sequence.ids(), live.seed)
                          : sampler_.elect(lists[row], live.sequence.ids(), live.seed);
      };

      decisions.resize(live_.size());
      try {
        if (engine_.info().rank == 0) decide(choose, judge, decisions);
      } catch (...) {
        backend.abandon(current_cause());
        throw;
      }
      backend.broadcast(std::span(decisions));
      apply(decisions);
    }
    return std::move(completions_);
  }

 private:
  struct Live {
    size_t prompt;
    Sequence sequence;
    std::span<const TokenId> next;  // Empty once it has finished.
    std::uint64_t seed;
  };

  struct Decision {
    std::optional<TokenId> id;
    std::optional<FinishReason> finish;
  };

  /// The other ranks nominate tokens, so they must do it by the rules of rank 0.
  static SamplingDefaults agreed_settings(Engine& engine, const GenerateOptions& options) {
    const SamplingDefaults& defaults = engine.info().sampling;
    struct {
      size_t top_k;
      float temperature, repetition_penalty;
    } rules{options.top_k.value_or(defaults.top_k), options.temperature.value_or(defaults.temperature),
            options.repetition_penalty.value_or(defaults.repetition_penalty)};
    backend_of(engine).broadcast(std::span(&rules, 1));
    return {rules.temperature, rules.top_k, options.top_p.value_or(defaults.top_p), rules.repetition_penalty,
            options.end_tokens.value_or(defaults.end_tokens)};
  }

  void decide(FunctionRef<TokenId(size_t row)> choose, TokenJudge judge, std::span<Decision> decisions) {
    std::ranges::fill(decisions, Decision{});
    bool cancelled = options_.cancel.stop_requested();
    for (size_t index = 0; index < live_.size() && !cancelled; ++index) {
      Live& live = live_[index];
      const TokenId id = choose(index);
      std::optional<FinishReason> finish;
      if (completions_[live.prompt].ids.size() + 1 == options_.max_new_tokens ||
          live.sequence.size() == engine_.info().position_limit) {
        finish = FinishReason::length;
      }
      if (std::ranges::count(settings_.end_tokens, id) > 0) finish = FinishReason::end_token;
      decisions[index] = {id, judge(live.prompt, id, finish)};
      cancelled = decisions[index].finish == FinishReason::cancelled || options_.cancel.stop_requested();
    }
    if (!cancelled) return;
    for (Decision& decision : decisions) decision.finish = decision.finish.value_or(FinishReason::cancelled);
  }

  void apply(std::span<const Decision> decisions) {
    for (size_t index = 0; index < live_.size(); ++index) {
      Completion& completion = completions_[live_[index].prompt];
      const auto& [id, finish] = decisions[index];
      if (id) completion.ids.push_back(*id);
      if (finish) completion.finish_reason = *finish;
      live_[index].next = std::span(completion.ids).last(finish ? 0 : 1);
    }
    std::erase_if(live_, [](const Live& live) { return live.next.empty(); });
  }

  Engine& engine_;
  const GenerateOptions& options_;
  SamplingDefaults settings_;
  Sampler sampler_;
  std::vector<Completion> completions_;
  std::vector<Live> live_;
};

}  // namespace detail

/// A prompt continues in the same way alone and in any batch. `on_token` is called on rank 0 only.
inline std::vector<Completion> generate(Engine& engine, std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  if (!options.stop.empty())
    detail::fail<InvalidArgument>("stop strings need a tokenizer: pass one, or use a Pipeline");
  return detail::Generation(engine, prompts, options)
      .run([&](size_t prompt, TokenId id, std::optional<FinishReason> finish) {
        return on_token({prompt, id}) ? finish : FinishReason::cancelled;
      });
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
