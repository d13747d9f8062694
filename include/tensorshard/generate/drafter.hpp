// Guesses the next tokens of decoding jobs, so that one step can verify several.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/generate/draft_policy.hpp"
#include "tensorshard/generate/job.hpp"
#include "tensorshard/generate/lookup.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Every rank has one and makes the same calls, but rank 0 decides everything. A guess comes from lookup where that is
/// likely enough, and else from the draft model for as long as its steps pay. Guesses take only cache that is free.
class Drafter {
 public:
  [[gnu::cold]] Drafter(Backend& backend, Sampler& sampler)
      : backend_(backend), sources_(backend.draft_sources()), sampler_(sampler), policy_(policy_of(backend)) {}

  /// Appends guesses to the jobs of a step, and to their parts. Returns false if the step is not one for guessing.
  bool draft(std::span<const Jobs::iterator> rows) {
    const Room room = backend_.room();
    const size_t most_rows = std::min(room.chunk, room.result_rows);
    if (!sources_.lookup && sources_.model == nullptr) return false;
    if (rows.size() >= most_rows || !std::ranges::all_of(rows, [&](auto job) { return decodes(*job); })) return false;

    rows_ = rows;
    spare_rows_ = most_rows - rows.size();
    spent_ = 0;
    messages_.assign(rows.size(), {});
    offers_.reserve(rows.size() * most_guesses);
    if (leads()) set_limits(room);
    for (bool runs_model = true; runs_model;) {
      if (leads() && !plan_model_step()) settle();
      runs_model = share();
      if (runs_model) run_model();
    }
    for (const auto& job : rows) {
      if (sources_.shares_cache) job->sequence.truncate(job->confirmed().size() - 1);  // The step overwrites the rest.
      job->part += job->guesses;
    }
    return true;
  }

  /// For a step that `draft` has prepared.
  void record_step(size_t sequences, size_t rows, double seconds) { policy_.record_step(sequences, rows, seconds); }

  /// On rank 0: `id` is about to follow the job's confirmed tokens. Lookup is judged whether or not it was used.
  void record_token(Job& job, TokenId id) {
    const auto record = [&](Grade grade, TokenId guess) {
      job.acceptance.record(grade, guess == id);
      policy_.acceptance.record(grade, guess == id);
    };
    job.acceptance.fade();
    policy_.acceptance.fade();
    if (sources_.lookup) {
      const Precedent precedent = look_up(job.confirmed(), job.source);
      if (precedent.length > 0) record(Grade::of_lookup(precedent.length), precedent.next);
    }
    if (job.guesses == 0) return;
    const Grade grade = job.draft[job.part - 1 - job.guesses].grade;
    if (grade.is_lookup()) return;
    for (const Grade each : {grade, Grade()}) record(each, job.next_guess());
  }

 private:
  /// What rank 0 tells the others about a job.
  struct Message {
    std::array<TokenId, most_guesses> ids{};
    std::uint8_t guesses = 0;
    bool runs_model = false;
  };

  static constexpr double hopeless = 0.04;  // No row is so cheap that it pays for a smaller chance.
  static constexpr double trusted = 0.6;  // From this chance on, the draft model's better guess is not worth its step.

  static DraftPolicy& policy_of(Backend& backend) {
    constexpr double beside_weights = 0.1;  // What no smaller matrix saves.
    if (!backend.draft_policy)
      backend.draft_policy = std::make_shared<DraftPolicy>(backend.draft_sources().weight_share + beside_weights);
    return *backend.draft_policy;
  }

  [[nodiscard]] bool leads() const { return backend_.info().rank == 0; }

  /// Whether the step would compute just the job's newest token. LongRoPE may have it compute all again.
  [[nodiscard]] bool decodes(const Job& job) const {
    const size_t cached = job.sequence.size();
    return job.new_tokens > 0 && job.ids.size() == cached + 1 &&
           backend_.reusable_tokens(job.sequence, cached, cached + 1) == cached;
  }

  [[nodiscard]] Sequence& draft_sequence(Job& job) const {
    return sources_.shares_cache ? job.sequence : job.draft_sequence;
  }

  /// How far a sequence of `length` may grow before it passes a model's last position, or changes its frequencies.
  static size_t positions_left(const Backend& backend, size_t length) {
    const size_t limit = backend.info().position_limit, short_length = backend.room().short_rope_length;
    const size_t left = limit == 0 ? most_guesses : limit - std::min(limit, length);
    return length <= short_length ? std::min(left, short_length - length) : left;
  }

  void set_limits(const Room& room) {
    const auto bytes_for = [&](Job& job, size_t guesses) {
      static constexpr std::array<TokenId, 1 + most_guesses> any{};
      return backend_.cache_bytes_for(
          {&job.sequence, std::span(any).first(1 + guesses), Rows::all, Rows::none, guesses});
    };
    std::uint64_t free = room.free_cache_bytes;
    for (const auto& job : rows_) free -= std::min(free, bytes_for(*job, 0));
    for (const auto& job : rows_) {
      const size_t length = job->ids.size();
      job->guess_limit = std::min(
          {most_guesses, spare_rows_, job->max_new_tokens - job->new_tokens - 1, positions_left(backend_, length)});
      const std::uint64_t certain = bytes_for(*job, 0);
      while (bytes_for(*job, job->guess_limit) - certain > free) --job->guess_limit;
      free -= bytes_for(*job, job->guess_limit) - certain;
    }
  }

  /// The job's own record counts for as much as it has one.
  [[nodiscard]] double chance(const Job& job, Grade grade) const {
    return job.acceptance.chance(grade, policy_.acceptance.chance(grade, grade.prior()));
  }

  /// The chance that all the job's guesses are right.
  static double survival(const Job& job) { return job.guesses == 0 ? 1 : job.draft[job.guesses - 1].survival; }

  /// An end token closes the draft, since nothing that follows it is wanted.
  void append(Job& job, TokenId id, Grade grade) const {
    if (job.sampling.is_end(id)) {
      job.guess_limit = job.guesses;
      return;
    }
    job.draft[job.guesses] = {survival(job) * chance(job, grade), grade};
    job.ids.push_back(id);
    ++job.guesses;
  }

  void extend_by_lookup(Job& job, double least_chance) const {
    while (sources_.lookup && job.guesses < job.guess_limit) {
      const Precedent precedent = look_up(job.ids, job.source);
      const Grade grade = Grade::of_lookup(precedent.length);
      const double own = precedent.length == 0 ? 0 : chance(job, grade);
      if (own < least_chance || own * survival(job) < hopeless) return;
      append(job, precedent.next, grade);
    }
  }

  /// As many of `offers_` as fit in the step, the best first.
  std::span<const Offer> best_offers(const Outlook& step) {
    std::ranges::sort(offers_, std::ranges::greater(), &Offer::tokens);
    const size_t room = rows_.size() + spare_rows_ - std::min(step.rows, rows_.size() + spare_rows_);
    return std::span(offers_).first(std::min(offers_.size(), room));
  }

  /// Whether it can take what it has not cached. It may have fewer positions than the model, and fewer ids.
  [[nodiscard]] bool draft_model_reads(const Job& job, size_t cached) const {
    const ModelInfo& draft = sources_.model->info();
    const auto known = [&](TokenId id) { return static_cast<size_t>(id) < draft.vocabulary; };
    if (!std::ranges::all_of(std::span(job.ids).subspan(cached), known)) return false;
    const bool fits = draft.position_limit == 0 || job.source.size() <= draft.position_limit;
    return cached > 0 || (fits && std::ranges::all_of(job.source, known));
  }

  /// Marks the jobs for which the draft model is to make one more guess. Returns whether there are any.
  bool plan_model_step() {
    if (sources_.model == nullptr) return false;
    Outlook step{rows_.size(), static_cast<double>(rows_.size()), spent_};
    const double plain_rate = step.tokens / policy_.step_cost(step.rows);
    offers_.clear();
    for (size_t row = 0; row < rows_.size(); ++row) {
      Job& job = *rows_[row];
      messages_[row].runs_model = false;
      extend_by_lookup(job, trusted);
      step.rows += job.guesses;
      for (size_t guess = 0; guess < job.guesses; ++guess) step.tokens += job.draft[guess].survival;
      const size_t confirmed = job.confirmed().size();
      if (job.guesses >= std::min(job.guess_limit, positions_left(*sources_.model, confirmed))) continue;

      // The draft model catches up only when it is needed. That serves the rest of the job, whose length is a guess.
      const size_t cached = draft_sequence(job).size(), lag = confirmed - 1 - std::min(cached, confirmed - 1);
      if (!draft_model_reads(job, cached)) continue;
      const size_t rest = std::min(job.max_new_tokens - job.new_tokens, 32 + job.new_tokens);
      const double catching_up = plain_rate * policy_.draft_cost(lag) / static_cast<double>(rest);
      const double tokens = survival(job) * chance(job, Grade()) - catching_up;
      if (tokens >= hopeless) offers_.push_back({tokens, row, job.ids.size() - cached - lag});
    }

    bool any = false;
    std::uint64_t free = sources_.model->room().free_cache_bytes;
    const std::span<const Offer> offers = best_offers(step);
    for (const Offer& offer : offers.first(policy_.worthwhile(step, offers))) {
      const std::uint64_t bytes = draft_cache_bytes(*rows_[offer.job]);
      if (bytes > free) continue;
      free -= bytes;
      any = messages_[offer.job].runs_model = true;
    }
    return any;
  }

  [[nodiscard]] std::uint64_t draft_cache_bytes(Job& job) const {
    if (draft_sequence(job).size() == 0) return sources_.model->cache_bytes_for_new(job.source.size(), job.ids.size());
    return sources_.model->cache_bytes_for(draft_request(job));
  }

  /// All that a copy has cached is taken back, the newest certain token too.
  [[nodiscard]] Request draft_request(Job& job) const {
    Sequence& sequence = draft_sequence(job);
    return {.sequence = &sequence,
            .ids = std::span(job.ids).subspan(sequence.size()),
            .tentative = job.guesses + (sources_.shares_cache ? 1 : 0)};
  }

  /// Lets lookup add what it can, and keeps the guesses that pay for their rows.
  void settle() {
    offers_.clear();
    for (size_t row = 0; row < rows_.size(); ++row) {
      Job& job = *rows_[row];
      extend_by_lookup(job, hopeless);
      for (size_t guess = 0; guess < job.guesses; ++guess) offers_.push_back({job.draft[guess].survival, row});
      messages_[row] = {};
    }
    const Outlook step{rows_.size(), static_cast<double>(rows_.size()), spent_};
    const std::span<const Offer> offers = best_offers(step);
    for (const Offer& offer : offers.first(policy_.settle(step, offers))) ++messages_[offer.job].guesses;
    for (size_t row = 0; row < rows_.size(); ++row) rows_[row]->keep_guesses(messages_[row].guesses);
  }

  /// Gives all ranks the guesses so far. Returns whether the draft model runs next.
  bool share() {
    for (size_t row = 0; backend_.has_peers() && leads() && row < rows_.size(); ++row) {
      const Job& job = *rows_[row];
      std::ranges::copy(std::span(job.ids).last(job.guesses), messages_[row].ids.begin());
      messages_[row].guesses = static_cast<std::uint8_t>(job.guesses);
    }
    backend_.broadcast(std::span(messages_));
    for (size_t row = 0; !leads() && row < rows_.size(); ++row) {
      Job& job = *rows_[row];
      job.keep_guesses(std::min<size_t>(job.guesses, messages_[row].guesses));
      while (job.guesses < messages_[row].guesses) job.ids.push_back(messages_[row].ids[job.guesses++]);
    }
    return std::ranges::any_of(messages_, &Message::runs_model);
  }

  void run_model() {
    const auto start = std::chrono::steady_clock::now();
    size_t tokens = 0, unconfirmed = 0;
    requests_.clear();
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (!messages_[row].runs_model) continue;
      Job& job = *rows_[row];
      Sequence& sequence = draft_sequence(job);
      if (sequence.size() == 0) sequence = sources_.model->new_sequence(job.source, default_adapter);
      requests_.push_back(draft_request(job));
      tokens += requests_.back().ids.size();
      unconfirmed += std::min(requests_.back().ids.size(), 1 + job.guesses);
    }
    std::span<const Result> results;
    try {
      results = sources_.model->step(requests_);
    } catch (const NotFinite&) {
      results = {};  // The main model may well be sound.
    }
    for (size_t row = 0, request = 0; leads() && row < rows_.size(); ++row) {
      if (!messages_[row].runs_model) continue;
      Job& job = *rows_[row];
      if (results.empty()) {
        job.guess_limit = job.guesses;
        job.acceptance.record(Grade(), false);
        continue;
      }
      const std::span<const float> logits = results[request++].logits[0];
      const Candidate guess =
          sampler_.guess(job.sampling, logits.first(std::min(logits.size(), backend_.info().vocabulary)),
                         job.history(job.guesses), job.seed);
      append(job, guess.id, Grade::of_model(guess.score));
    }
    spent_ += policy_.draft_cost(unconfirmed);
    if (leads()) policy_.record_draft(tokens, seconds_since(start));
  }

  Backend& backend_;
  DraftSources sources_;
  Sampler& sampler_;
  DraftPolicy& policy_;
  std::span<const Jobs::iterator> rows_;  // The rest is for one step.
  size_t spare_rows_ = 0;
  double spent_ = 0;
  std::vector<Message> messages_;
  std::vector<Offer> offers_;
  std::vector<Request> requests_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
