// The steps that see whole texts.
#pragma once

#include <algorithm>
#include <array>

#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A task is one head of one text.
inline void relate(Worker& worker, const op::Relate& operation, const Step& step) {
  const Graph& graph = worker.plan.graph;
  const Range heads = by_heads(step.split) ? heads_of(step.split, worker.partition, worker.rank) : Range{0, 1};
  worker.begin_shared();
  for (size_t task = worker.thread; task < worker.pass.runs.size() * heads.size(); task += worker.team.threads) {
    const size_t head = heads.first + task % heads.size();
    const Range rows = worker.pass.runs[task / heads.size()].rows;
    const auto part = [&](BufferId buffer, const Value& value) {
      const size_t table_rows = graph.table_rows[value.id];
      return worker.buffer(buffer).block(
          table_rows > 0 ? Range{0, table_rows} : rows,
          by_heads(value.split) ? scaled({head, head + 1}, value.split.head_size) : Range{0, value.width()});
    };
    std::array<MatrixView<const float>, op::Relate::max_inputs> inputs;
    for (size_t index = 0; index < step.inputs.size(); ++index)
      inputs[index] = part(step.inputs[index], step.node->inputs[index]);
    const MatrixView<float> output = part(step.outputs[0], step.node->outputs[0]);
    for (size_t row = 0; row < output.rows; ++row) std::ranges::fill(output[row], 0.0F);
    const auto id_at = [&](size_t position) { return worker.pass.tokens[rows.first + position].id; };
    graph.relations[operation.relation](
        {head, {inputs.data(), step.inputs.size()}, output, id_at, worker.kernels.rows});
  }
}

inline void pool(Worker& worker, const op::Pool& operation, MatrixView<const float> in, MatrixView<float> out) {
  worker.begin_shared();
  for (const size_t text : indices(worker.own({0, worker.pass.runs.size()}))) {
    Range rows = worker.pass.runs[text].rows;
    if (operation.pooling == Pooling::first) rows.last = rows.first + 1;
    if (operation.pooling == Pooling::last) {
      while (rows.size() > 1 && worker.pass.tokens[rows.last - 1].id == operation.padding) --rows.last;
      rows.first = rows.last - 1;
    }
    std::ranges::fill(out[text], 0.0F);
    for (const size_t row : indices(rows))
      worker.kernels.rows.add(out[text], in[row].data(), 1 / static_cast<float>(rows.size()));
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
