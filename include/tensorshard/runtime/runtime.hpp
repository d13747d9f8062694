// The backend of every engine: the ranks that this process runs, on one pool of threads.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tensorshard/comm/erase.hpp"
#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/core/thread_pool.hpp"
#include "tensorshard/runtime/address_space.hpp"
#include "tensorshard/runtime/draft_setup.hpp"
#include "tensorshard/runtime/idle_overrides.hpp"
#include "tensorshard/runtime/matrix_units.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/runtime/rank.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Runtime final : public Backend {
 public:
  /// With a `world`, this is one of its ranks. Without one, it runs all the ranks itself.
  Runtime(const std::filesystem::path& folder, const std::vector<Family>& families, const Kernels& kernels,
          const Options& options, std::unique_ptr<Exchange> world)
      : kernels_(kernels) {
    if (world) exchanges_.push_back(std::move(world));
    const FlushDenormals mode;  // The config's numbers and the rotary frequencies are rounded here.
    try {
      start(folder, families, options);
    } catch (...) {
      abandon(current_cause());
      throw;
    }
  }

  /// The draft model of `main`, on its threads and ranks. `folder` is that of `main`.
  Runtime(const Runtime& main, const std::filesystem::path& folder, const std::vector<Family>& families,
          const Options& options)
      : kernels_(*options.draft.kernels),
        exchanges_(main.exchanges_),
        pool_(main.pool_),
        main_(&main),
        is_copy_(options.draft.folder.empty()) {
    start(is_copy_ ? folder : options.draft.folder, families, draft_model_options(options, main.kernels_.dtype));
  }

  [[nodiscard]] const ModelInfo& info() const override { return info_; }

  Sequence new_sequence(std::span<const TokenId> source) override {
    Sequence sequence = planner_->open(source);
    if (!source.empty()) run_plan();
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

  [[nodiscard]] Room room() const override {
    Room room = planner_->room();
    room.result_rows = result_rows_;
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

  [[gnu::cold]] void start(const std::filesystem::path& folder, const std::vector<Family>& families,
                           const Options& options) {
    require_instructions();
    if (options.chunk == 0) fail<InvalidArgument>("a chunk must have at least one token");
    const Config config = read_model_config(folder, options);
    model_ = std::make_unique<Architecture>(recognize(families, config));
    info_ = describe_model(folder, config, *model_, options.overrides, options.on_warning);
    info_.dtype = kernels_.dtype;
    warn_of_idle_overrides(folder, config, *model_, options);

    const Machine machine = Machine::detect();
    main_ != nullptr ? join(*main_) : start_threads(machine, options);
    Partition partition(info_.ranks, options.sharding, options.expert_groups, options.shares);

    const std::unique_ptr<Checkpoint> checkpoint =
        options.random_weights ? nullptr : open_weights(folder, config, *model_, options.on_warning);
    plan_ =
        std::make_unique<ModelPlan>(graph_for_inference(*model_, checkpoint.get(), kernels_, options),
                                    std::move(partition), is_copy_ ? main_->kernels_ : kernels_, options.cache_dtype);
    if (is_copy_ && checkpoint) check_draft_copy(checkpoint->saved_dtype(), kernels_);
    const TensorSource source(checkpoint.get(), plan_->graph.table.parameters, model_->names.prefix, folder);
    if (checkpoint) warn_of_unused(*checkpoint, *model_, source.stored_names(), folder, options.on_warning);

    if (options.on_warning) warn_if_slow(options.on_warning);
    start_matrix_units(kernels_, options);
    const MemoryPlan memory(*plan_, options, shifted({0, exchanges_.size()}, info_.rank), info_.threads);
    for (const auto& end : exchanges_) {
      ranks_.push_back(std::make_unique<Rank>(*plan_, *end, info_.threads, memory.ranks[ranks_.size()]));
      source.require(ranks_.back()->list());
      for (const MatrixLoad& matrix : ranks_.back()->list().matrices) matrix_bytes_ += matrix.bytes();
    }
    introduce_ranks();
    for (const Residency& rank : memory.ranks) resident_bytes_ += rank.resident_bytes;
    start_drafts(folder, families, options);
    const std::uint64_t own_cache = reserve_cache(machine, memory, options);
    open_streams(options);
    result_rows_ = options.max_memory > 0 ? budgeted_result_rows : std::max(options.chunk, budgeted_result_rows);
    const std::uint64_t cache = agree_with_peers(own_cache, options);
    if (options.max_memory > 0) budget_ = {options.chunk, options.on_warning};
    if (!is_copy_) planner_ = std::make_shared<StepPlanner>(*model_, *plan_, cache, options.chunk);
    if (draft_ && draft_->is_copy_) lend_cache(*draft_);
    load(source, checkpoint ? checkpoint->file_count() : 0, options.on_progress);
    if (options.on_warning) warn_of_spill(options.on_warning);
  }

  [[gnu::cold]] void start_drafts(const std::filesystem::path& folder, const std::vector<Family>& families,
                                  const Options& options) {
    const bool recurrent = plan_->graph.is_recurrent();
    const bool wants_model = options.draft.kernels != nullptr;
    if (!wants_model && !options.draft.folder.empty())
      fail<InvalidArgument>("a Draft with a folder must come from draft_model()");
    if (recurrent && (wants_model || main_ != nullptr))
      fail<Unsupported>(model_->name, " has a recurrent state, so it can neither be a draft model nor have one");
    looks_up_ = options.draft.lookup && !recurrent;
    if (!wants_model) return;
    draft_ = std::make_unique<Runtime>(*this, folder, families, options);
    if (options.on_warning && draft_->matrix_bytes_ >= matrix_bytes_)
      options.on_warning("the draft model is no smaller than the model, so it is unlikely to help");
  }

  [[gnu::cold]] void join(const Runtime& main) {
    check_draft_model(info_, main.info_);
    info_.ranks = main.info_.ranks;
    info_.rank = main.info_.rank;
    info_.threads = main.info_.threads;
  }

  /// A copy reads the keys and values that this model wrote, so it needs no prefill, and guesses better.
  [[gnu::cold]] void lend_cache(Runtime& copy) const {
    copy.planner_ = planner_;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) copy.ranks_[rank]->share_cache(*ranks_[rank]);
  }

  void warn_if_slow(const WarningCallback& warn) const {
    if (slower_than_need_be()) {
      warn(slow_path_warning);
    } else if (!kernels_.native) {
      warn(concat("this CPU does not multiply ", kernels_.dtype, ", so it is emulated; ", kernels_.faster,
                  " is faster"));
    }
  }

  /// From a third more on, 12 bits take as much as 16.
  void warn_of_spill(const WarningCallback& warn) const {
    size_t spilled = 0;
    for (const auto& rank : ranks_) spilled += rank->spilled_bytes();
    if (spilled <= matrix_bytes_ / 3) return;
    warn(concat("these weights vary too widely for 12 bits, and take ", 100 * spilled / matrix_bytes_,
                "% more memory than planned: plain bf16 would take less"));
  }

  [[gnu::cold]] void start_threads(const Machine& machine, const Options& options) {
    PlacementRequest request{.ranks = options.ranks, .threads = options.threads};
    if (!exchanges_.empty()) request = {1, options.threads, exchanges_[0]->host_rank(), exchanges_[0]->host_size()};
    const Placement placement = place(machine, request);
    if (!placement.warning.empty() && options.on_warning) options.on_warning(placement.warning);
    if (exchanges_.empty()) {
      own_group_ = comm::Shm::create(placement.ranks);
      for (comm::Shm& end : own_group_) exchanges_.push_back(erase(end));
    }
    pool_ = std::make_shared<ThreadPool>(placement.cpus);
    info_.ranks = exchanges_[0]->size();
    info_.rank = exchanges_[0]->rank();
    info_.threads = placement.threads;
  }

  /// Each starts with its next neighbour, so that the ranks that steal tasks spread out.
  void introduce_ranks() {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      for (size_t step = 1; step < ranks_.size(); ++step)
        ranks_[rank]->add_sibling(*ranks_[(rank + step) % ranks_.size()]);
    }
  }

  [[gnu::cold]] void open_streams(const Options& options) {
    const std::filesystem::path folder =
        options.scratch_folder.empty() ? default_scratch_folder() : options.scratch_folder;
    bool streams = false;
    for (const auto& rank : ranks_) streams = rank->open_stream(folder) || streams;
    if (streams && options.on_warning && is_in_memory(folder)) {
      report(options.on_warning,
             concat(folder, " is in memory, so streaming from it saves none: choose a scratch folder on a disk"));
    }
  }

  /// Returns the budget that all the ranks here have room for, in the prices of `CacheCosts`.
  [[gnu::cold]] std::uint64_t reserve_cache(const Machine& machine, const MemoryPlan& memory, const Options& options) {
    const Runtime* partner = main_ != nullptr ? main_ : draft_.get();
    const std::uint64_t weights = resident_bytes_ + (partner != nullptr ? partner->resident_bytes_ : 0);
    // The other processes of this host are about to load as much, unless the shares differ.
    const size_t processes = has_peers() && options.shares.empty() ? exchanges_[0]->host_size() : 1;
    if (weights * processes > machine.available_memory) {
      fail<OutOfMemory>("the weights need ", weights * processes >> 20U, " MiB as ", kernels_.dtype, ", but only ",
                        machine.available_memory >> 20U, " MiB of memory is available: stream them from disk under ",
                        options.max_memory > 0 ? "a lower " : "a ",
                        "memory budget, or use a smaller dtype or more hosts");
    }
    if (is_copy_) return 0;
    std::uint64_t budget = options.cache_bytes > 0
                               ? options.cache_bytes
                               : (machine.available_memory - weights * processes) / exchanges_[0]->host_size();
    const CacheCosts& costs = plan_->cache;
    if (partner != nullptr && !partner->is_copy_) {  // The two caches hold equally many positions.
      budget =
          budget / (costs.decoder_page_bytes + partner->plan_->cache.decoder_page_bytes) * costs.decoder_page_bytes;
    }
    std::uint64_t most = PagePool::largest_budget(costs.page_bytes);
    if (memory.cache_pages > 0) most = std::min<std::uint64_t>(most, memory.cache_pages * costs.decoder_page_bytes);
    for (const auto& rank : ranks_) {
      const double share = costs.share(rank->exchange().rank());
      if (static_cast<double>(budget) < share * static_cast<double>(most)) {
        most = static_cast<std::uint64_t>(static_cast<double>(budget) / share);
      }
      if (most < costs.decoder_page_bytes) {
        fail<OutOfMemory>("a cache of ", budget, " bytes cannot hold one page, which takes ",
                          std::llround(share * static_cast<double>(costs.decoder_page_bytes)));
      }
    }
    // A draft model is loaded first, so by the main model's turn it has its address space.
    most = fit_address_space(most, costs, shifted({0, ranks_.size()}, info_.rank),
                             main_ != nullptr ? weights : resident_bytes_, exchanges_[0]->host_size(), options);
    for (const auto& rank : ranks_) most = rank->reserve_cache(most);
    return most;
  }

  /// Checks that all ranks will compute alike, and settles on the least room that any has. Returns that of the cache.
  [[gnu::cold]] std::uint64_t agree_with_peers(std::uint64_t cache, const Options& options) {
    if (!has_peers()) return cache;
    std::string setup =
        concat(kernels_.instruction_set, ", compiler ", __VERSION__, ", ", model_->name, " ", model_->layers, " x ",
               model_->hidden, " as ", kernels_.dtype, ", ", plan_->partition.sharding_name(), ", expert groups ",
               options.expert_groups, ", chunk ", options.chunk);
    setup += concat(looks_up_ ? ", lookup" : "", draft_ ? ", a draft model" : "", is_copy_ ? ", a copy" : "");
    setup += model_->tied ? ", tied head" : "";
    if (options.cache_dtype.kernel != nullptr) setup += concat(", ", options.cache_dtype.name, " cache");
    for (const size_t share : options.shares) setup += concat(", share ", share);
    for (const auto& [names, kernels] : options.matrix_dtypes) setup += concat(", ", names, " as ", kernels->dtype);
    setup.resize(1024);
    std::string first = setup;
    broadcast(std::span(first));
    if (first != setup) {
      fail<InvalidArgument>("rank ", info_.rank, " runs (", setup.c_str(), ") but rank 0 runs (", first.c_str(),
                            "): ", same_setup_remedy);
    }
    result_rows_ = std::ranges::min(exchange().all_values<std::uint64_t>(result_rows_));
    return std::ranges::min(exchange().all_values(cache));
  }

  void load(const TensorSource& source, size_t files, const ProgressCallback& on_progress) {
    Progress progress{.task = main_ != nullptr ? "loading the draft model" : "loading", .files = files};
    progress.bytes_total = matrix_bytes_;
    report(on_progress, progress);
    std::mutex mutex;
    bool stopped = false;
    in_parallel([&](Rank& rank, size_t thread) {
      rank.load(thread, source, [&](size_t bytes) {
        if (!on_progress) return;
        const std::lock_guard lock(mutex);
        if (std::exchange(stopped, true)) fail<BarrierAborted>("another thread was stopped");
        progress.bytes_done += bytes;
        report(on_progress, progress);
        stopped = false;
      });
    });
  }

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
  ModelInfo info_;
  std::vector<comm::Shm> own_group_;
  std::vector<std::shared_ptr<Exchange>> exchanges_;  // One for each rank here.
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<StepPlanner> planner_;
  std::vector<Result> results_;
  size_t result_rows_ = 0, steps_begun_ = 0;
  size_t matrix_bytes_ = 0, resident_bytes_ = 0;  // Of the ranks here. The first counts those on disk too.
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
