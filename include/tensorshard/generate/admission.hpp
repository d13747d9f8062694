// Which jobs run, and how many tokens of each go into a step. It is the same on all ranks, since their caches are.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <utility>

#include "tensorshard/generate/job.hpp"
#include "tensorshard/generate/prefix_cache.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct SchedulerOptions {
  size_t max_waiting = 1024;  ///< Completions that may wait for their turn. More are refused.
  size_t max_running = 0;     ///< Completions or beams in one step; 0 for as many as gain from it.
  size_t step_tokens = 256;   ///< Prompts are cut so that a step has about this many tokens; 0 for the engine's chunk.
  size_t prefix_tokens = 32768;  ///< Positions of cache kept for later prompts; the latest sequence stays unless 0.
};

struct SchedulerStatistics {
  size_t running = 0, waiting = 0;
  size_t cache_positions = 0;       ///< In all,
  size_t used_positions = 0;        ///< and in use, for kept prefixes too.
  std::uint64_t prompt_tokens = 0;  ///< This and the rest count from the start.
  std::uint64_t cached_tokens = 0;  ///< The prompts' tokens that were not computed.
  std::uint64_t generated_tokens = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t drafted_tokens = 0;   ///< Guesses that were verified,
  std::uint64_t accepted_tokens = 0;  ///< and those of them that were right.
};

namespace detail {

/// Jobs start in the order of their arrival, as soon as their tokens fit in the cache. When the running ones outgrow
/// it, kept prefixes go first, and spare snapshots next. Then the youngest jobs give up their pages, and compute them
/// again in their next turn.
class Admission {
 public:
  /// With `continued`, there is one job, which borrows that sequence until it ends.
  Admission(Engine& engine, const SchedulerOptions& options, Sequence* continued)
      : backend_(backend_of(engine)),
        options_(options),
        continued_(continued),
        recurrent_(backend_.room().state_bytes > 0) {
    const Room room = backend_.room();
    if (options_.max_running == 0 || options_.max_running > room.result_rows) options_.max_running = room.result_rows;
    options_.step_tokens = options.step_tokens == 0 ? room.chunk : std::min(options.step_tokens, most_step_tokens);
    if (engine.info().has_encoder || continued != nullptr) options_.prefix_tokens = 0;
  }

  Jobs waiting, running, finished;
  SchedulerStatistics totals;

  [[nodiscard]] size_t max_running() const { return options_.max_running; }

  [[nodiscard]] size_t used_positions() const {
    const Room room = backend_.room();
    const double share =
        static_cast<double>(room.cache_bytes - room.free_cache_bytes) / static_cast<double>(room.cache_bytes);
    return static_cast<size_t>(std::ceil(share * static_cast<double>(room.cache_positions)));
  }

  /// Sets the `part` of every running job.
  void plan() {
    while (!make_room() && running.size() > 1) preempt(std::prev(running.end()));
    admit();
    share_out_tokens();
    // A part may need more than all of its job's tokens: if it ends before the long frequencies start, a prefix that
    // has those is computed again.
    while (!parts_fit()) {
      if (prefixes_.evict() || shed_spare_snapshots()) continue;
      if (running.size() == 1) break;
      preempt(std::prev(running.end()));
      share_out_tokens();
    }
    if (running.size() == 1) shrink_to_fit();
  }

  [[gnu::cold]] void preempt(Jobs::iterator job) {
    put_back(job, waiting.begin());
    if (job->beams > 1) {
      job->restart_search();
      job->awaited_ends = ends_ + 1;  // Its prompt alone would fit at once, and its beams again would not.
    }
    ++totals.preemptions;
  }

  /// Whether the cache has room for the job's part as things are.
  [[nodiscard]] bool part_fits(Job& job) const { return bytes_for(job, job.part) <= free_bytes(); }

  /// Keeps the sequence of a job that has just run its prompt, or reached its branch: a window or a state will have
  /// left it behind when the job ends.
  [[gnu::cold]] void keep_prompt(const Job& job) {
    if (worth_keeping(job.sequence)) keep(job.sequence.fork());
  }

  [[gnu::cold]] void finish(Jobs& from, Jobs::iterator job, FinishReason reason) {
    job->keep_guesses(0);
    job->finish_reason = reason;
    ++ends_;
    finished.splice(finished.end(), from, job);
    if (reason != FinishReason::error && worth_keeping(job->sequence)) keep(std::move(job->sequence));
    release(*job, &from == &running);
  }

 private:
  /// So many prompts may run at once even if the first fills the steps, so that a short one can pass a long one.
  static constexpr size_t parallel_prompts = 4;
  /// So many jobs that wait for a prefix may be passed in a step. Each costs a search.
  static constexpr size_t most_passed = 16;
  static constexpr size_t least_shared = 8;  // Fewer tokens are not worth the copying of a page.
  static constexpr size_t most_step_tokens = size_t{1} << 30U;

  enum class Start : std::uint8_t { done, awaits_prefix, awaits_room };

  struct Load {
    size_t decoding = 0, prefilling = 0, prefill_tokens = 0;
    size_t rows = 0;  // Of logits, once all have their beams.
  };

  [[gnu::noinline]] [[nodiscard]] Load load() const {
    Load load;
    for (const Job& job : running) {
      const size_t tokens = job.pending().size();
      ++(tokens == 1 ? load.decoding : load.prefilling);
      load.decoding += job.rivals.size();
      load.rows += job.beams;
      if (tokens > 1) load.prefill_tokens += tokens;
    }
    return load;
  }

  /// What fills the step, but at least a quarter of one.
  [[nodiscard]] size_t prefill_budget(const Load& load) const {
    return round_up(load.decoding + divide_up(options_.step_tokens, 4), options_.step_tokens) - load.decoding;
  }

  [[nodiscard]] std::uint64_t free_bytes() const { return backend_.room().free_cache_bytes; }

  [[gnu::noinline]] [[nodiscard]] std::uint64_t bytes_for(Job& job, size_t tokens) const {
    std::uint64_t bytes = backend_.cache_bytes_for({&job.sequence, job.pending().first(tokens)});
    for (Rival& rival : job.rivals) bytes += backend_.cache_bytes_for({&rival.sequence, {&rival.id, 1}});
    return bytes;
  }

  [[nodiscard]] bool parts_fit() {
    std::uint64_t needed = 0;
    for (Job& job : running) needed += job.part > 0 ? bytes_for(job, job.part) : 0;
    return needed <= free_bytes();
  }

  /// Returns whether the running jobs had any.
  [[gnu::cold]] bool shed_spare_snapshots() {
    bool any = false;
    for (Job& job : running) {
      for (size_t beam = 0; beam <= job.rivals.size(); ++beam) any = shed_snapshots(job.sequence_of(beam)) || any;
    }
    return any;
  }

  /// Evicts until all that the running jobs lack, and `more`, fits. Returns whether it does. For an `optional` job, it
  /// evicts nothing in vain.
  [[gnu::noinline]] bool make_room(std::uint64_t more = 0, bool optional = false) {
    for (;;) {
      std::uint64_t needed = more;
      for (Job& job : running) needed += bytes_for(job, job.pending().size());
      if (needed <= free_bytes()) return true;
      if (!optional || needed <= free_bytes() + prefixes_.bytes(backend_)) {
        optional = false;
        if (prefixes_.evict()) continue;
      }
      if (!shed_spare_snapshots()) return false;
    }
  }

  [[gnu::cold]] void release(Job& job, bool was_running) {
    Sequence sequence = std::move(job.sequence);
    job.draft_sequence = {};
    job.rivals.clear();
    if (continued_ != nullptr && was_running) *continued_ = std::move(sequence);
  }

  /// A running job waits again, in front of `place`.
  [[gnu::cold]] void put_back(Jobs::iterator job, Jobs::iterator place) {
    release(*job, true);
    waiting.splice(place, running, job);
  }

  [[gnu::cold]] void give_up(Jobs& from, Jobs::iterator job) {
    job->error = cache_too_small((job->source.empty() ? job->prompt_tokens() : job->source.size()) + job->new_tokens,
                                 backend_.room());
    if (job->beams > 1) job->error += concat(", or fewer than ", job->beams, " beams");
    finish(from, job, FinishReason::error);
  }

  void admit() {
    size_t passed = 0, encoded = 0;
    for (auto next = waiting.begin(); next != waiting.end();) {
      const Load now = load();
      if (now.prefilling >= parallel_prompts && now.prefill_tokens >= prefill_budget(now)) return;
      if (!running.empty() && (now.rows + next->beams > options_.max_running || next->awaited_ends > ends_)) return;
      const auto job = next++;
      const Start start = try_to_start(job, next);
      if (start == Start::awaits_room || (start == Start::awaits_prefix && ++passed == most_passed)) return;
      encoded += job->source.size();
      if (encoded >= options_.step_tokens) return;
    }
  }

  [[gnu::cold]] Start try_to_start(Jobs::iterator job, Jobs::iterator next) {
    const bool alone = running.empty();
    if (job->source.empty()) {
      if (!open_from_prefix(*job)) return Start::awaits_prefix;
    } else if (make_room(backend_.cache_bytes_for_new(job->source.size(), job->ids.size()))) {
      job->sequence = backend_.new_sequence(job->source, job->adapter);
    } else {
      if (!alone) return Start::awaits_room;
      give_up(waiting, job);
      return Start::done;
    }
    running.splice(running.end(), waiting, job);
    if (!make_room(0, !alone) && !alone) {
      put_back(job, next);
      return Start::awaits_room;
    }
    if (std::exchange(job->started, true)) return Start::done;
    job->ids.reserve(job->ids.size() + std::min<size_t>(job->max_new_tokens, 4096));
    job->first_turn = std::chrono::steady_clock::now();
    if (job->client) job->completion().cached_tokens = job->sequence.size();
    totals.prompt_tokens += job->source.empty() ? job->ids.size() : job->source.size();
    totals.cached_tokens += job->sequence.size();
    return Start::done;
  }

  /// Gives the job the longest prefix that any sequence has, unless a running job is about to compute a much longer
  /// one: then it had better wait. A state can be shared only where a snapshot was left, so whichever job next passes
  /// the place where two prompts part stops there.
  [[gnu::cold]] bool open_from_prefix(Job& job) {
    PrefixMatch match{backend_, job.adapter, job.ids, job.first_wanted()};
    if (continued_ != nullptr) {
      match.consider(*continued_);
      job.sequence = std::move(*continued_);
    } else {
      prefixes_.search(match);
      size_t coming = 0;
      Job* leader = nullptr;
      for (Job& other : running) {
        if (other.adapter != job.adapter) continue;
        match.consider(other.sequence);
        const size_t common = other.pending().size() > 1 ? common_prefix(match.ids.first(match.most), other.ids) : 0;
        if (common > other.sequence.size() && common > coming) coming = common, leader = &other;
      }
      if (coming >= match.tokens + PrefixCache::shortest || (coming > match.tokens && coming == leader->branch)) {
        if (recurrent_) leader->branch = std::min(coming, leader->next_stop());
        return false;
      }
      const bool lost = recurrent_ && match.longest_common >= match.tokens + 2 * page_positions;
      job.branch = lost ? match.longest_common : 0;
      if (match.tokens < least_shared) match.tokens = 0;
      job.sequence = match.tokens > 0 ? match.best->fork() : backend_.new_sequence({}, job.adapter);
    }
    job.sequence.truncate(match.tokens);
    return true;
  }

  /// Decoding jobs get their token. Half of the rest goes to the shortest prompt, and what remains by age.
  void share_out_tokens() {
    size_t left = prefill_budget(load());
    Job* shortest = nullptr;
    for (Job& job : running) {
      const size_t tokens = job.pending().size();
      job.part = tokens == 1 ? 1 : 0;
      if (tokens > 1 && (shortest == nullptr || tokens < shortest->pending().size())) shortest = &job;
    }
    if (shortest == nullptr) return;

    const Room room = backend_.room();
    size_t spare_rows = room.result_rows - load().rows;
    const auto give = [&](Job& job, size_t tokens) {
      tokens = std::min(tokens, job.next_stop() - job.sequence.size() - job.part);
      if (job.unscored > 0) {
        const size_t own_row = job.part == 0 && tokens > 0 ? 1 : 0;
        tokens = std::min(tokens, spare_rows + own_row);
        spare_rows -= tokens - own_row;
      }
      job.part += tokens;
      left -= tokens;
    };
    give(*shortest, left / 2);
    for (Job& job : running) give(job, left);
    for (Job& job : running) align_with_rope(job, room.short_rope_length);
  }

  /// A part that ends before the long frequencies start would only be computed again. But a token is scored as it would
  /// have been generated, so its frequencies must not depend on where its part ends.
  static void align_with_rope(Job& job, size_t short_length) {
    const size_t done = job.sequence.size();
    if (job.part == 0 || job.ids.size() <= short_length || done >= short_length) return;
    job.part = job.unscored > 0 ? std::min(job.part, short_length - done) : std::max(job.part, short_length + 1 - done);
  }

  /// A window takes more pages for many tokens at once than for few. So a job that is alone may fit in smaller parts.
  void shrink_to_fit() {
    Job& job = running.front();
    for (; !part_fits(job); job.part /= 2) {
      if (job.part == 1) return give_up(running, running.begin());
    }
  }

  [[nodiscard]] bool worth_keeping(const Sequence& sequence) const {
    return options_.prefix_tokens > 0 && sequence.size() >= PrefixCache::shortest;
  }

  [[gnu::cold]] void keep(Sequence sequence) {
    prefixes_.keep(backend_, std::move(sequence));
    while (prefixes_.size() > 1 && (prefixes_.positions(backend_) > options_.prefix_tokens || crowds_out_snapshots()))
      prefixes_.evict();
  }

  /// Without its spare snapshots, the next prompt would be of little use as a prefix.
  [[nodiscard]] bool crowds_out_snapshots() const {
    const Room room = backend_.room();
    return recurrent_ && room.free_cache_bytes < room_beside_snapshots(room.cache_bytes) + 3 * room.state_bytes;
  }

  Backend& backend_;
  SchedulerOptions options_;
  Sequence* continued_;
  bool recurrent_;
  size_t ends_ = 0;
  PrefixCache prefixes_;
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
