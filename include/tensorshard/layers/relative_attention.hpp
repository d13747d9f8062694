// NeZha's attention: fixed sines and cosines of a key's distance are added to it, and to its value.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensorshard/layers/plain_attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct RelativeAttention {
  size_t reach;  ///< Farther keys count as this far.

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    const size_t size = layer.head_size;
    std::vector<float> table((2 * reach + 1) * size);  // By distance, from the most negative on.
    for (size_t index = 0; index < table.size(); ++index) {
      const size_t row = index / size, feature = index % size;
      const double exponent = static_cast<double>(round_down(feature, 2)) / static_cast<double>(size);
      const double angle = static_cast<double>(row) * std::pow(1e-4, exponent);
      table[index] = static_cast<float>(feature % 2 == 0 ? std::sin(angle) : std::cos(angle));
    }
    const Projected own = project_qkv(ops, x, layer);
    const Value attended =
        builder_of(ops).relate("relative attention", {own.queries, own.keys, own.values}, own.queries.split,
                               [table, size, scale = score_scale(layer)](const TextHead& text) {
                                 attend(text, {table.data(), table.size() / size, size, size}, scale);
                               });
    return project_output(ops, attended, layer);
  }

 private:
  static void attend(const TextHead& text, MatrixView<const float> table, float scale) {
    const KeysAndValues all{text.inputs[1], text.inputs[2]};
    PlainAttention attention(text);
    std::vector<float> of_rows(table.rows);
    const PositionBias by_distance{.kind = PositionBias::Kind::table, .table = of_rows};
    for (size_t query = 0; query < text.output.rows; ++query) {
      text.kernel.dots(text.inputs[0].block({query, query + 1}, {0, table.columns}), table,
                       {of_rows.data(), 1, table.rows, table.rows});
      const std::span<float> scores = attention.products(query, {&all, 1});
      text.kernel.add_position_bias(by_distance, query, 1, {0, scores.size()}, scores.data());
      text.kernel.scale(scores, scale);
      attention.softmax();
      attention.mix(query, {&all, 1});
      for (size_t key = 0; key < scores.size(); ++key)
        text.kernel.add(text.output[query], table[by_distance.entry(key, query)].data(), scores[key]);
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
