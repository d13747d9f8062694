// Dealing the attention of a pass to a rank's threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tensorshard/layers/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Which keys a query sees.
enum class Sight : std::uint8_t {
  causal,
  both_ways,  ///< All of its own sequence, in an encoder.
  source,     ///< All of the encoder's output.
};

struct AttentionScope {
  Sight sight = Sight::causal;
  size_t cache_layer = 0;
  size_t window = 0;
  float scale = 1;
  std::span<const PositionBias> bias{};
};

/// From the queries in `space.qkv` and the cache to the rank's columns of `space.attended`.
///
/// A task is some queries of one sequence and kv head. Threads take whole tasks in turn, unless there are too few, as
/// in decoding: then they take single spans of keys, and the states are merged in the same order afterwards.
///
/// Where heads do not divide evenly, some ranks have more tasks. So in a long pass, the ranks of one process finish
/// each other's: a task gives the same bits on any thread, and the gather that follows waits for all.
class AttentionSchedule {
 public:
  AttentionSchedule(const Worker& worker, const AttentionScope& scope, Range rows)
      : worker_(worker),
        kernel_(worker.kernels.attention),
        scope_(scope),
        rows_(rows),
        head_size_(worker.model.head_size),
        threads_(worker.team.threads),
        scratch_(worker.team.attention_scratch.data()) {}

  static size_t scratch_bytes(const AttentionKernel& kernel, size_t head_size, size_t threads) {
    const size_t slots = threads == 1 ? 1 : few_tasks(threads) * (1 + wave_spans(threads));
    return threads * kernel.scratch_bytes(head_size) +
           slots * task_queries * softmax_state_floats(head_size) * sizeof(float);
  }

  void run() {
    size_t tasks = 0, longest = 0;
    if (threads_ > 1) {
      for_tasks([&](const Task& task) {
        ++tasks;
        if (tasks <= few_tasks(threads_)) longest = std::max(longest, spans_of(task).size());
      });
    }
    const bool by_span = longest > 1 && tasks <= few_tasks(threads_) && tasks % threads_ != 0;
    if (!worker_.team.siblings.empty() && rows_.size() >= least_shared_rows) {
      worker_.alone([&] { open_offer(by_span ? tasks : 0); });
      by_span ? run_by_span(longest) : run_offered();
      return help_siblings();
    }
    if (by_span) return run_by_span(longest);
    for_tasks([&](const Task& task) {
      if (task.number % threads_ == worker_.thread) run_whole(task);
    });
  }

 private:
  struct Task {
    size_t number;
    const PassRun& run;
    size_t kv_head;
    Range heads;    // The rank's query heads that read `kv_head`.
    Range queries;  // Of the run's [rows, heads], flattened.

    [[nodiscard]] size_t row(size_t query) const { return query / heads.size(); }
    [[nodiscard]] size_t head(size_t query) const { return heads.first + query % heads.size(); }
  };

  static constexpr size_t least_shared_rows = 32;
  static size_t few_tasks(size_t threads) { return 2 * threads; }
  static size_t wave_spans(size_t threads) { return std::max<size_t>(threads, 32); }

  void for_tasks(FunctionRef<void(const Task&)> visit) const {
    const RankLayout& layout = worker_.layout;
    size_t number = 0;
    for (const PassRun& run : worker_.pass.runs) {
      for (const size_t kv_head : indices(layout.kv_heads)) {
        const Range heads = intersect(scaled({kv_head, kv_head + 1}, worker_.model.group()), layout.heads);
        const Range queries = scaled(intersect(run.rows, rows_), heads.size());
        for (size_t first = queries.first; first < queries.last; first += task_queries) {
          visit({number++, run, kv_head, heads, {first, std::min(first + task_queries, queries.last)}});
        }
      }
    }
  }

  [[nodiscard]] Range keys_of(const PassRun& run, size_t row) const {
    if (scope_.sight != Sight::causal) return {0, run.source_length};
    const PassToken& token = worker_.pass.tokens[row];
    const size_t end = token.position + 1;
    return {std::max(token.first_key, scope_.window == 0 ? 0 : end - std::min(end, scope_.window)), end};
  }

  [[nodiscard]] Range spans_of(const Task& task) const {
    return {keys_of(task.run, task.row(task.queries.first)).first / span_positions,
            divide_up(keys_of(task.run, task.row(task.queries.last - 1)).last, span_positions)};
  }

  /// Room for one task's states.
  [[nodiscard]] float* slot(size_t index) const {
    std::byte* slots = scratch_ + threads_ * kernel_.scratch_bytes(head_size_);
    return reinterpret_cast<float*>(slots) + index * task_queries * softmax_state_floats(head_size_);
  }

  void attend(const Task& task, Range spans, float* states) {
    const RankLayout& layout = worker_.layout;
    for (const size_t query : indices(task.queries)) {
      const size_t row = task.row(query), own_head = task.head(query) - layout.heads.first;
      queries_[query - task.queries.first] = {.vector = &worker_.space.qkv[row][own_head * head_size_],
                                              .position = worker_.pass.tokens[row].position,
                                              .keys = keys_of(task.run, row),
                                              .bias = scope_.bias.empty() ? nullptr : &scope_.bias[own_head]};
    }
    const PageId* pages =
        scope_.sight == Sight::source ? task.run.source_pages : worker_.pass.tokens[task.run.rows.first].pages;
    const HeadCache cache = worker_.cache(pages, scope_.cache_layer, task.kv_head - layout.kv_heads.first);
    kernel_.attend({{queries_.data(), task.queries.size()}, cache, head_size_, scope_.scale}, spans, states,
                   scratch_ + worker_.thread * kernel_.scratch_bytes(head_size_));
  }

  void finish(const Task& task, const float* states) const {
    for (const size_t query : indices(task.queries)) {
      kernel_.finish(states,
                     worker_.space.attended[task.row(query)].subspan(task.head(query) * head_size_, head_size_));
      states += softmax_state_floats(head_size_);
    }
  }

  void run_whole(const Task& task) {
    attend(task, spans_of(task), slot(worker_.thread));
    finish(task, slot(worker_.thread));
  }

  void open_offer(size_t first_task) const {
    AttentionOffer& offer = worker_.team.offer;
    offer.next_task = first_task;
    offer.layout = &worker_.layout;
    offer.bias = scope_.bias;
    ++offer.round;
  }

  void run_offered() {
    std::atomic<size_t>& next_task = worker_.team.offer.next_task;
    size_t claimed = next_task++;
    for_tasks([&](const Task& task) {
      if (task.number != claimed) return;
      run_whole(task);
      claimed = next_task++;
    });
  }

  void help_siblings() const {
    if (threads_ > 1) worker_.sync();  // The states of single spans lie in the slots that are used next.
    for (Team* team : worker_.team.siblings) {
      if (team->offer.round != worker_.team.offer.round) continue;
      const Worker guest{worker_.model, worker_.partition, *team->offer.layout, worker_.kernels, worker_.pass,
                         *team,         team->space,       worker_.thread};
      AttentionScope scope = scope_;
      scope.bias = team->offer.bias;
      AttentionSchedule theirs(guest, scope, rows_);
      theirs.scratch_ = scratch_;
      theirs.run_offered();
    }
  }

  /// Spans go in waves, so that the states need a fixed amount of room. A task's first slot is its running state.
  void run_by_span(size_t longest) {
    const size_t wave = wave_spans(threads_), stride = softmax_state_floats(head_size_);
    for (size_t done = 0; done < longest; done += wave) {
      const auto spans_in_wave = [&](const Task& task) {
        const Range spans = spans_of(task);
        return intersect(spans, shifted({done, done + wave}, spans.first));
      };
      const auto slot_of = [&](const Task& task, size_t index) { return slot(task.number * (1 + wave) + index); };

      // Each thread takes a stretch of consecutive spans, which keeps its prefetching useful.
      size_t count = 0;
      for_tasks([&](const Task& task) { count += spans_in_wave(task).size(); });
      const Range mine = worker_.own({0, count});
      count = 0;
      for_tasks([&](const Task& task) {
        const Range spans = spans_in_wave(task);
        for (const size_t span : indices(spans)) {
          if (mine.contains(count++)) attend(task, {span, span + 1}, slot_of(task, 1 + span - spans.first));
        }
      });
      worker_.sync();

      const bool last_wave = done + wave >= longest;
      for_tasks([&](const Task& task) {
        if (task.number % threads_ != worker_.thread) return;
        float* running = slot_of(task, 0);
        if (done == 0) std::fill_n(running, task.queries.size() * stride, 0.0F);
        for (size_t span = 0; span < spans_in_wave(task).size(); ++span) {
          for (size_t query = 0; query < task.queries.size(); ++query) {
            kernel_.merge(running + query * stride, slot_of(task, 1 + span) + query * stride, head_size_);
          }
        }
        if (last_wave) finish(task, running);
      });
      if (!last_wave) worker_.sync();
    }
  }

  const Worker& worker_;
  const AttentionKernel& kernel_;
  AttentionScope scope_;
  Range rows_;
  size_t head_size_;
  size_t threads_;
  std::byte* scratch_;  // Of the rank whose thread this is.
  std::array<Query, task_queries> queries_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
