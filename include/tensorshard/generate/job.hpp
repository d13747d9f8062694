// One completion under way.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/generate/acceptance.hpp"
#include "tensorshard/generate/client.hpp"
#include "tensorshard/generate/sampler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What becomes of a job in a step: it keeps some of its guesses, and then gains one more token.
struct Decision {
  TokenId id = no_choice;
  std::optional<FinishReason> finish{};
  size_t drafted = 0, wrong_guesses = 0;
};

struct Guess {
  double survival = 0;  ///< The chance that it and the earlier ones are all right.
  Grade grade;
};

struct Job {
  // Every rank has these.
  std::vector<TokenId> source;  ///< For an encoder.
  std::vector<TokenId> ids;  ///< The decoder's: the prompt or the start token, then the new ones, and last the guesses.
  Sampling sampling;
  AdapterId adapter = default_adapter;
  size_t max_new_tokens = 0;
  size_t new_tokens = 0;
  size_t guesses = 0;             ///< Not yet verified. There are none between steps.
  size_t unscored = 0;            ///< The prompt's last so many tokens still lack their logprobs.
  bool reads_all_logits = false;  ///< Else each rank's best few will do.
  bool started = false;
  size_t part = 0;          ///< How many tokens it runs in this step.
  size_t branch = 0;        ///< If ahead, a part ends here, where other prompts part from this one.
  Sequence sequence;        ///< Has pages only while the job is running.
  Sequence draft_sequence;  ///< In the cache of a draft model that has its own. It may lag.
  FinishReason finish_reason = FinishReason::length;
  std::string error;

  // Rank 0 alone has these.
  std::shared_ptr<Client> client;
  size_t prompt = 0, choice = 0;
  std::uint64_t seed = 0;
  std::unique_ptr<Matcher> matcher;
  std::unique_ptr<Detokenizer> text;
  std::chrono::steady_clock::time_point first_turn;
  Acceptance acceptance{128};
  std::array<Guess, most_guesses> draft;  ///< Of this step,
  size_t guess_limit = 0;                 ///< which has room for so many.

  [[nodiscard]] std::span<const TokenId> confirmed() const { return std::span(ids).first(ids.size() - guesses); }
  [[nodiscard]] size_t prompt_tokens() const { return ids.size() - guesses - new_tokens; }

  /// As it would be if the next `assumed` guesses were right.
  [[nodiscard]] History history(size_t assumed = 0) const {
    return {std::span(ids).first(ids.size() - guesses + assumed),
            source.empty() ? std::span(ids).first(prompt_tokens()) : source, new_tokens + assumed,
            new_tokens + assumed + 1 == max_new_tokens};
  }

  [[nodiscard]] TokenId next_guess() const { return ids[ids.size() - guesses]; }

  void confirm_guesses(size_t count) {
    guesses -= count;
    new_tokens += count;
  }

  /// Takes back all guesses but the first `count`, from the caches too.
  [[gnu::noinline]] void keep_guesses(size_t count) {
    ids.resize(ids.size() - guesses + count);
    guesses = count;
    for (Sequence* cached : {&sequence, &draft_sequence}) {
      if (cached->size() > ids.size()) cached->truncate(ids.size());
    }
  }

  /// The tokens that the sequence lacks.
  [[nodiscard]] std::span<const TokenId> pending() const { return std::span(ids).subspan(sequence.size()); }
  /// Where its part ends at the latest.
  [[nodiscard]] size_t next_stop() const { return branch > sequence.size() ? branch : ids.size(); }
  /// The first position whose logits are wanted.
  [[nodiscard]] size_t first_wanted() const { return ids.size() - 1 - unscored; }
  [[nodiscard]] Completion& completion() const { return client->completions[prompt * client->options.n + choice]; }

  /// Gives the other ranks what they need of a new job.
  [[gnu::cold]] void share(Backend& backend) {
    struct {
      size_t adapter, max_new_tokens, unscored, top_k;
      float temperature, repetition_penalty;
      bool reads_all_logits;
    } terms{adapter,         max_new_tokens,       unscored,
            sampling.top_k,  sampling.temperature, sampling.repetition_penalty,
            reads_all_logits};
    backend.broadcast(std::span(&terms, 1));
    adapter = terms.adapter;
    max_new_tokens = terms.max_new_tokens;
    unscored = terms.unscored;
    sampling.top_k = terms.top_k;
    sampling.temperature = terms.temperature;
    sampling.repetition_penalty = terms.repetition_penalty;
    reads_all_logits = terms.reads_all_logits;
    for (std::vector<TokenId>* list : {&source, &ids, &sampling.end_tokens}) backend.broadcast_whole(*list);
  }

  /// Shows a token that is about to be added to the user, who may end the job with it, or before it.
  [[gnu::noinline]] void announce(Decision& decision) const {
    if (client->cancelled()) {
      decision.id = no_choice;
      decision.finish = FinishReason::cancelled;
    } else if (decision.id != no_choice) {
      const Completion& so_far = completion();
      const Token token{prompt,
                        decision.id,
                        text ? text->push(decision.id, decision.finish.has_value()) : std::string_view(),
                        choice,
                        so_far.logprobs.empty() ? nullptr : &so_far.logprobs.back(),
                        so_far.prompt_logprobs};
      if (text && !text->stop_string().empty()) decision.finish = FinishReason::stop_string;
      if (client->on_token(token)) return;
      client->withdrawn = true;
      decision.finish = FinishReason::cancelled;
    }
  }

  /// If the token that was announced is the next guess, and the job goes on, makes way for another decision.
  bool accept(Decision& decision) {
    if (guesses == 0 || decision.id != next_guess() || decision.finish || client->cancelled()) return false;
    confirm_guesses(1);
    decision.id = no_choice;
    decision.wrong_guesses = guesses;
    ++completion().accepted_tokens;
    return true;
  }

  [[gnu::cold]] void deliver() const {
    Completion& result = completion();
    result.ids.assign(ids.end() - static_cast<std::ptrdiff_t>(new_tokens), ids.end());
    if (result.logprobs.size() > new_tokens) result.logprobs.pop_back();  // That of a token that was cancelled.
    if (text) client->guard([&] { result.text = text->finish(); });
    if (finish_reason == FinishReason::stop_string) result.stop_string = text->stop_string();
    client->deliver(prompt, choice, finish_reason, error);
  }
};

using Jobs = std::list<Job>;

[[gnu::cold]] inline std::string cache_too_small(size_t tokens, const Room& room) {
  return concat(tokens, " tokens do not fit in the cache, which has ", room.cache_positions,
                " positions in all: use fewer tokens, or a larger cache");
}

/// The `n` jobs of one prompt, which an encoder reads if `encoded`. Any thread may call this. It throws
/// `InvalidArgument` if the model cannot take the prompt, and `OutOfMemory` if the whole cache cannot.
[[gnu::cold]] inline Jobs make_jobs(const Backend& backend, const std::shared_ptr<Client>& client, size_t prompt,
                                    std::span<const TokenId> ids, bool encoded) {
  const ModelInfo& info = backend.info();
  const GenerateOptions& options = client->options;
  const std::span<const TokenId> source = encoded ? ids : std::span<const TokenId>();
  const std::span<const TokenId> given = encoded ? std::span(&info.decoder_start, 1) : ids;
  const LengthLimit limit(info, options);
  const size_t most = limit.after(given.size());
  if (most == 0 && limit.max_new_tokens > 0) {
    const bool own = limit.max_length == options.max_length;
    fail<InvalidArgument>(own ? "the greatest length of " : "the model's max_length of ", limit.max_length,
                          " leaves no room after ", given.size(),
                          own ? " tokens" : " tokens: give a number of new tokens");
  }
  if (ids.empty()) fail<InvalidArgument>("there are no tokens to continue");
  if (most > 0 || options.prompt_logprobs) {
    backend.check_prompt(ids);
    if (const Room room = backend.room(); backend.cache_bytes_for_new(source.size(), given.size()) > room.cache_bytes)
      fail<OutOfMemory>(cache_too_small(ids.size(), room));
  }

  const auto now = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  const std::uint64_t seed = options.seed.value_or(random_bits(now, prompt));
  Jobs jobs;
  for (size_t choice = 0; choice < options.n; ++choice) {
    Job& job = jobs.emplace_back();
    job.source.assign(source.begin(), source.end());
    job.ids.assign(given.begin(), given.end());
    job.adapter = client->adapter;
    job.max_new_tokens = most;
    job.unscored = options.prompt_logprobs ? given.size() - 1 : 0;
    job.client = client;
    job.prompt = prompt;
    job.choice = choice;
    job.seed = choice == 0 ? seed : random_bits(~seed, choice);
    if (options.constraint) job.matcher = language_of(options.constraint).start();
    if (client->detokenizers)
      job.text = client->detokenizers(encoded ? std::span<const TokenId>() : ids, client->stops);

    const SamplingDefaults& defaults = info.sampling;
    job.sampling = {
        {options.temperature.value_or(defaults.temperature), options.top_k.value_or(defaults.top_k),
         options.top_p.value_or(defaults.top_p), options.repetition_penalty.value_or(defaults.repetition_penalty),
         options.end_tokens ? *options.end_tokens : defaults.end_tokens},
        options.min_p,
        options.presence_penalty,
        options.frequency_penalty,
        options.logit_bias,
        options.on_logits ? &options.on_logits : nullptr,
        job.matcher.get()};
    job.reads_all_logits = options.presence_penalty != 0 || options.frequency_penalty != 0 ||
                           !options.logit_bias.empty() || options.on_logits || options.constraint || options.logprobs ||
                           options.prompt_logprobs;
  }
  return jobs;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
