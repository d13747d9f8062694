// Attention's steps: caching a pass's keys and values, and dealing its queries to a rank's threads.
#pragma once

#include <algorithm>
#include <array>

#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline void store_keys_and_values(Worker& worker, const op::Attend& operation, const Step& step) {
  const std::vector<PassToken>& tokens = worker.pass.tokens;
  const MatrixView<const float> keys = worker.buffer(step.inputs[0]), values = worker.buffer(step.inputs[1]);
  const CachePlace cache = worker.cache(operation.cache);
  const Range heads = heads_of(step.split, worker.partition, worker.rank);
  const HeadShape shape = worker.plan.graph.cache_entries[operation.cache].head();
  const size_t size = shape.size, head_bytes = worker.plan.attention.head_bytes(shape);
  for (const size_t row : indices(worker.own_rows(worker.pass.all_rows()))) {
    const PassToken& token = tokens[row];
    const bool newest = row + 1 == tokens.size() || tokens[row + 1].tables != token.tables;
    for (const size_t head : indices(heads)) {
      worker.plan.attention.store(cache.of(token.tables, (head - heads.first) * head_bytes), token.position,
                                  keys[row].subspan(head * size, size),
                                  values[row].subspan(head * size, shape.latent > 0 ? 0 : size), newest);
    }
  }
}

/// From the queries and the cache to the rank's columns of the output.
///
/// A task is some queries of one sequence and kv head. Threads take whole tasks in turn, unless there are too few, as
/// in decoding: then they take single spans of keys, and the states are merged in the same order afterwards.
///
/// Where heads do not divide evenly, some ranks have more tasks. So in a long pass, the ranks of one process steal
/// each other's: a task gives the same bits on any thread, and the gather that follows waits for all.
class AttentionSchedule {
 public:
  AttentionSchedule(Worker& worker, const AttentionJob& job, Range rows)
      : worker_(worker),
        kernel_(worker.plan.attention),
        job_(job),
        rows_(rows),
        head_(worker.plan.graph.cache_entries[job.operation->cache].head()),
        value_size_(head_.value_size()),
        head_bytes_(kernel_.head_bytes(head_)),
        threads_(worker.team.threads),
        scratch_(worker.team.attention_scratch.data()) {}

  static size_t scratch_bytes(const ModelPlan& plan, size_t threads) {
    const AttentionKernel& kernel = plan.attention;
    size_t head_size = 0;
    for (const CacheEntry& entry : plan.graph.cache_entries) {
      if (entry.contents == CacheEntry::Contents::keys_and_values)
        head_size = std::max(head_size, entry.split.head_size);
    }
    const size_t slots = threads == 1 ? 1 : few_tasks(threads) * (1 + wave_spans(threads));
    return threads * kernel.scratch_bytes(head_size) +
           slots * HeadShape(head_size).queries() * softmax_state_floats(head_size) * sizeof(float);
  }

  /// `gathered` says that the output is shared, and that its gather comes next.
  void run(bool gathered) {
    size_t tasks = 0, longest = 0;
    if (threads_ > 1) {
      for_tasks([&](const Task& task) {
        ++tasks;
        if (tasks <= few_tasks(threads_)) longest = std::max(longest, spans_of(task).size());
      });
    }
    const bool by_span = longest > 1 && tasks <= few_tasks(threads_) && tasks % threads_ != 0;
    if (gathered && !worker_.team.siblings.empty() && rows_.size() >= least_shared_rows) {
      worker_.alone([&] { open_queue(by_span ? tasks : 0); });
      worker_.begin_shared();
      by_span ? run_by_span(longest) : run_queue(worker_.team.attention);
      return steal();
    }
    worker_.begin_shared();
    if (by_span) return run_by_span(longest);
    for_tasks([&](const Task& task) {
      if (task.number % threads_ == worker_.thread) run_whole(task);
    });
  }

 private:
  struct Task {
    size_t number;
    PassRun run;
    size_t kv_head;
    Range heads;    // The rank's query heads that read `kv_head`.
    Range queries;  // Of the run's [rows, heads], flattened.

    [[nodiscard]] size_t row(size_t query) const { return query / heads.size(); }
    [[nodiscard]] size_t head(size_t query) const { return heads.first + query % heads.size(); }
  };

  static constexpr size_t least_shared_rows = 32;
  static size_t few_tasks(size_t threads) { return 2 * threads; }
  static size_t wave_spans(size_t threads) { return std::max<size_t>(threads, 32); }

  /// Forks of one sequence, such as beams, see all of the same source. So one task serves them, and reads it once.
  [[nodiscard]] bool share_source(const PassRun& a, const PassRun& b) const {
    const auto page = [&](const PassRun& run) {
      return worker_.pass.tokens[run.rows.first].tables[job_.cache.kind].pages[0];
    };
    return job_.operation->mask == op::Attend::Mask::source && !worker_.pass.encodes && page(a) == page(b);
  }

  void for_tasks(FunctionRef<void(const Task&)> visit) const {
    size_t number = 0;
    const std::vector<PassRun>& runs = worker_.pass.runs;
    for (size_t next = 0; next < runs.size();) {
      PassRun run = runs[next++];
      while (next < runs.size() && share_source(run, runs[next])) run.rows.last = runs[next++].rows.last;
      for (const size_t kv_head : indices(job_.kv_heads)) {
        const Range heads = intersect(scaled({kv_head, kv_head + 1}, job_.kv_split.group), job_.heads);
        const Range queries = scaled(intersect(run.rows, rows_), heads.size());
        for (size_t first = queries.first; first < queries.last; first += head_.queries()) {
          visit({number++, run, kv_head, heads, {first, std::min(first + head_.queries(), queries.last)}});
        }
      }
    }
  }

  [[nodiscard]] Range keys_of(const PassRun& run, size_t row) const {
    const PassToken& token = worker_.pass.tokens[row];
    return job_.operation->visible_keys(token.position, token.document_start, run.source_length);
  }

  [[nodiscard]] Range spans_of(const Task& task) const {
    return {keys_of(task.run, task.row(task.queries.first)).first / span_positions,
            divide_up(keys_of(task.run, task.row(task.queries.last - 1)).last, span_positions)};
  }

  /// Room for one task's states.
  [[nodiscard]] float* slot(size_t index) const {
    std::byte* slots = scratch_ + threads_ * kernel_.scratch_bytes(head_);
    return reinterpret_cast<float*>(slots) + index * head_.queries() * softmax_state_floats(value_size_);
  }

  void attend(const Task& task, Range spans, float* states) {
    for (const size_t query : indices(task.queries)) {
      const size_t row = task.row(query), head = task.head(query);
      queries_[query - task.queries.first] = {
          .vector = &job_.queries[row][head * head_.size],
          .position = worker_.pass.tokens[row].position,
          .keys = keys_of(task.run, row),
          .bias = job_.bias.empty() ? nullptr : &job_.bias[head - job_.heads.first]};
    }
    const HeadCache cache = job_.cache.of(worker_.pass.tokens[task.run.rows.first].tables,
                                          (task.kv_head - job_.kv_heads.first) * head_bytes_);
    const op::Attend& operation = *job_.operation;
    kernel_.attend({{queries_.data(), task.queries.size()}, cache, head_, operation.scale, operation.soft_cap}, spans,
                   states, scratch_ + worker_.thread * kernel_.scratch_bytes(head_));
  }

  void finish(const Task& task, const float* states) const {
    for (const size_t query : indices(task.queries)) {
      const size_t row = task.row(query), head = task.head(query);
      const float* sinks = worker_.weights_of(row).find(job_.operation->sinks);
      kernel_.finish(states, sinks != nullptr ? sinks + head : nullptr,
                     job_.out[row].subspan(head * value_size_, value_size_));
      states += softmax_state_floats(value_size_);
    }
  }

  void run_whole(const Task& task) {
    attend(task, spans_of(task), slot(worker_.thread));
    finish(task, slot(worker_.thread));
  }

  void open_queue(size_t first_task) const {
    AttentionQueue& queue = worker_.team.attention;
    queue.next_task = first_task;
    queue.job = job_;
    ++queue.round;
  }

  void run_queue(AttentionQueue& queue) {
    std::atomic<size_t>& next_task = queue.next_task;
    size_t claimed = next_task++;
    for_tasks([&](const Task& task) {
      if (task.number != claimed) return;
      run_whole(task);
      claimed = next_task++;
    });
  }

  void steal() const {
    worker_.begin_shared();  // The states of single spans lie in the slots that are used next.
    for (Team* sibling : worker_.team.siblings) {
      AttentionQueue& queue = sibling->attention;
      if (queue.round == worker_.team.attention.round) AttentionSchedule(worker_, queue.job, rows_).run_queue(queue);
    }
  }

  /// Spans go in waves, so that the states need a fixed amount of room. A task's first slot is its running state.
  void run_by_span(size_t longest) {
    const size_t wave = wave_spans(threads_), stride = softmax_state_floats(value_size_);
    for (size_t done = 0; done < longest; done += wave) {
      const auto spans_in_wave = [&](const Task& task) {
        const Range spans = spans_of(task);
        return intersect(spans, shifted({done, done + wave}, spans.first));
      };
      const auto slot_of = [&](const Task& task, size_t index) { return slot(task.number * (1 + wave) + index); };

      // Each thread takes consecutive spans, which keeps its prefetching useful.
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
      worker_.begin_shared();

      const bool last_wave = done + wave >= longest;
      for_tasks([&](const Task& task) {
        if (task.number % threads_ != worker_.thread) return;
        float* running = slot_of(task, 0);
        if (done == 0) std::fill_n(running, task.queries.size() * stride, 0.0F);
        for (size_t span = 0; span < spans_in_wave(task).size(); ++span) {
          for (size_t query = 0; query < task.queries.size(); ++query) {
            kernel_.merge(running + query * stride, slot_of(task, 1 + span) + query * stride, value_size_);
          }
        }
        if (last_wave) finish(task, running);
      });
      if (!last_wave) worker_.begin_shared();
    }
  }

  Worker& worker_;
  const AttentionKernel& kernel_;
  const AttentionJob& job_;
  Range rows_;
  HeadShape head_;
  size_t value_size_;
  size_t head_bytes_;
  size_t threads_;
  std::byte* scratch_;  // That of this thread's rank, whoever's the job is.
  std::array<Query, 2 * task_queries> queries_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
