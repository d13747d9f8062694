// The backend of every engine: the ranks that this process runs, on one pool of threads. start_up.hpp defines
// how it is constructed.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <vector>

#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/machine.hpp"
#include "tensorshard/core/thread_pool.hpp"
#include "tensorshard/layers/family.hpp"
#include "tensorshard/runtime/rank.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Runtime final : public Backend {
 public:
  /// With a `world`, this is one of its ranks. Without one, it runs all the ranks itself.
  Runtime(const std::filesystem::path& folder, const std::vector<Family>& families, const Kernels& kernels,
          const Options& options, std::unique_ptr<Exchange> world);

  /// The draft model of `main`, on its threads and ranks. `folder` is that of `main`.
  Runtime(const Runtime& main, const std::filesystem::path& folder, const std::vector<Family>& families,
          const Options& options);

  [[nodiscard]] const ModelInfo& info() const override { return info_; }

  Sequence new_sequence(std::span<const TokenId> source, AdapterId adapter) override {
    Sequence sequence = planner_->open(source, adapter);
    if (!source.empty()) run_plan();
    return sequence;
  }

  Sequence new_audio_sequence(MatrixView<const float> frames, AdapterId adapter) override {
    Sequence sequence = planner_->open_audio(frames, adapter);
    run_plan();
    return sequence;
  }

  std::span<const Result> step(std::span<const Request> requests) override {
    with_admitted(requests, [&] {
      results_.resize(requests.size());
      run_plan();
      collect_results(requests);
    });
    return results_;
  }

  MatrixView<const float> encode(std::span<const EncoderInput> texts) override {
    planner_->admit(texts, ranks_[0]->has_solo_passes() ? SoloPasses::tokens : planner_->plan().chunk);
    ++steps_begun_;
    run_plan();
    const StepPlan& plan = planner_->plan();
    const MatrixView<const float> all = info_.task == Task::embed ? ranks_[0]->hidden() : ranks_[0]->logits();
    const MatrixView<const float> rows = all.block({0, plan.hidden_rows + plan.logit_rows}, {0, all.columns});
    for (size_t row = 0; row < rows.rows; ++row) require_finite(kernels_.rows.all_finite(rows[row]));
    return rows;
  }

  [[nodiscard]] Room room() const override {
    Room room = planner_->room();
    room.result_rows = result_rows_;
    // Several passes for each thread, unless each row has a whole vocabulary.
    if (ranks_[0]->has_solo_passes() && info_.head != HeadKind::masked_word)
      room.result_rows = room.chunk * std::max<size_t>(64, 4 * info_.threads);
    return room;
  }

  void check_prompt(std::span<const TokenId> ids) const override { planner_->check_ids(ids, 0); }
  void check_sequence(const Sequence* sequence) const override { planner_->check_sequence(sequence); }

  [[nodiscard]] std::uint64_t cache_bytes_for(const Request& request) const override {
    return planner_->bytes_for(request);
  }

  [[nodiscard]] std::uint64_t cache_bytes_for_new(size_t source_tokens, size_t tokens) const override {
    return planner_->bytes_for_new(source_tokens, tokens);
  }

  [[nodiscard]] std::uint64_t cache_bytes_freed_by(const std::list<Sequence>& sequences) const override {
    return planner_->bytes_freed_by(sequences);
  }

  [[nodiscard]] size_t cache_positions_freed_by(const std::list<Sequence>& sequences) const override {
    return planner_->positions_freed_by(sequences);
  }

  [[nodiscard]] size_t reusable_tokens(const Sequence& sequence, size_t kept, size_t length) const override {
    return planner_->reusable_tokens(sequence, kept, length);
  }

  [[nodiscard]] float log_sum_exp(std::span<const float> logits) const override {
    const FlushDenormals mode;
    return kernels_.rows.log_sum_exp(logits);
  }

  [[nodiscard]] size_t steps_begun() const override { return steps_begun_; }

  [[nodiscard]] DraftSources draft_sources() const override {
    if (!draft_) return {looks_up_};
    return {looks_up_, draft_.get(), draft_->is_copy_,
            static_cast<double>(draft_->matrix_bytes_) / static_cast<double>(std::max<size_t>(matrix_bytes_, 1))};
  }

  std::vector<float> time_communication(FunctionRef<void()> work) override {
    for (const auto& rank : ranks_) rank->communication() = {.on = true};
    work();
    std::vector<float> seconds(info_.ranks);
    for (const auto& rank : ranks_) {
      seconds[rank->exchange().rank()] = static_cast<float>(std::exchange(rank->communication(), {}).seconds);
    }
    return has_peers() ? exchange().all_values(seconds[info_.rank]) : seconds;
  }

  [[nodiscard]] bool has_peers() const override {
    return !exchanges_.empty() && exchanges_.size() < exchanges_[0]->size();
  }

  MatrixView<const Candidate> step_and_nominate(std::span<const Request> requests, size_t count,
                                                Nominate nominate) override {
    MatrixView<const Candidate> candidates;
    with_admitted(requests, [&] {
      run_plan(/*gather_logits=*/false);
      try {
        candidates = ranks_[0]->gather_candidates(planner_->plan().logit_rows, count, nominate);
      } catch (...) {
        abandon(current_cause());
        throw;
      }
      for (const Candidate& each : std::span(candidates.data, candidates.rows * candidates.columns)) {
        require_finite(!std::isnan(each.score));
      }
    });
    return candidates;
  }

  void abandon(std::string_view cause) noexcept override {
    if (has_peers()) exchanges_[0]->abort(cause);
  }

 private:
  [[nodiscard]] Exchange& exchange() const override { return *exchanges_[0]; }

  // These are in start_up.hpp.
  [[gnu::cold]] void start(const std::filesystem::path& folder, const std::vector<Family>& families,
                           const Options& options);
  [[gnu::cold]] void start_drafts(const std::filesystem::path& folder, const std::vector<Family>& families,
                                  const Options& options);
  [[gnu::cold]] void join(const Runtime& main);
  [[gnu::cold]] void lend_cache(Runtime& copy) const;
  [[gnu::cold]] void warn_if_slow(const WarningCallback& warn) const;
  [[gnu::cold]] void warn_of_spill(const WarningCallback& warn) const;
  [[gnu::cold]] void start_threads(const Machine& machine, const Options& options);
  [[gnu::cold]] void introduce_ranks();
  [[gnu::cold]] void open_devices(const Options& options);
  [[gnu::cold]] void open_streams(const Options& options);
  [[gnu::cold]] std::uint64_t reserve_cache(const Machine& machine, const MemoryPlan& memory, const Options& options);
  [[gnu::cold]] std::uint64_t agree_with_peers(std::uint64_t cache, const Options& options);
  [[gnu::cold]] void load(const TensorSource& source, const BoundAdapters& adapters, size_t files,
                          const ProgressCallback& on_progress);

  void in_parallel(FunctionRef<void(Rank&, size_t thread)> work) {
    pool_->run([&](size_t worker) {
      const FlushDenormals mode;
      Rank& rank = *ranks_[worker / info_.threads];
      try {
        work(rank, worker % info_.threads);
      } catch (...) {
        rank.abort(current_cause());
        throw;
      }
    });
  }

  void with_admitted(std::span<const Request> requests, FunctionRef<void()> work) {
    planner_->admit(requests);
    ++steps_begun_;
    try {
      work();
    } catch (...) {
      StepPlanner::withdraw(requests);
      throw;
    }
  }

  void warn_beyond_budget(const StepPlan& plan) {
    const size_t rows = std::max(plan.logit_rows, plan.hidden_rows);
    const size_t tokens = plan.longest_pass();
    if (rows <= budgeted_result_rows && tokens <= budget_.tokens) return;
    std::exchange(budget_.warn, {})(concat("the memory budget covers ", budget_.tokens, " tokens in a pass and ",
                                           budgeted_result_rows, " rows of results, so a step with ", tokens, " and ",
                                           rows, " may exceed it"));
  }

  void run_plan(bool gather_logits = true) {
    in_parallel([&](Rank& rank, size_t thread) { rank.run(thread, planner_->plan(), gather_logits); });
    // Only now, for if the callback threw earlier, the sequences would keep pages that were never written.
    if (budget_.warn) warn_beyond_budget(planner_->plan());
  }

  void collect_results(std::span<const Request> requests) {
    Range logit_rows, hidden_rows;
    const auto next = [](MatrixView<const float> all, Range& rows, size_t count) {
      rows = {rows.last, rows.last + count};
      return all.block(rows, {0, all.columns});
    };
    for (size_t index = 0; index < requests.size(); ++index) {
      const Request& request = requests[index];
      results_[index] = {next(ranks_[0]->logits(), logit_rows, result_rows(request.logits, request.ids.size())),
                         next(ranks_[0]->hidden(), hidden_rows, result_rows(request.hidden, request.ids.size()))};
    }
    for (size_t row = 0; row < logit_rows.last; ++row)
      require_finite(kernels_.rows.all_finite(ranks_[0]->logits()[row]));
  }

  void require_finite(bool finite) const {
    if (!finite)
      fail<NotFinite>("the logits are not finite: the weights are damaged, or too large for ", kernels_.dtype);
  }

  const Kernels& kernels_;
  std::unique_ptr<Architecture> model_;
  std::unique_ptr<ModelPlan> plan_;
  DevicePlan device_;
  ModelInfo info_;
  std::vector<comm::Shm> own_group_;
  std::vector<std::shared_ptr<Exchange>> exchanges_;  // One for each rank here.
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<StepPlanner> planner_;
  std::vector<Result> results_;
  size_t result_rows_ = 0, steps_begun_ = 0;
  size_t matrix_bytes_ = 0,
         resident_bytes_ = 0;  // Of the ranks here. The first counts those on a disk or a device too.
  struct {
    size_t tokens = 0;
    WarningCallback warn;  // Set under a memory budget, until it has been used.
  } budget_;
  bool looks_up_ = false;
  std::unique_ptr<Runtime> draft_;
  const Runtime* main_ = nullptr;  // Set if this is a draft model,
  bool is_copy_ = false;           // which may be the main one in another dtype.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
