// Causal self-attention. Queries, keys and values stay in one matrix, in the order in which the checkpoint has them.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <span>
#include <vector>

#include "tensorshard/layers/stack.hpp"
#include "tensorshard/runtime/weight_map.hpp"
#include "tensorshard/train/layers/linear.hpp"
#include "tensorshard/train/layers/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline Range head_columns(const Architecture& model, QkvRole role, size_t head) {
  return shifted({0, model.head_size}, fused_block(model, role, head) * model.head_size);
}

inline std::vector<size_t> head_starts(const Architecture& model, QkvRole role) {
  std::vector<size_t> starts(role == QkvRole::query ? model.heads : model.kv_heads);
  for (size_t head = 0; head < starts.size(); ++head) starts[head] = head_columns(model, role, head).first;
  return starts;
}

inline Matrix rotary_angles(Graph& graph) {
  const Rope& rope = graph.model.rope;
  const size_t pairs = rope.frequencies.size();
  Matrix angles = graph.tape.pool.take(graph.batch.rows(), 3 * pairs);
  for (const Range rows : graph.batch.sequences) {
    const bool long_rope = !rope.long_frequencies.empty() && rows.size() + 1 > rope.base_length;
    graph.team.for_rows(rows.size(), [&](size_t position) {
      float* const out = angles[rows.first + position].data();
      write_angles(rope, position, long_rope, out);
      std::transform(out + pairs, out + 2 * pairs, out + 2 * pairs, std::negate());
    });
  }
  return angles;
}

/// In place, and so is the way back: the same rotation, the other way round.
inline void rotate(Graph& graph, const Value& qkv) {
  std::vector<size_t> starts = head_starts(graph.model, QkvRole::query);
  std::ranges::copy(head_starts(graph.model, QkvRole::key), std::back_inserter(starts));
  const auto turn = [&graph, starts](const Matrix& matrix, bool back) {
    const size_t pairs = graph.model.rope.frequencies.size();
    graph.team.for_rows(matrix.rows, [&](size_t row) {
      const std::span<const float> cosines = graph.angles[row].first(pairs);
      const float* const sines = cosines.data() + (back ? 2 : 1) * pairs;
      for (const size_t start : starts) {
        float* const head = &matrix[row][start];
        if (graph.model.position == PositionKind::rotary) {
          graph.kernels.rows.rotate(head, cosines, sines);
          continue;
        }
        for (size_t pair = 0; pair < pairs; ++pair) {
          const float x = head[2 * pair], y = head[2 * pair + 1];
          head[2 * pair] = x * cosines[pair] - y * sines[pair];
          head[2 * pair + 1] = y * cosines[pair] + x * sines[pair];
        }
      }
    });
  };
  turn(qkv, false);
  graph.tape.record(qkv, [turn](const Matrix& gradient) { turn(gradient, true); });
}

/// One query head on one sequence, for one thread. Queries go in bands, each against only the keys that it can see.
/// No odds are kept: the way back computes them again, so memory grows only linearly with the length.
class AttentionHead {
 public:
  static constexpr size_t band_rows = 48;
  static constexpr size_t scratch_rows = 2 * band_rows + 1;  ///< Odds, their gradients, and the bias.

  AttentionHead(const Graph& graph, size_t layer, const Matrix& qkv, size_t task, size_t thread, const Matrix& scratch)
      : graph_(graph),
        thread_(thread),
        rows_(graph.batch.sequences[task / graph.model.heads]),
        head_(task % graph.model.heads),
        features_{0, graph.model.head_size},
        window_(graph.model.windows[layer]),
        scale_(score_scale(graph.model, layer)),
        scratch_(scratch.block(scaled({thread, thread + 1}, scratch_rows), {0, scratch.columns})),
        queries_(Factor::of(part_of(qkv, QkvRole::query))),
        keys_(Factor::of(part_of(qkv, QkvRole::key))),
        values_(Factor::of(part_of(qkv, QkvRole::value))),
        bias_(write_alibi()) {}

  void forward(const Matrix& out) const {
    for_bands([&](Range band, Range keys, MatrixView<float> odds) {
      multiply(Factor::of(odds), values_.block(keys, features_), {own_part(out).block(band, features_)});
    });
  }

  /// Heads that share keys and values may run at once, so each has its own place in `d_keys` and `d_values`.
  void backward(const Matrix& gradient, const Matrix& d_qkv, const Matrix& d_keys, const Matrix& d_values) const {
    const MatrixView<float> dq = part_of(d_qkv, QkvRole::query);
    const MatrixView<float> dk = Target{own_part(d_keys)}.cleared(), dv = Target{own_part(d_values)}.cleared();
    for_bands([&](Range band, Range keys, MatrixView<float> odds) {
      const Factor dy = Factor::of(own_part(gradient).block(band, features_));
      const MatrixView<float> d_scores = scratch_.block({band_rows, band_rows + band.size()}, {0, keys.size()});
      multiply(Factor::of(odds).transpose(), dy, {dv.block(keys, features_), true});
      multiply(dy, values_.block(keys, features_).transpose(), {d_scores});
      for (size_t row = 0; row < band.size(); ++row) {
        graph_.kernels.derivatives.softmax_backward(odds[row].data(), scale_, d_scores[row]);
      }
      multiply(Factor::of(d_scores), keys_.block(keys, features_), {dq.block(band, features_)});
      multiply(Factor::of(d_scores).transpose(), queries_.block(band, features_), {dk.block(keys, features_), true});
    });
  }

 private:
  [[nodiscard]] MatrixView<float> part_of(const Matrix& qkv, QkvRole role) const {
    const Architecture& model = graph_.model;
    return qkv.block(rows_, head_columns(model, role, role == QkvRole::query ? head_ : head_ / model.group()));
  }

  /// Of a matrix with a part for each query head.
  [[nodiscard]] MatrixView<float> own_part(const Matrix& matrix) const {
    return matrix.block(rows_, scaled({head_, head_ + 1}, features_.size()));
  }

  /// A softmax ignores what all its scores share, so ALiBi can be a function of the key alone.
  [[nodiscard]] const float* write_alibi() const {
    const Architecture& model = graph_.model;
    if (model.position != PositionKind::alibi && model.position != PositionKind::alibi_bf16) return nullptr;
    const float slope = alibi_slope(head_, model.heads, model.scores.alibi_maximum);
    const auto rounded = [](float value) { return static_cast<float>(BFloat16(value)); };
    float* const bias = scratch_[2 * band_rows].data();
    for (size_t key = 0; key < rows_.size(); ++key) {
      const auto place = static_cast<float>(key);
      bias[key] =
          model.position == PositionKind::alibi ? slope * place : scale_ * rounded(rounded(slope) * rounded(place));
    }
    return bias;
  }

  [[nodiscard]] Range seen_by(size_t query) const {
    return {window_ > 0 && query >= window_ ? query + 1 - window_ : 0, query + 1};
  }

  /// `odds` is [band, keys], and zero where a query does not see a key.
  void for_bands(FunctionRef<void(Range band, Range keys, MatrixView<float> odds)> use) const {
    for (size_t first = 0; first < rows_.size(); first += band_rows) {
      const Range band{first, std::min(first + band_rows, rows_.size())}, keys{seen_by(first).first, band.last};
      const MatrixView<float> odds = scratch_.block({0, band.size()}, {0, keys.size()});
      multiply(queries_.block(band, features_), keys_.block(keys, features_).transpose(), {odds});
      for (const size_t query : indices(band)) {
        const Range seen = seen_by(query);
        const std::span<float> row = odds[query - first];
        graph_.kernels.derivatives.softmax(row.subspan(seen.first - keys.first, seen.size()), scale_,
                                           bias_ != nullptr ? bias_ + seen.first : nullptr, 1);
        std::ranges::fill(row.first(seen.first - keys.first), 0.0F);
        std::ranges::fill(row.subspan(seen.last - keys.first), 0.0F);
      }
      use(band, keys, odds);
    }
  }

  void multiply(const Factor& a, const Factor& b, const Target& out) const {
    graph_.team.multiply_on(thread_, a, b, out);
  }

  const Graph& graph_;
  size_t thread_;
  Range rows_;
  size_t head_;
  Range features_;
  size_t window_;
  float scale_;
  MatrixView<float> scratch_;
  Factor queries_;
  Factor keys_;
  Factor values_;
  const float* bias_;
};

inline void for_heads(Graph& graph, size_t layer, const Matrix& qkv, FunctionRef<void(const AttentionHead&)> work) {
  const std::vector<Range>& sequences = graph.batch.sequences;
  if (sequences.empty()) return;
  const Matrix scratch = graph.tape.pool.take(graph.team.size() * AttentionHead::scratch_rows,
                                              std::ranges::max(sequences, {}, &Range::size).size());
  graph.team.deal(sequences.size() * graph.model.heads,
                  [&](size_t task, size_t thread) { work(AttentionHead(graph, layer, qkv, task, thread, scratch)); });
}

inline Value attend(Graph& graph, const Value& qkv, size_t layer) {
  Value y = graph.tape.value(qkv.rows, graph.model.heads * graph.model.head_size);
  for_heads(graph, layer, qkv, [&](const AttentionHead& head) { head.forward(y); });

  graph.tape.record(y, [&graph, qkv, layer](const Matrix& gradient) {
    const Architecture& model = graph.model;
    const Matrix d_qkv = graph.tape.pool.take(qkv.rows, qkv.columns);
    const Matrix d_keys = graph.tape.pool.take(qkv.rows, gradient.columns);
    const Matrix d_values = graph.tape.pool.take(qkv.rows, gradient.columns);
    for_heads(graph, layer, qkv, [&](const AttentionHead& head) { head.backward(gradient, d_qkv, d_keys, d_values); });

    const auto join_groups = [&](const Matrix& of_heads, QkvRole role) {
      const std::vector<size_t> starts = head_starts(model, role);
      graph.team.for_rows(qkv.rows, [&](size_t row) {
        const float* term = of_heads[row].data();
        for (const size_t start : starts) {
          const std::span<float> sum = d_qkv[row].subspan(start, model.head_size);
          std::ranges::fill(sum, 0.0F);
          for (size_t head = 0; head < model.group(); ++head, term += sum.size()) graph.kernels.rows.add(sum, term, 1);
        }
      });
    };
    join_groups(d_keys, QkvRole::key);
    join_groups(d_values, QkvRole::value);
    graph.tape.give(qkv.gradient, d_qkv);
  });
  return y;
}

inline Value self_attention(Graph& graph, const Value& x, const SelfAttention& weights, size_t layer) {
  const Architecture& model = graph.model;
  Value qkv = project(graph, x, weights.qkv);
  if (const float clip = model.scores.clip; clip > 0) {
    qkv = each_element(
        graph, qkv, [clip](float value) { return std::clamp(value, -clip, clip); },
        [clip](float value) { return std::abs(value) <= clip ? 1.0F : 0.0F; });
  }
  if (model.scores.normalize_heads) {
    qkv = normalize(graph, qkv, weights.query_norm, model.head_size, head_starts(model, QkvRole::query));
    qkv = normalize(graph, qkv, weights.key_norm, model.head_size, head_starts(model, QkvRole::key));
  }
  if (model.rotary()) rotate(graph, qkv);
  return project(graph, attend(graph, qkv, layer), weights.output);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
