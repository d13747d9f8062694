// One rank: its weights, its part of the cache, and its team of threads.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "tensorshard/layers/transformer.hpp"
#include "tensorshard/runtime/loader.hpp"
#include "tensorshard/runtime/offload/memory_plan.hpp"
#include "tensorshard/runtime/scheduler.hpp"
#include "tensorshard/runtime/weight_map.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Members that take a `thread` are called by all the team's threads at once.
class Rank {
 public:
  Rank(const Architecture& model, const Partition& partition, const Kernels& kernels, Exchange& exchange,
       size_t threads, Residency residency)
      : team_(exchange, threads),
        model_(model),
        partition_(partition),
        kernels_(kernels),
        layout_(model, partition, exchange.rank(), kernels.attention),
        residency_(std::move(residency)),
        list_(WeightMap(model, partition, layout_.rank, kernels, nullptr, residency_.streamed).list) {}

  [[nodiscard]] Exchange& exchange() const { return team_.exchange; }
  [[nodiscard]] Meter& communication() { return team_.communication; }
  [[nodiscard]] const LoadList& list() const { return list_; }
  [[nodiscard]] size_t page_bytes() const { return layout_.page_bytes; }
  [[nodiscard]] MatrixView<const float> logits() const { return logits_; }
  [[nodiscard]] MatrixView<const float> hidden() const { return hidden_; }

  /// For a rank that gathers into the same matrices as this one.
  void add_sibling(Rank& other) { team_.siblings.push_back(&other.team_); }

  /// Comes before `load`, on a thread that is not pinned, since the readers inherit its CPUs. Returns whether any
  /// matrix will stream.
  bool open_stream(const std::filesystem::path& scratch_folder) {
    ChunkTable table(list_, residency_.streamed);
    if (table.chunks.empty()) return false;
    stream_ = std::make_unique<DiskStream>(std::move(table), residency_.hot_slots, scratch_folder, team_.threads);
    team_.stream = stream_.get();
    return true;
  }

  void load(size_t thread, const TensorSource& source, FunctionRef<void(size_t bytes)> advance) {
    if (thread == 0) {
      memory_ = Buffer(list_.bytes);
      WeightMap map(model_, partition_, layout_.rank, kernels_, memory_.data(), residency_.streamed);
      weights_ = std::move(map.weights);
      list_ = std::move(map.list);
      team_.attention_scratch =
          Buffer(AttentionSchedule::scratch_bytes(kernels_.attention, model_.head_size, team_.threads), true);
    }
    team_.barrier.wait();
    Loader(source, thread, team_.threads, advance).load(list_, stream_.get());
    team_.barrier.wait();
    if (thread != 0) return;
    for (const auto& derive : list_.afterwards) derive();
    list_ = {};
    if (stream_) stream_->start_reading();
  }

  /// Reserves addresses for up to `pages`, and returns for how many it could. Memory is taken as pages are written.
  size_t reserve_cache(size_t pages) {
    for (;; pages /= 2) {
      try {
        team_.cache = Buffer(pages * page_bytes(), true);
        return pages;
      } catch (const OutOfMemory&) {
        if (pages <= 1) throw;
      }
    }
  }

  void run(size_t thread, const StepPlan& plan, bool gather_logits) {
    if (thread == 0) make_room(plan);
    const Range mine = even_part(page_bytes(), team_.threads, thread);
    for (const auto [from, to] : plan.copies) {
      std::byte* part = team_.cache.data() + mine.first;
      std::copy_n(part + from * page_bytes(), mine.size(), part + to * page_bytes());
    }
    for (const Pass& pass : std::span(plan.passes).first(plan.pass_count)) {
      team_.barrier.wait();
      const Worker worker{model_, partition_, layout_, kernels_, pass, team_, team_.space, thread};
      pass.encodes ? encode(worker, weights_) : decode(worker, weights_, logits_, hidden_, gather_logits);
    }
  }

  /// After a `run` that gathered no logits: the summaries of `rows` rows, with those of all ranks side by side.
  /// A slice that is not finite gives NaN, so that all ranks learn of it.
  MatrixView<const float> gather_summaries(size_t rows, size_t width, Summarize summarize) {
    const size_t columns = width * partition_.ranks();
    if (rows > summaries_.rows || columns != summaries_.columns) summaries_ = {rows, columns, &team_.exchange};
    for (size_t rank = 0; rank < partition_.ranks(); ++rank) {
      team_.parts[rank] = {{0, rows}, scaled({rank, rank + 1}, width)};
    }
    const Range ids = partition_.slice(model_.vocabulary, layout_.rank);
    for (size_t row = 0; row < rows; ++row) {
      const std::span<const float> slice = logits_[row].subspan(ids.first, ids.size());
      const std::span<float> summary = summaries_[row].subspan(layout_.rank * width, width);
      if (kernels_.rows.all_finite(slice)) {
        summarize(row, slice, ids.first, summary);
      } else {
        std::ranges::fill(summary, std::numeric_limits<float>::quiet_NaN());
      }
    }
    team_.exchange.all_gather(summaries_, team_.parts);
    return summaries_.block({0, rows}, {0, columns});
  }

  /// Frees every thread and rank that waits for this one.
  void abort(std::string_view cause) noexcept {
    team_.barrier.abort();
    team_.exchange.abort(cause);
  }

 private:
  /// Collective, since all ranks grow at the same step.
  void make_room(const StepPlan& plan) {
    const size_t tokens = plan.longest_pass();
    if (tokens > team_.space.tokens) {
      team_.space = {};
      team_.space = {model_, partition_, layout_, kernels_, &team_.exchange, tokens};
    }
    if (plan.logit_rows > logits_.rows) logits_ = {plan.logit_rows, model_.vocabulary, &team_.exchange};
    if (plan.hidden_rows > hidden_.rows) hidden_ = {plan.hidden_rows, model_.embedding_width};
  }

  Team team_;
  const Architecture& model_;
  const Partition& partition_;
  const Kernels& kernels_;
  RankLayout layout_;
  Residency residency_;
  LoadList list_;
  std::unique_ptr<DiskStream> stream_;
  Buffer memory_;
  ModelWeights weights_;
  Activations logits_;
  Activations hidden_;
  Activations summaries_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
