// The attention branch: from `space.normed` to the rank's part of `space.delta`.
#pragma once

#include <algorithm>

#include "tensorshard/layers/attention_schedule.hpp"
#include "tensorshard/layers/filter.hpp"
#include "tensorshard/layers/positions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Computes `columns` of `space.qkv`.
inline void project_qkv(const Worker& worker, const AttentionWeights& weights, MatrixView<const float> input,
                        Range rows, Range columns) {
  worker.prepare(weights.qkv, input, rows);
  worker.multiply(weights.qkv, rows, worker.space.qkv, {columns.first / panel_rows, columns.last / panel_rows});
  worker.sync();
}

/// Normalises and rotates consecutive heads of one row.
inline void position_heads(const Worker& worker, size_t row, float* head, size_t count,
                           const std::optional<NormWeights>& norm) {
  const Architecture& model = worker.model;
  const size_t pairs = model.rotary() ? model.rope.frequencies.size() : 0;
  const std::span<const float> angles = worker.space.angles[row];
  for (size_t done = 0; done < count; ++done, head += model.head_size) {
    if (norm) worker.kernels.rows.normalize({head, model.head_size}, *norm, head);
    if (model.position == PositionKind::rotary_adjacent) separate_pairs(head, pairs, worker.space.branch[row].data());
    if (pairs > 0) worker.kernels.rows.rotate(head, angles.first(pairs), &angles[pairs]);
  }
}

inline void cache_keys_and_values(const Worker& worker, size_t row, size_t cache_layer) {
  const RankLayout& layout = worker.layout;
  const PassToken& token = worker.pass.tokens[row];
  const bool newest = row + 1 == worker.pass.tokens.size() || worker.pass.tokens[row + 1].pages != token.pages;
  const size_t size = worker.model.head_size;
  const std::span<const float> qkv = worker.space.qkv[row];
  for (size_t head = 0; head < layout.kv_heads.size(); ++head) {
    worker.kernels.attention.store(worker.cache(token.pages, cache_layer, head), token.position,
                                   qkv.subspan(layout.keys.first + head * size, size),
                                   qkv.subspan(layout.values.first + head * size, size), newest);
  }
}

/// Leaves the queries of all rows in `space.qkv`, and their keys and values in the cache.
inline void project_self_attention(const Worker& worker, const AttentionWeights& weights, size_t cache_layer) {
  const RankLayout& layout = worker.layout;
  Workspace& space = worker.space;
  const Range rows = worker.pass.all_rows();
  if (weights.filter) {
    apply_filter(worker, *weights.filter, cache_layer);
    project_qkv(worker, weights, space.branch, rows, {0, layout.keys.last});
    project_qkv(worker, weights, space.normed, rows, layout.values);
  } else {
    project_qkv(worker, weights, space.normed, rows, {0, layout.values.last});
  }

  for (const size_t row : worker.own_rows(rows)) {
    const std::span<float> qkv = space.qkv[row];
    if (const float clip = worker.model.scores.clip; clip > 0) {
      for (float& feature : qkv) feature = std::clamp(feature, -clip, clip);
    }
    position_heads(worker, row, qkv.data(), layout.heads.size(), weights.query_norm);
    position_heads(worker, row, qkv.data() + layout.keys.first, layout.kv_heads.size(), weights.key_norm);
    cache_keys_and_values(worker, row, cache_layer);
  }
  worker.sync();
}

/// Attends with the queries of `rows`, and projects the result.
inline void attend(const Worker& worker, const AttentionWeights& weights, const AttentionScope& scope, Range rows) {
  const Architecture& model = worker.model;
  AttentionSchedule(worker, scope, rows).run();
  if (worker.partition.exact()) {
    worker.gather(worker.space.attended, [&](size_t rank) {
      return Block{rows, scaled(worker.partition.heads(model.heads, rank), model.head_size)};
    });
  } else {
    worker.sync();
  }
  worker.prepare(weights.output, worker.space.attended, rows);
  worker.multiply(weights.output, rows, worker.space.delta);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
