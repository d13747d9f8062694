// Continuous batching: jobs take turns within the cache and the rows of a step.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/generate/sampler.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

enum class FinishReason : std::uint8_t { length, end_token, stop_string, cancelled, error };

namespace detail {

/// A prompt to continue. What it points to must last until it has finished.
struct Job {
  size_t tag = 0;  ///< The caller's name for it.
  std::span<const TokenId> prompt{};
  Sampler* sampler = nullptr;  ///< Jobs with the same settings may share one.
  size_t max_new_tokens = 0;
  std::optional<float> max_seconds{};  ///< From its first turn.
  std::uint64_t seed = 0;
};

/// A job, and how far it has come.
struct JobState : Job {
  std::vector<TokenId> ids{};  ///< The decoder's: the prompt or the start token, and then the new ones.
  size_t new_tokens = 0;
  FinishReason finish_reason = FinishReason::length;
  std::string error{};
  Sequence sequence{};  ///< Has pages only while the job is running.
  std::chrono::steady_clock::time_point first_turn{};

  [[nodiscard]] History history() const { return {ids, prompt, new_tokens, new_tokens + 1 == max_new_tokens}; }
  /// The tokens that the sequence lacks.
  [[nodiscard]] std::span<const TokenId> pending() const { return std::span(ids).subspan(sequence.size()); }
};

/// What becomes of a job in a step. One that gets no token must finish.
struct Decision {
  std::optional<TokenId> id{};
  std::optional<FinishReason> finish{};
};

/// Sees what is proposed for the job with a tag, and returns what holds.
using Judge = FunctionRef<Decision(size_t tag, Decision proposed)>;

/// Jobs start in the order of their arrival, as soon as their tokens fit in the cache. When the running ones outgrow
/// it, the youngest give up their pages, and compute them again in their next turn. That changes no bit.
///
/// With several engines, each has a scheduler and makes the same calls. Their caches are alike, so all admit and
/// preempt alike. Rank 0 alone samples and judges. Where few tokens can be drawn, each rank sends it only its best.
class BatchScheduler {
 public:
  /// No other thread can use the engine while this lasts.
  explicit BatchScheduler(Engine& engine) : engine_(engine), backend_(backend_of(engine)), claim_(backend_.claim()) {}

  /// Throws `InvalidArgument` if the model cannot take the prompt.
  [[gnu::cold]] void submit(const Job& job) {
    if (job.prompt.empty()) fail<InvalidArgument>("there are no tokens to continue");
    if (job.max_new_tokens > 0) backend_.check_prompt(job.prompt);
    static_cast<Job&>((job.max_new_tokens > 0 ? waiting_ : finished_).emplace_back()) = job;
  }

  [[nodiscard]] bool idle() const { return running_.empty() && waiting_.empty(); }

  /// Gives each running job a token. `judge` may use the engine.
  void step(Judge judge) {
    admit(preempt());
    if (running_.empty()) return;
    list_rows();
    run_and_decide(judge);
    backend_.broadcast(std::span(decisions_));

    auto next = running_.begin();
    for (const auto& [id, reason] : decisions_) {
      const auto job = next++;
      if (id) {
        job->ids.push_back(*id);
        ++job->new_tokens;
      }
      if (reason) finish(running_, job, *reason);
    }
  }

  void cancel_all() {
    for (Jobs* jobs : {&running_, &waiting_}) {
      while (!jobs->empty()) finish(*jobs, jobs->begin(), FinishReason::cancelled);
    }
  }

  /// Those that have ended since the last call. One that the cache cannot hold even alone has an error.
  std::list<JobState> take_finished() { return std::exchange(finished_, {}); }

 private:
  using Jobs = std::list<JobState>;

  [[nodiscard]] std::uint64_t free_bytes() const { return backend_.room().free_cache_bytes; }

  [[gnu::noinline]] [[nodiscard]] std::uint64_t bytes_for(JobState& job, size_t tokens = ~size_t{0}) const {
    return backend_.cache_bytes_for({&job.sequence, job.pending().first(std::min(tokens, job.pending().size()))});
  }

  [[gnu::cold, gnu::noinline]] static void release(JobState& job) { job.sequence = {}; }

  [[gnu::noinline]] void finish(Jobs& from, Jobs::iterator job, FinishReason reason) {
    job->finish_reason = reason;
    release(*job);
    finished_.splice(finished_.end(), from, job);
  }

  [[gnu::cold]] void give_up(Jobs& from) {
    JobState& job = from.front();
    job.error = concat(job.prompt.size() + job.new_tokens, " tokens do not fit in the cache, which has ",
                       backend_.room().cache_positions, " positions in all: use fewer tokens, or a larger cache");
    finish(from, from.begin(), FinishReason::error);
  }

  /// Makes room for the running jobs' next tokens, and returns the bytes that these will take.
  std::uint64_t preempt() {
    std::uint64_t reserved = 0;
    for (JobState& job : running_) reserved += bytes_for(job);
    while (reserved > free_bytes()) {
      reserved -= bytes_for(running_.back());
      if (running_.size() == 1) {
        give_up(running_);
      } else {
        too_little_ = 0;
        release(running_.back());
        waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
      }
    }
    return reserved;
  }

  void admit(std::uint64_t reserved) {
    const Room room = backend_.room();
    while (!waiting_.empty() && running_.size() < room.result_rows) {
      if (!running_.empty() && free_bytes() - reserved <= too_little_) return;
      JobState& job = waiting_.front();
      const std::uint64_t needed = open(job, reserved);
      too_little_ = 0;
      if (reserved + needed <= free_bytes()) {
        reserved += needed;
        running_.splice(running_.end(), waiting_, waiting_.begin());
      } else if (running_.empty() || (job.new_tokens == 0 && needed > room.cache_bytes)) {
        give_up(waiting_);
      } else {
        release(job);
        too_little_ = free_bytes() - reserved;
        return;
      }
    }
  }

  /// Starts the job's sequence if there is room for its source, and returns the bytes that it still needs.
  [[gnu::cold]] std::uint64_t open(JobState& job, std::uint64_t reserved) {
    const ModelInfo& info = engine_.info();
    const std::span<const TokenId> source = info.has_encoder ? job.prompt : std::span<const TokenId>();
    if (const std::uint64_t bytes = backend_.cache_bytes_for_source(source.size()); reserved + bytes > free_bytes())
      return bytes;
    if (job.new_tokens == 0) {
      const std::span<const TokenId> given = info.has_encoder ? std::span(&info.decoder_start, 1) : job.prompt;
      job.ids.reserve(given.size() + std::min<size_t>(job.max_new_tokens, 4096));
      job.ids.assign(given.begin(), given.end());
      job.first_turn = std::chrono::steady_clock::now();
    }
    job.sequence = engine_.new_sequence(source);
    if (running_.empty()) recompute_in_parts(job);
    return bytes_for(job);
  }

  /// A sliding window takes more pages for many tokens at once than it did for one at a time. So a job that was
  /// preempted may fit again only in parts, at worst in those of its first run.
  [[gnu::cold]] void recompute_in_parts(JobState& job) {
    while (bytes_for(job) > free_bytes()) {
      const size_t all = job.pending().size(), least = all > job.new_tokens ? all - job.new_tokens : 1;
      size_t part = all;
      while (part > least && bytes_for(job, part) > free_bytes()) part = std::max(part / 2, least);
      if (bytes_for(job, part) > free_bytes()) return;
      engine_.forward(job.sequence, job.pending().first(part), Rows::none);
    }
  }

  void list_rows() {
    rows_.clear();
    requests_.clear();
    for (JobState& job : running_) {
      rows_.push_back(&job);
      requests_.push_back({&job.sequence, job.pending()});
    }
    decisions_.resize(rows_.size());
  }

  /// How many candidates each rank sends for a row, or 0 for all its logits.
  [[nodiscard]] size_t list_width() const {
    if (!backend_.has_peers()) return 0;
    size_t widest = 0;
    for (const JobState* job : rows_) {
      const size_t width = job->sampler->list_width(engine_.info().vocabulary, engine_.info().ranks);
      if (width == 0) return 0;
      widest = std::max(widest, width);
    }
    return widest;
  }

  void run_and_decide(Judge judge) {
    std::span<const Result> results;
    MatrixView<const Candidate> lists;
    const size_t width = list_width();
    if (width == 0) {
      results = engine_.step(requests_);
    } else {
      lists = backend_.step_and_nominate(requests_, width, [&](size_t row, auto slice, size_t first_id, auto list) {
        rows_[row]->sampler->nominate(slice, first_id, rows_[row]->history(), list);
      });
    }
    if (engine_.info().rank != 0) return;
    try {
      for (size_t row = 0; row < rows_.size(); ++row) {
        const JobState& job = *rows_[row];
        const TokenId id = width == 0 ? job.sampler->pick(results[row].logits[0], job.history(), job.seed)
                                      : job.sampler->elect(lists[row], job.history(), job.seed);
        decisions_[row] = {id, ending(job, id)};
      }
      // Only now, since a step of the judge's own would overwrite the logits.
      for (size_t row = 0; row < rows_.size(); ++row) decisions_[row] = judge(rows_[row]->tag, decisions_[row]);
    } catch (...) {
      backend_.abandon(current_cause());
      throw;
    }
  }

  [[nodiscard]] std::optional<FinishReason> ending(const JobState& job, TokenId id) const {
    if (job.sampler->is_end(id)) return FinishReason::end_token;
    const bool late = job.max_seconds && std::chrono::steady_clock::now() - job.first_turn >
                                             std::chrono::duration<float>(*job.max_seconds);
    if (late || job.history().last || job.ids.size() == engine_.info().position_limit) return FinishReason::length;
    return std::nullopt;
  }

  Engine& engine_;
  Backend& backend_;
  std::unique_lock<std::recursive_mutex> claim_;
  Jobs waiting_, running_, finished_;
  std::uint64_t too_little_ = 0;  // Free bytes that the first waiting job is known not to fit in.
  std::vector<JobState*> rows_;   // These three are for one step.
  std::vector<Request> requests_;
  std::vector<Decision> decisions_;
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
