// One completion under way, or one beam search.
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
#include "tensorshard/generate/beam_search.hpp"
#include "tensorshard/generate/client.hpp"
#include "tensorshard/generate/sampler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What becomes of a job in a step: it keeps some of its guesses, and then gains one more token.
struct Decision {
  TokenId id = no_choice;
  std::optional<FinishReason> finish{};
  size_t drafted = 0, wrong_guesses = 0;
  size_t branches = 0;  ///< The beams that a search goes on with. The token is that of the first.
};

struct Guess {
  double survival = 0;  ///< The chance that it and the earlier ones are all right.
  Grade grade;
};

/// A beam other than the best, with the token that it runs next.
struct Rival {
  Sequence sequence;
  TokenId id = 0;
};

struct Job;
using Jobs = std::list<Job>;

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
  size_t beams = 1;           ///< Above 1, `ids` and `sequence` are those of the best beam,
  std::vector<Rival> rivals;  ///< and these are the others.
  size_t awaited_ends = 0;    ///< It waits until so many jobs have ended, or none runs.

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
  std::unique_ptr<BeamSearch> search;
  Jobs results;        ///< Of the search. They never run, and only take its tokens as these become certain,
  bool ended = false;  ///< up to the last.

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

  [[nodiscard]] Sequence& sequence_of(size_t beam) { return beam == 0 ? sequence : rivals[beam - 1].sequence; }

  /// A beam's last child takes its sequence, so only its other children copy a page. `ids` then lack the new token.
  [[gnu::noinline]] void branch_out(std::span<const Branch> branches) {
    std::vector<Rival> next;
    next.reserve(branches.size());
    for (const Branch& child : branches) {
      Sequence& parent = sequence_of(child.parent);
      const bool shared = std::ranges::count(branches.subspan(next.size()), child.parent, &Branch::parent) > 1;
      next.push_back({shared ? parent.fork() : std::move(parent), child.id});
    }
    sequence = std::move(next.front().sequence);
    ids.assign(sequence.ids().begin(), sequence.ids().end());
    next.erase(next.begin());
    rivals = std::move(next);
  }

  /// A search that has lost its pages starts again, and finds the same beams.
  [[gnu::cold]] void restart_search() {
    ids.resize(prompt_tokens());
    new_tokens = 0;
    if (search) search->restart();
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
      size_t adapter, max_new_tokens, unscored, beams, top_k;
      float temperature, repetition_penalty;
      std::optional<TokenId> first_token;
      bool reads_all_logits;
    } terms{adapter,
            max_new_tokens,
            unscored,
            beams,
            sampling.top_k,
            sampling.temperature,
            sampling.repetition_penalty,
            sampling.first_token,
            reads_all_logits};
    backend.broadcast(std::span(&terms, 1));
    adapter = terms.adapter;
    max_new_tokens = terms.max_new_tokens;
    unscored = terms.unscored;
    beams = terms.beams;
    sampling.first_token = terms.first_token;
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

  /// Announces the tokens that a step of the search has made certain. The search ends with its last result.
  [[gnu::noinline]] void announce_results(Decision& decision) {
    const bool over = decision.finish.has_value();
    const size_t certain = over ? 0 : search->certain_tokens();
    for (Job& result : results) {
      if (result.choice > 0 && result.new_tokens == 0) {
        result.completion().cached_tokens = completion().cached_tokens;
        result.completion().prompt_logprobs = completion().prompt_logprobs;
      }
      const BeamSearch::Hypothesis& beam = over ? search->result(result.choice) : search->leader();
      if (over) result.completion().score = beam.score;
      result.follow(beam, over ? beam.ids.size() : certain, over);
    }
    if (std::ranges::all_of(results, &Job::ended)) decision.finish = results.front().finish_reason;
  }

  /// For a result of a search: announces what it lacks of a beam's first `count` tokens, which may be `all`.
  void follow(const BeamSearch::Hypothesis& beam, size_t count, bool all) {
    for (size_t at = new_tokens; at < count && !ended; ++at) {
      Decision decision{beam.ids[at]};
      if (all && at + 1 == count)
        decision.finish = sampling.is_end(decision.id) ? FinishReason::end_token : FinishReason::length;
      if (!beam.logprobs.empty()) completion().logprobs.push_back(*beam.logprobs[at]);
      announce(decision);
      if (decision.id != no_choice) ids.push_back(decision.id), ++new_tokens;
      ended = decision.finish.has_value();
      finish_reason = decision.finish.value_or(finish_reason);
    }
  }

  [[gnu::cold]] void deliver() {
    for (Job& result : results) {
      if (!result.ended) result.finish_reason = finish_reason;
      result.error = error;
      result.deliver();
    }
    if (search) return;
    Completion& result = completion();
    result.ids.assign(ids.end() - static_cast<std::ptrdiff_t>(new_tokens), ids.end());
    if (result.logprobs.size() > new_tokens) result.logprobs.pop_back();  // That of a token that was cancelled.
    if (text) client->guard([&] { result.text = text->finish(); });
    if (finish_reason == FinishReason::stop_string) result.stop_string = text->stop_string();
    client->deliver(prompt, choice, finish_reason, error);
  }
};

[[gnu::cold]] inline std::string cache_too_small(size_t tokens, const Room& room) {
  return concat(tokens, " tokens do not fit in the cache, which has ", room.cache_positions,
                " positions in all: use fewer tokens, or a larger cache");
}

/// The `n` jobs of one prompt, or its beam search. An encoder reads it if `encoded`. Any thread may call this. It
/// throws `InvalidArgument` if the model cannot take the prompt, and `OutOfMemory` if the whole cache cannot.
[[gnu::cold]] inline Jobs make_jobs(const Backend& backend, const std::shared_ptr<Client>& client, size_t prompt,
                                    std::span<const TokenId> ids, bool encoded) {
  const ModelInfo& info = backend.info();
  const GenerateOptions& options = client->options;
  const std::span<const TokenId> source = encoded ? ids : std::span<const TokenId>();
  if (options.decoder_start && !encoded) fail<InvalidArgument>("only a prompt for an encoder has a decoder's start");
  const TokenId start = options.decoder_start.value_or(info.decoder_start);
  const std::span<const TokenId> given = encoded ? std::span(&start, 1) : ids;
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
  const auto add_job = [&](size_t choice) -> Job& {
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
        job.matcher.get(),
        options.first_token};
    job.reads_all_logits = options.presence_penalty != 0 || options.frequency_penalty != 0 ||
                           !options.logit_bias.empty() || options.on_logits || options.constraint || options.logprobs ||
                           options.prompt_logprobs;
    return job;
  };
  for (size_t choice = 0; choice < options.n; ++choice) add_job(choice);
  if (client->beams == 1 || most == 0) return jobs;

  Jobs results = std::exchange(jobs, {});
  Job& job = add_job(0);
  job.results = std::move(results);
  job.beams = client->beams;
  job.reads_all_logits = true;
  job.search = std::make_unique<BeamSearch>(
      BeamSearch::Terms{job.beams, most, options.length_penalty.value_or(info.rules.length_penalty),
                        options.early_stopping.value_or(info.rules.early_stopping)});
  return jobs;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
