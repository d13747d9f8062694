// Attention over whole sequences, and its derivative.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "tensorshard/train/operations/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The inputs of one `op::Attend`.
struct AttentionInputs {
  const op::Attend& operation;
  const BiasSpec* bias;  ///< Null for none.
  Split kv_split;
  const Tokens& query_tokens;
  const Tokens& key_tokens;
  Variable queries, keys, values;
  Matrix learned_bias;
  Matrix sinks;

  [[nodiscard]] size_t heads() const { return queries.columns / kv_split.head_size; }
  [[nodiscard]] size_t tasks() const { return query_tokens.sequences.size() * heads(); }
};

/// Heads that share keys and values may run at once, so each has columns of its own in `keys` and `values`. Each task
/// has a row of `bias` and of `sinks`.
struct AttentionGradients {
  Matrix queries, keys, values, bias, sinks;
};

/// One query head on one sequence, for one thread. Queries go in bands, each against only the keys that it can see.
/// No probabilities are kept: the backward pass computes them again, so memory grows only linearly with the length.
class AttentionHead {
 public:
  static constexpr size_t band_rows = 48;
  static constexpr size_t scratch_rows = 3 * band_rows;  ///< Probabilities, their gradients, and capped scores.

  AttentionHead(const Context& context, const AttentionInputs& in, size_t task, size_t thread, const Matrix& scratch)
      : context_(context),
        in_(in),
        task_(task),
        thread_(thread),
        head_(task % in.heads()),
        query_rows_(in.query_tokens.sequences[task / in.heads()]),
        key_rows_(in.key_tokens.sequences[task / in.heads()]),
        features_{0, in.kv_split.head_size},
        scratch_(scratch.block(scaled({thread, thread + 1}, scratch_rows), {0, scratch.columns})),
        queries_(Factor::of(in.queries.block(query_rows_, columns_of(head_)))),
        keys_(Factor::of(in.keys.block(key_rows_, columns_of(head_ / in.kv_split.group)))),
        values_(Factor::of(in.values.block(key_rows_, columns_of(head_ / in.kv_split.group)))) {
    if (in.bias == nullptr) return;
    by_distance_.resize(in.bias->entries());
    bias_ = in.bias->of_head(head_, in.learned_bias.data, by_distance_.data());
  }

  void forward(const Matrix& out) const {
    for_bands([&](Range band, Range keys, MatrixView<float> probabilities) {
      multiply(Factor::of(probabilities), values_.block(keys, features_),
               {own_part(out, query_rows_).block(band, features_)});
    });
  }

  void backward(const Matrix& gradient, const AttentionGradients& out) const {
    const MatrixView<float> dq = own_part(out.queries, query_rows_);
    const MatrixView<float> dk = Target{own_part(out.keys, key_rows_)}.cleared();
    const MatrixView<float> dv = Target{own_part(out.values, key_rows_)}.cleared();
    std::vector<float> d_by_distance(by_distance_.size());
    float d_sink = 0;
    for_bands([&](Range band, Range keys, MatrixView<float> probabilities) {
      const Factor dy = Factor::of(own_part(gradient, query_rows_).block(band, features_));
      const MatrixView<float> d_scores = scratch(1, band, keys);
      multiply(Factor::of(probabilities).transpose(), dy, {dv.block(keys, features_), true});
      multiply(dy, values_.block(keys, features_).transpose(), {d_scores});
      for (size_t row = 0; row < band.size(); ++row) {
        if (has_sink()) {
          const float sunk = 1 - std::accumulate(probabilities[row].begin(), probabilities[row].end(), 0.0F);
          d_sink -= sunk * context_.kernels.rows.dot(probabilities[row], d_scores[row].data());
        }
        context_.kernels.derivatives.softmax_backward(probabilities[row].data(), plain() ? scale() : 1, d_scores[row]);
        if (!plain())
          undo_adjustments(band.first + row, keys, scratch(2, band, keys)[row], d_scores[row], d_by_distance);
      }
      multiply(Factor::of(d_scores), keys_.block(keys, features_), {dq.block(band, features_)});
      multiply(Factor::of(d_scores).transpose(), queries_.block(band, features_), {dk.block(keys, features_), true});
    });
    if (has_sink()) {
      std::ranges::fill(out.sinks[task_], 0.0F);
      out.sinks[task_][head_] = d_sink;
    }
    if (d_by_distance.empty()) return;
    std::ranges::fill(out.bias[task_], 0.0F);
    for (size_t entry = 0; entry < d_by_distance.size(); ++entry) {
      out.bias[task_][in_.bias->bucket_of_entry(entry) * in_.heads() + head_] += d_by_distance[entry];
    }
  }

 private:
  [[nodiscard]] float scale() const { return in_.operation.scale; }
  /// Whether the scores are only scaled, which the softmax does on its way.
  [[nodiscard]] bool plain() const { return in_.bias == nullptr && in_.operation.soft_cap == 0 && !has_sink(); }
  [[nodiscard]] bool has_sink() const { return in_.operation.sinks != no_parameter; }

  [[nodiscard]] Range columns_of(size_t head) const { return scaled({head, head + 1}, features_.size()); }
  [[nodiscard]] MatrixView<float> own_part(const Matrix& matrix, Range rows) const {
    return matrix.block(rows, columns_of(head_));
  }
  [[nodiscard]] MatrixView<float> scratch(size_t part, Range band, Range keys) const {
    return scratch_.block(shifted({0, band.size()}, part * band_rows), {0, keys.size()});
  }

  [[nodiscard]] Range seen_by(size_t query) const {
    return in_.operation.visible_keys(query, in_.query_tokens.document_starts[query_rows_.first + query],
                                      key_rows_.size());
  }

  /// Scales, caps and biases one query's scores for `keys`. `capped` keeps what the cap gave.
  void adjust(size_t query, Range keys, std::span<float> scores, std::span<float> capped) const {
    const RowKernel& kernel = context_.kernels.rows;
    kernel.scale(scores, scale());
    if (in_.operation.soft_cap != 0) {
      kernel.soft_cap(scores, in_.operation.soft_cap);
      std::ranges::copy(scores, capped.begin());
    }
    if (in_.bias != nullptr) kernel.add_position_bias(bias_, query, scale(), keys, scores.data());
  }

  void undo_adjustments(size_t query, Range keys, std::span<const float> capped, std::span<float> gradient,
                        std::span<float> d_by_distance) const {
    for (size_t index = 0; !d_by_distance.empty() && index < keys.size(); ++index) {
      d_by_distance[bias_.entry(keys.first + index, query)] += gradient[index];
    }
    for (size_t index = 0; in_.operation.soft_cap != 0 && index < keys.size(); ++index) {
      gradient[index] *= soft_cap_slope(capped[index], in_.operation.soft_cap);
    }
    context_.kernels.rows.scale(gradient, scale());
  }

  /// `probabilities` is [band, keys], and zero where a query does not see a key.
  void for_bands(FunctionRef<void(Range band, Range keys, MatrixView<float> probabilities)> use) const {
    for_steps({0, query_rows_.size()}, band_rows, [&](Range band) {
      const Range keys{seen_by(band.first).first, seen_by(band.last - 1).last};
      const MatrixView<float> scores = scratch(0, band, keys);
      multiply(queries_.block(band, features_), keys_.block(keys, features_).transpose(), {scores});
      for (const size_t query : indices(band)) {
        const Range seen = seen_by(query);
        const std::span<float> row = scores[query - band.first];
        if (!plain()) adjust(query, keys, row, scratch(2, band, keys)[query - band.first]);
        const std::span<float> own = row.subspan(seen.first - keys.first, seen.size());
        const float share =
            has_sink() ? 1 / (1 + std::exp(in_.sinks[0][head_] - context_.kernels.rows.log_sum_exp(own))) : 1;
        context_.kernels.derivatives.softmax(own, plain() ? scale() : 1, share);
        std::ranges::fill(row.first(seen.first - keys.first), 0.0F);
        std::ranges::fill(row.subspan(seen.last - keys.first), 0.0F);
      }
      use(band, keys, scores);
    });
  }

  void multiply(const Factor& a, const Factor& b, const Target& out) const {
    context_.team.multiply_on(thread_, a, b, out);
  }

  const Context& context_;
  const AttentionInputs& in_;
  size_t task_;
  size_t thread_;
  size_t head_;
  Range query_rows_;
  Range key_rows_;
  Range features_;
  MatrixView<float> scratch_;
  Factor queries_;
  Factor keys_;
  Factor values_;
  std::vector<float> by_distance_;
  PositionBias bias_;
};

inline void for_heads(Context& context, const AttentionInputs& in, FunctionRef<void(const AttentionHead&)> work) {
  if (in.tasks() == 0) return;
  const size_t longest = std::ranges::max(in.key_tokens.sequences, {}, &Range::size).size();
  const Matrix scratch = context.tape.pool.take(context.team.size() * AttentionHead::scratch_rows, longest);
  context.team.deal(in.tasks(),
                    [&](size_t task, size_t thread) { work(AttentionHead(context, in, task, thread, scratch)); });
}

/// Adds up the gradients that the query heads of each group have for their one key or value head.
inline void join_groups(Context& context, const Matrix& of_heads, const Split& kv_split, const Gradient& gradient) {
  if (kv_split.group == 1) return context.tape.give(gradient, of_heads);
  const Target sums = context.tape.target(gradient);
  const size_t size = kv_split.head_size;
  context.team.for_rows(of_heads.rows, [&](size_t row) {
    if (!sums.add) std::ranges::fill(sums.matrix[row], 0.0F);
    for (size_t head = 0; head < of_heads.columns / size; ++head) {
      context.kernels.rows.add(sums.matrix[row].subspan(head / kv_split.group * size, size),
                               &of_heads[row][head * size], 1);
    }
  });
}

inline Variable attend(Context& context, const AttentionInputs& in) {
  Variable y = context.tape.variable(in.queries.rows, in.queries.columns);
  for_heads(context, in, [&](const AttentionHead& head) { head.forward(y); });

  context.tape.record(y, [&context, in](const Matrix& gradient) {
    MatrixPool& pool = context.tape.pool;
    const AttentionGradients out{pool.take(gradient.rows, gradient.columns), pool.take(in.keys.rows, gradient.columns),
                                 pool.take(in.keys.rows, gradient.columns),
                                 pool.take(in.tasks(), in.learned_bias.columns),
                                 pool.take(in.tasks(), in.sinks.columns)};
    for_heads(context, in, [&](const AttentionHead& head) { head.backward(gradient, out); });
    if (in.bias != nullptr) context.add_to_vector(in.bias->table, out.bias);
    context.add_to_vector(in.operation.sinks, out.sinks);
    join_groups(context, out.values, in.kv_split, in.values.gradient);
    join_groups(context, out.keys, in.kv_split, in.keys.gradient);
    context.tape.give(in.queries.gradient, out.queries);
  });
  return y;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
