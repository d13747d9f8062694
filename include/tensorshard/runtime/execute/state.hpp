// The steps that write the cache: recent rows, and the states of a scan.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The rows go through the cache, since the earlier ones may be from another pass.
inline void gather_recent(Worker& worker, const op::Recent& operation, MatrixView<const float> input,
                          MatrixView<float> out) {
  const CachePlace cache = worker.cache(operation.cache);
  const auto cached = [&](const PassToken& token, size_t position) {
    return reinterpret_cast<float*>(cache.of(token.tables).page_of(position)) +
           position % page_positions * input.columns;
  };
  for (const size_t row : indices(worker.own_rows(worker.pass.all_rows()))) {
    const PassToken& token = worker.pass.tokens[row];
    std::ranges::copy(input[row], cached(token, token.position));
  }
  worker.sync();
  for (const size_t row : indices(worker.own_rows(worker.pass.all_rows()))) {
    const PassToken& token = worker.pass.tokens[row];
    for (size_t tap = 0; tap < operation.taps; ++tap) {
      const size_t back = operation.taps - 1 - tap;
      const float* earlier = back > token.position ? nullptr : cached(token, token.position - back);
      for (size_t feature = 0; feature < input.columns; ++feature) {
        out[row][feature * operation.taps + tap] = earlier != nullptr ? earlier[feature] : 0.0F;
      }
    }
  }
}

/// A task is one head of one sequence. Its state moves on to each new page, and leaves a snapshot in the old one.
inline void scan(Worker& worker, const op::Scan& operation, const Step& step) {
  const Range heads = heads_of(step.split, worker.partition, worker.rank);
  const size_t floats = worker.plan.graph.cache_entries[operation.cache].floats, size = step.split.head_size;
  const CachePlace cache = worker.cache(operation.cache);
  const MatrixView<float> out = worker.buffer(step.outputs[0]);
  const Recurrence& step_once = worker.plan.graph.recurrences[operation.recurrence];
  std::array<std::span<const float>, op::Scan::max_inputs> inputs;

  worker.begin_shared();
  for (size_t task = worker.thread; task < worker.pass.runs.size() * heads.size(); task += worker.team.threads) {
    const size_t head = heads.first + task % heads.size();
    for (const size_t row : indices(worker.pass.runs[task / heads.size()].rows)) {
      const PassToken& token = worker.pass.tokens[row];
      const HeadCache pages = cache.of(token.tables, (head - heads.first) * floats * sizeof(float));
      const std::span state(reinterpret_cast<float*>(pages.page_of(token.position)), floats);
      if (token.position == 0) {
        std::ranges::fill(state, 0.0F);
      } else if (token.position % page_positions == 0) {
        std::copy_n(reinterpret_cast<const float*>(pages.page_of(token.position - 1)), floats, state.begin());
      }
      for (size_t index = 0; index < step.inputs.size(); ++index) {
        const Split& split = step.node->inputs[index].split;
        const std::span<const float> all = worker.buffer(step.inputs[index])[row];
        inputs[index] = is_whole(split) ? all : all.subspan(head / split.group * split.head_size, split.head_size);
      }
      const std::span<float> output = out[row].subspan(head * size, size);
      std::ranges::fill(output, 0.0F);
      step_once({head, token.position, {inputs.data(), step.inputs.size()}, state, output});
    }
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
