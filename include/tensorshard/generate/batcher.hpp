// The one loop of generation, with continuous batching.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/generate/admission.hpp"
#include "tensorshard/generate/drafter.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// With several engines, each has a batcher and makes the same calls. Rank 0 alone gets the jobs, samples and calls
/// back; it tells the others what has arrived, what is cancelled and which tokens it chose. Where few tokens can be
/// drawn, each rank sends it only its best.
class Batcher {
 public:
  /// No other thread can use the engine while this lasts. With `continued`, the only job borrows that sequence.
  [[gnu::cold]] Batcher(Engine& engine, const SchedulerOptions& options, Sequence* continued = nullptr)
      : engine_(engine),
        backend_(backend_of(engine)),
        claim_(backend_.claim()),
        admission_(engine, options, continued),
        sampler_(engine.info().rules),
        drafter_(backend_, sampler_) {}

  [[nodiscard]] bool idle() const {
    return arrivals_.empty() && admission_.running.empty() && admission_.waiting.empty();
  }
  [[nodiscard]] bool has_enough_waiting() const {
    return arrivals_.size() + admission_.waiting.size() >= admission_.max_running();
  }

  /// These two are for rank 0. Closing cancels all jobs.
  void add(Jobs jobs) { arrivals_.splice(arrivals_.end(), jobs); }
  void close() { closed_ = true; }

  /// Chooses what the next step runs. Returns false once the batcher is closed.
  bool plan() {
    share_news();
    if (!closed_) admission_.plan();
    return !closed_;
  }

  /// Runs the step, and the callbacks of its tokens. These may use the engine.
  void run() {
    rows_.clear();
    for (auto job = admission_.running.begin(); job != admission_.running.end(); ++job) {
      // Side by side, the jobs of an adapter read its own matrices once.
      if (job->part > 0) rows_.insert(std::ranges::upper_bound(rows_, job->adapter, {}, &Job::adapter), job);
    }
    if (!rows_.empty()) run(rows_, /*timed=*/!has_beams(rows_) && drafter_.draft(rows_));
  }

  /// Calls back for the jobs that have ended, and drops them.
  [[gnu::noinline]] void deliver() {
    for (Jobs& finished = admission_.finished; !finished.empty(); finished.pop_front()) {
      if (finished.front().client) finished.front().deliver();
    }
  }

  /// For a handler: ends all jobs with its exception.
  [[gnu::cold]] void fail_all() {
    for (Jobs* jobs : {&arrivals_, &admission_.waiting, &admission_.running}) {
      while (!jobs->empty()) fail_with_current(*jobs, jobs->begin());
    }
  }

  [[nodiscard]] SchedulerStatistics statistics() const {
    SchedulerStatistics now = admission_.totals;
    now.running = admission_.running.size();
    now.waiting = admission_.waiting.size() + arrivals_.size();
    now.cache_positions = backend_.room().cache_positions;
    now.used_positions = admission_.used_positions();
    return now;
  }

 private:
  using Row = Jobs::iterator;

  /// Where a token may be chosen: after so many of the guesses of a row's job.
  struct Place {
    size_t row = 0, depth = 0;
  };

  static bool has_beams(std::span<const Row> rows) {
    return std::ranges::any_of(rows, [](const Row& job) { return job->beams > 1; });
  }

  void share_news() {
    struct {
      size_t arrivals;
      bool cancellations, closed;
    } news{arrivals_.size(), closed_, closed_};
    for (const Jobs* jobs : {&arrivals_, &admission_.waiting, &admission_.running}) {
      for (const Job& job : *jobs) news.cancellations = news.cancellations || (job.client && job.client->cancelled());
    }
    backend_.broadcast(std::span(&news, 1));
    closed_ = news.closed;
    if (news.arrivals > 0) enqueue(news.arrivals);
    if (news.cancellations) cancel();
  }

  [[gnu::cold]] void enqueue(size_t count) {
    while (arrivals_.size() < count) arrivals_.emplace_back();
    while (!arrivals_.empty()) {
      const auto job = arrivals_.begin();
      if (backend_.has_peers()) job->share(backend_);
      admission_.waiting.splice(admission_.waiting.end(), arrivals_, job);
      if (job->max_new_tokens == 0 && job->unscored == 0)
        admission_.finish(admission_.waiting, job, FinishReason::length);
    }
  }

  [[gnu::cold]] void cancel() {
    for (Jobs* jobs : {&admission_.running, &admission_.waiting}) {
      std::vector<std::uint8_t> flags(jobs->size());
      size_t index = 0;
      for (const Job& job : *jobs) flags[index++] = closed_ || (job.client && job.client->cancelled()) ? 1 : 0;
      backend_.broadcast_whole(flags);
      auto next = jobs->begin();
      for (const std::uint8_t cancelled : flags) {
        const auto job = next++;
        if (cancelled != 0) admission_.finish(*jobs, job, FinishReason::cancelled);
      }
    }
  }

  [[gnu::cold]] void fail_with_current(Jobs& from, Row job) {
    if (job->client) job->client->fail_with_current();
    admission_.finish(from, job, FinishReason::error);
  }

  void run(std::span<const Row> rows, bool timed = false) {
    try {
      compute(rows, timed);
    } catch (const NotFinite&) {
      return find_fault(rows);
    }
    decisions_.assign(rows.size(), {});
    branches_.clear();
    if (rows[0]->client) decide(rows);
    backend_.broadcast(std::span(decisions_));
    if (has_beams(rows)) backend_.broadcast_whole(branches_);
    std::span<const Branch> branches = branches_;
    for (size_t row = 0; row < rows.size(); ++row) {
      const size_t count = decisions_[row].branches;
      if (count > 0) rows[row]->branch_out(branches.first(count));
      branches = branches.subspan(count);
      apply(rows[row], decisions_[row]);
    }
  }

  /// Runs the rows again without their guesses, and then each alone.
  [[gnu::cold]] void find_fault(std::span<const Row> rows) {
    bool guessed = false;
    for (const Row& job : rows) {
      guessed = guessed || job->guesses > 0;
      job->part -= job->guesses;
      job->keep_guesses(0);
    }
    if (guessed) return run(rows);
    if (rows.size() == 1) return fail_with_current(admission_.running, rows[0]);
    // A window that was taken back may now need more pages.
    for (const Row& row : rows) admission_.part_fits(*row) ? run({&row, 1}) : admission_.preempt(row);
  }

  void apply(Row row, const Decision& decision) {
    Job& job = *row;
    const size_t accepted = decision.drafted - decision.wrong_guesses;
    job.confirm_guesses(job.guesses - decision.wrong_guesses);  // Rank 0 has done so already.
    job.keep_guesses(0);
    if (accepted > 0) settle_guesses(job.sequence);
    if (job.sequence.size() == job.branch) admission_.keep_prompt(job);
    admission_.totals.drafted_tokens += decision.drafted;
    admission_.totals.accepted_tokens += accepted;
    admission_.totals.generated_tokens += accepted;
    job.unscored = std::min(job.unscored, std::max<size_t>(job.pending().size(), 1) - 1);
    if (decision.id != no_choice) {
      job.ids.push_back(decision.id);
      ++admission_.totals.generated_tokens;
      if (++job.new_tokens == 1 && !decision.finish) admission_.keep_prompt(job);
    }
    if (decision.finish) admission_.finish(admission_.running, row, *decision.finish);
  }

  /// How many candidates each rank sends for a row, or 0 for all its logits.
  [[nodiscard]] size_t list_width(std::span<const Row> rows) const {
    if (!backend_.has_peers()) return 0;
    size_t widest = 0;
    for (const Row& job : rows) {
      const size_t width = sampler_.list_width(job->sampling, engine_.info().vocabulary, engine_.info().ranks);
      if (width == 0 || job->reads_all_logits) return 0;
      widest = std::max(widest, width);
    }
    return widest;
  }

  /// Runs the model. Afterwards there are `results_`, or else `lists_`.
  void compute(std::span<const Row> rows, bool timed) {
    const auto start = std::chrono::steady_clock::now();
    requests_.clear();
    first_requests_.clear();
    places_.clear();
    places_.reserve(rows.size() * (1 + most_guesses));
    for (size_t row = 0; row < rows.size(); ++row) {
      Job& job = *rows[row];
      const bool chooses = job.part == job.pending().size();
      const Rows wanted = job.unscored > 0 || job.guesses > 0 ? Rows::all : chooses ? Rows::last : Rows::none;
      first_requests_.push_back(requests_.size());
      requests_.push_back({&job.sequence, job.pending().first(job.part), wanted, Rows::none, job.guesses});
      for (Rival& rival : job.rivals) requests_.push_back({&rival.sequence, {&rival.id, 1}});
      for (size_t depth = 0; chooses && job.beams == 1 && depth <= job.guesses; ++depth)
        places_.push_back({row, depth});
    }
    results_ = {};
    if (const size_t width = places_.empty() ? 0 : list_width(rows); width == 0) {
      results_ = engine_.step(requests_);
    } else {
      lists_ = backend_.step_and_nominate(requests_, width, [&](size_t place, auto slice, size_t first_id, auto list) {
        const Job& job = *rows[places_[place].row];
        sampler_.nominate(job.sampling, slice, first_id, job.history(places_[place].depth), list);
      });
    }
    if (timed) drafter_.record_step(rows.size(), places_.size(), seconds_since(start));
  }

  [[nodiscard]] MatrixView<const float> logits_of(size_t row, size_t beam = 0) const {
    return results_[first_requests_[row] + beam].logits;
  }

  /// On rank 0. All that reads the logits comes before any callback, since a step of its own would overwrite them.
  void decide(std::span<const Row> rows) {
    for (size_t row = 0; row < rows.size(); ++row) {
      Job& job = *rows[row];
      decisions_[row].drafted = decisions_[row].wrong_guesses = job.guesses;
      job.completion().drafted_tokens += job.guesses;
      if (job.unscored > 0) job.client->guard([&] { score_prompt(job, logits_of(row)); });
      if (job.search && job.pending().empty()) job.client->guard([&] { search(job, row); });
    }
    choose_tokens(rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      Decision& decision = decisions_[row];
      if (rows[row]->search && (decision.branches > 0 || decision.finish))
        rows[row]->client->guard([&] { rows[row]->announce_results(decision); });
    }
  }

  /// One step of a job's beam search.
  [[gnu::noinline]] void search(Job& job, size_t row) {
    const auto last_logits = [&](size_t beam) { return logits_of(row, beam)[logits_of(row, beam).rows - 1]; };
    History history = job.history();
    for (size_t beam = 0; beam <= job.rivals.size(); ++beam) {
      history.ids = job.sequence_of(beam).ids();
      const size_t count = job.beams + job.sampling.end_tokens.size();
      job.search->offer(beam, sampler_.likeliest(job.sampling, last_logits(beam), history, count, backend_));
    }
    const auto annotate = [&](Branch branch) -> std::shared_ptr<const TokenLogprobs> {
      const std::optional<size_t> top = job.client->options.logprobs;
      return top ? std::make_shared<TokenLogprobs>(score(last_logits(branch.parent), branch.id, *top)) : nullptr;
    };
    const std::span<const Branch> next =
        job.search->advance(job.sampling, is_last(job) && !job.search->repeats(), annotate);
    branches_.insert(branches_.end(), next.begin(), next.end());
    decisions_[row] =
        next.empty() ? Decision{.finish = FinishReason::length} : Decision{.id = next[0].id, .branches = next.size()};
  }

  /// Chooses and announces a token for each job, and again for those that had guessed it. Each round is what a step
  /// without guesses would do, so hooks, constraints and callbacks see the same.
  void choose_tokens(std::span<const Row> rows) {
    const size_t step = backend_.steps_begun();
    open_.clear();
    for (size_t place = 0; place < places_.size(); ++place) {
      if (places_[place].depth == 0) open_.push_back(place);
    }
    while (!open_.empty()) {
      for (const size_t place : open_) {
        Job& job = *rows[places_[place].row];
        job.client->guard([&] { choose(job, place, decisions_[places_[place].row]); });
      }
      // Only now, since a step of a callback's own overwrites the logits. The guesses are then lost.
      for (const size_t place : open_) {
        const Job& job = *rows[places_[place].row];
        job.client->guard([&] { job.announce(decisions_[places_[place].row]); });
      }
      if (backend_.steps_begun() != step) return;
      size_t kept = 0;
      for (const size_t place : open_) {
        if (rows[places_[place].row]->accept(decisions_[places_[place].row])) open_[kept++] = place + 1;
      }
      open_.resize(kept);
    }
  }

  void choose(Job& job, size_t place, Decision& decision) {
    if (job.max_new_tokens == 0) {
      decision.finish = FinishReason::length;
      return;
    }
    const TokenId id = results_.empty() ? sampler_.elect(job.sampling, lists_[place], job.history(), job.seed)
                                        : pick(job, logits_of(places_[place].row));
    if (id != no_choice) drafter_.record_token(job, id);
    decision.id = id;
    decision.finish = ending(job, id);
  }

  /// The last of `logits` follow the job's last guess. The result is `no_choice` if its constraint ends here.
  TokenId pick(Job& job, MatrixView<const float> logits) {
    const std::span<const float> row = logits[logits.rows - 1 - job.guesses];
    const TokenId id = sampler_.pick(job.sampling, row, job.history(), job.seed);
    if (id == no_choice) {
      if (!job.matcher->may_end()) fail<InvalidArgument>("no token of the vocabulary continues the constraint");
      return id;
    }
    if (const auto top = job.client->options.logprobs) job.completion().logprobs.push_back(score(row, id, *top));
    if (job.matcher && !job.sampling.is_end(id)) job.matcher->accept(id);
    return id;
  }

  [[nodiscard]] std::optional<FinishReason> ending(const Job& job, TokenId id) const {
    if (id == no_choice || job.sampling.is_end(id)) return FinishReason::end_token;
    return is_last(job) ? std::optional(FinishReason::length) : std::nullopt;
  }

  /// Whether no token may follow the one that is being chosen.
  [[nodiscard]] bool is_last(const Job& job) const {
    const std::optional<float> seconds = engine_.info().rules.max_time;
    const bool late = seconds && seconds_since(job.first_turn) > *seconds;
    return late || job.history().last || job.confirmed().size() == engine_.info().position_limit;
  }

  /// `logits` are those of the part that has just run. After a preemption, some were scored before.
  [[gnu::cold]] void score_prompt(const Job& job, MatrixView<const float> logits) {
    const size_t end = job.sequence.size(), first = end - logits.rows;
    for (size_t at = std::max(first, job.first_wanted()); at < std::min(end, job.ids.size() - 1); ++at) {
      job.completion().prompt_logprobs.push_back(
          score(logits[at - first], job.ids[at + 1], job.client->options.prompt_logprobs.value_or(0)));
    }
  }

  [[gnu::cold]] TokenLogprobs score(std::span<const float> logits, TokenId id, size_t top) {
    const float total = backend_.log_sum_exp(logits);
    const std::span<const Candidate> largest = sampler_.largest(logits, top);
    TokenLogprobs scores{id, logits[static_cast<size_t>(id)] - total, std::vector<Logprob>(largest.size())};
    for (size_t place = 0; place < largest.size(); ++place)
      scores.top[place] = {largest[place].id, largest[place].score - total};
    return scores;
  }

  Engine& engine_;
  Backend& backend_;
  std::unique_lock<std::recursive_mutex> claim_;
  Admission admission_;
  Jobs arrivals_;  // The other ranks have not heard of these.
  bool closed_ = false;
  Sampler sampler_;
  Drafter drafter_;
  std::vector<Row> rows_;  // These are for one step.
  std::vector<Request> requests_;
  std::vector<size_t> first_requests_;  // For each row. Those of its other beams follow.
  std::vector<Place> places_;
  std::vector<size_t> open_;  // The places of this round.
  std::span<const Result> results_;
  MatrixView<const Candidate> lists_;  // For each place.
  std::vector<Decision> decisions_;
  std::vector<Branch> branches_;  // Of all searches, in the order of their rows.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
