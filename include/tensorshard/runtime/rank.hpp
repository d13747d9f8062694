// One rank: its weights, its part of the cache, and its team of threads.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "tensorshard/runtime/adapters/adapter_loader.hpp"
#include "tensorshard/runtime/execute/interpreter.hpp"
#include "tensorshard/runtime/loader.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"
#include "tensorshard/runtime/solo_passes.hpp"
#include "tensorshard/runtime/step_planner.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Members that take a `thread` are called by all the team's threads at once.
class Rank {
 public:
  Rank(const ModelPlan& plan, Exchange& exchange, size_t threads, Residency residency)
      : team_(exchange, threads),
        plan_(plan),
        residency_(std::move(residency)),
        list_(plan.graph, plan.partition, exchange.rank(), nullptr, residency_.streamed),
        spills_(threads) {}

  [[nodiscard]] Exchange& exchange() const { return team_.exchange; }
  [[nodiscard]] Meter& communication() { return team_.communication; }
  [[nodiscard]] const LoadList& list() const { return list_; }
  [[nodiscard]] MatrixView<const float> logits() const { return logits_; }
  [[nodiscard]] MatrixView<const float> hidden() const { return hidden_; }

  [[nodiscard]] size_t spilled_bytes() const {
    size_t bytes = 0;
    for (const Spill& spill : spills_) bytes += spill.size();
    return bytes;
  }

  /// For a rank that gathers into the same matrices as this one.
  void add_sibling(Rank& other) { team_.siblings.push_back(&other.team_); }

  /// Comes before `load`, on a thread that is not pinned, since the readers inherit its CPUs. Returns whether any
  /// matrix will stream.
  [[gnu::cold]] bool open_stream(const std::filesystem::path& scratch_folder) {
    ChunkTable table(list_, residency_.streamed);
    if (table.chunks.empty()) return false;
    stream_ = std::make_unique<DiskStream>(std::move(table), residency_.hot_slots, scratch_folder, team_.threads);
    team_.stream = stream_.get();
    return true;
  }

  /// Comes before `reserve_on_device` and `load`.
  void use_device(std::unique_ptr<Accelerator> device) {
    device_ = std::move(device);
    team_.device = device_.get();
  }

  [[gnu::cold]] void load(size_t thread, const TensorSource& source, FunctionRef<void(size_t bytes)> advance) {
    if (thread == 0) {
      memory_ = Buffer(list_.bytes);
      list_ = {plan_.graph, plan_.partition, exchange().rank(), memory_.data(), residency_.streamed};
      team_.attention_scratch = Buffer(AttentionSchedule::scratch_bytes(plan_, team_.threads), true);
      team_.product_scratch = Buffer(team_.threads * plan_.product_scratch_bytes);
    }
    team_.barrier.wait();
    Loader(source, spills_[thread], thread, team_.threads, advance).load(list_, stream_.get());
    if (device_) device_->load_matrices(list_, source, thread, team_.threads, advance);
    team_.barrier.wait();
    if (thread != 0) return;
    list_.derive_biases(plan_.graph, plan_.partition, exchange().rank());
    team_.weights = std::move(list_.weights);
    list_ = {};
    if (device_) device_->load_vectors(team_.weights);
    if (stream_) stream_->start_reading();
  }

  /// Comes after `load`.
  [[gnu::cold]] void load_adapters(size_t thread, const TensorSource& source, const BoundAdapters& adapters) {
    for (size_t index = 0; index < plan_.adapters.size(); ++index) {
      if (thread == 0) adapter_memory_.emplace_back(AdapterLayout(plan_, index, exchange().rank()).bytes);
      team_.barrier.wait();
      const AdapterLayout layout(plan_, index, exchange().rank(), adapter_memory_.back().data());
      if (thread == 0) team_.adapters.push_back(layout.over(team_.weights));
      if (const std::optional<BoundAdapter>& adapter = adapters.list[index])
        AdapterLoader(plan_.graph.table, source, *adapter, team_.weights, thread, team_.threads).load(layout);
      team_.barrier.wait();
    }
  }

  /// Reserves addresses for a cache of up to `budget`, and returns for how much it could.
  [[gnu::cold]] std::uint64_t reserve_cache(std::uint64_t budget) {
    for (;; budget /= 2) {
      try {
        team_.cache = {plan_.cache, exchange().rank(), budget};
        return budget;
      } catch (const OutOfMemory&) {
        if (budget / 2 < plan_.cache.least_bytes()) throw;
      }
    }
  }

  /// Once the ranks have settled on their budget.
  void reserve_on_device(std::uint64_t cache_budget, size_t tokens) {
    if (device_) device_->reserve(cache_budget, tokens);
  }

  /// Instead of reserving a cache. The other rank's must have the same layout.
  void share_cache(const Rank& other) { team_.cache = other.team_.cache; }

  /// Comes after `load_adapters`.
  [[gnu::cold]] void allow_solo_passes() {
    if (!stream_ && !device_ && SoloPasses::suit(plan_, team_.threads)) solo_.emplace(plan_, team_);
  }
  [[nodiscard]] bool has_solo_passes() const { return solo_.has_value(); }

  void run(size_t thread, const StepPlan& step, bool gather_logits) {
    if (thread == 0) make_room(step);
    if (solo_) team_.barrier.wait();  // For the room.
    const size_t done = solo_ ? solo_->run(thread, step, {logits_, hidden_, gather_logits}) : 0;
    for (const Pass& pass : std::span(step.passes).subspan(done, step.pass_count - done)) {
      team_.barrier.wait();
      if (!pass.moves.empty()) {
        team_.cache.apply(pass.moves, thread, team_.threads);
        team_.barrier.wait();
      }
      Worker worker(plan_, pass, team_, thread);
      Interpreter(worker, {logits_, hidden_, gather_logits}).run();
    }
  }

  /// After a `run` that gathered no logits: the candidates of `rows` rows, with those of all ranks side by side.
  /// A slice that is not finite gives scores of NaN, so that all ranks learn of it.
  MatrixView<const Candidate> gather_candidates(size_t rows, size_t count, Nominate nominate) {
    const size_t ranks = exchange().size(), rank = exchange().rank();
    const auto of_rank = [&](size_t peer) { return scaled({peer, peer + 1}, rows * count); };
    candidates_.reserve(2 * ranks * std::max(rows, 1 + most_guesses) * count);
    candidates_.resize(2 * ranks * rows * count);
    const std::span by_rank = std::span(candidates_).first(ranks * rows * count);
    const MatrixView<Candidate> by_row{by_rank.data() + by_rank.size(), rows, ranks * count, ranks * count};

    const Range ids = plan_.partition.slice(plan_.vocabulary(), rank);
    for (size_t row = 0; row < rows; ++row) {
      const std::span<const float> slice = logits_[row].subspan(ids.first, ids.size());
      const std::span<Candidate> best = by_rank.subspan(of_rank(rank).first + row * count, count);
      if (plan_.kernels.rows.all_finite(slice)) {
        nominate(row, slice, ids.first, best);
      } else {
        std::ranges::fill(best, Candidate{std::numeric_limits<float>::quiet_NaN()});
      }
    }
    exchange().all_gather(by_rank, of_rank);
    for (size_t list = 0; list < ranks * rows; ++list) {
      std::copy_n(&by_rank[list * count], count, &by_row[list % rows][list / rows * count]);
    }
    return by_row;
  }

  /// Frees every thread and rank that waits for this one.
  void abort(std::string_view cause) noexcept {
    team_.barrier.abort();
    team_.exchange.abort(cause);
  }

 private:
  /// Collective, since all ranks grow at the same step.
  void make_room(const StepPlan& step) {
    const size_t tokens = step.longest_pass();
    if (tokens > team_.space.tokens) {
      team_.space = {};
      team_.space = {plan_, &team_.exchange, step.room_for(tokens)};
    }
    if (step.logit_rows > logits_.rows) logits_ = {step.room_for(step.logit_rows), plan_.vocabulary(), &team_.exchange};
    if (step.hidden_rows > hidden_.rows) hidden_ = {step.hidden_rows, plan_.hidden_width()};
  }

  Team team_;
  const ModelPlan& plan_;
  Residency residency_;
  LoadList list_;
  std::unique_ptr<DiskStream> stream_;
  Buffer memory_;
  std::vector<Buffer> adapter_memory_;
  std::vector<Spill> spills_;  // One for each thread.
  Activations logits_;
  Activations hidden_;
  std::vector<Candidate> candidates_;
  std::optional<SoloPasses> solo_;
  std::unique_ptr<Accelerator> device_;  // It goes first, for a transfer may still be under way.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
