// Attention in float32 on one head of a whole text, for the encoders whose scores the cached kernel cannot give.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "tensorshard/layers/attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct KeysAndValues {
  MatrixView<const float> keys;
  MatrixView<const float> values;

  [[nodiscard]] KeysAndValues rows(Range wanted) const {
    return {keys.block(wanted, {0, keys.columns}), values.block(wanted, {0, values.columns})};
  }
};

/// The queries are the text's first input.
class PlainAttention {
 public:
  explicit PlainAttention(const TextHead& text) : text_(text) {}

  /// The products of a query with the keys of `sets`, one set after the other. The caller makes scores of them.
  std::span<float> products(size_t query, std::span<const KeysAndValues> sets) {
    const MatrixView<const float> queries = text_.inputs[0];
    scores_.clear();
    for (const KeysAndValues& set : sets) {
      const size_t first = scores_.size(), count = set.keys.rows;
      scores_.resize(first + count);
      text_.kernel.dots(queries.block({query, query + 1}, {0, queries.columns}), set.keys,
                        {scores_.data() + first, 1, count, count});
    }
    return scores_;
  }

  void softmax() {
    const float total = text_.kernel.log_sum_exp(scores_);
    for (float& score : scores_) score = std::exp(score - total);
  }

  /// Gives the query its values, weighed by the scores as they now are.
  void mix(size_t query, std::span<const KeysAndValues> sets) const {
    const float* weight = scores_.data();
    for (const KeysAndValues& set : sets) {
      for (size_t row = 0; row < set.values.rows; ++row)
        text_.kernel.add(text_.output[query], set.values[row].data(), *weight++);
    }
  }

 private:
  const TextHead& text_;
  std::vector<float> scores_;
};

[[gnu::cold]] inline Value project_output(Ops& ops, Value attended, const LayerSpec& layer) {
  return ops.linear(attended, layer.names.output, Split::features(layer.hidden), {.bias = layer.biases.output});
}

/// `like` is the output of a projection. The same matrix is applied to `x`.
[[gnu::cold]] inline Value project_like(GraphBuilder& builder, Value like, Value x) {
  size_t node = builder.graph.nodes.size() - 1;
  while (builder.graph.nodes[node].outputs[0].id != like.id) --node;
  return builder.repeat({node, node + 1}, x);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
