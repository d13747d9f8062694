// DeBERTa's attention: a query meets its keys and their relative positions, and each key meets the query's.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensorshard/layers/plain_attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct DisentangledAttention {
  size_t reach;     ///< The table has so many rows for each direction.
  size_t farthest;  ///< If not 0, the far half of them are logarithmic buckets, up to this distance.
  bool normed_table;
  bool shares_matrices;  ///< The table passes through those of the tokens' queries and keys.

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    GraphBuilder& builder = builder_of(ops);
    const Value table = builder.table("encoder.rel_embeddings", 2 * reach, layer.hidden, [&](Value stored) {
      return normed_table ? ops.normalize(stored, "encoder.LayerNorm", layer.norm) : stored;
    });
    const Projected own = project_qkv(ops, x, layer);
    const auto of_table = [&](Value like, std::string_view name) {
      return shares_matrices ? project_like(builder, like, table) : ops.linear(table, name, like.split, {.bias = true});
    };
    const Value attended =
        builder.relate("disentangled attention",
                       {own.queries, own.keys, own.values, of_table(own.queries, "attention.self.pos_query_proj"),
                        of_table(own.keys, "attention.self.pos_key_proj")},
                       own.queries.split, [form = *this](const TextHead& text) { form.attend(text); });
    return project_output(ops, attended, layer);
  }

  /// `distance` is query minus key. The roundings are the reference's, for they decide distances on a border.
  [[nodiscard]] size_t row_of(std::ptrdiff_t distance) const {
    const auto last = static_cast<std::ptrdiff_t>(reach), near = last / 2;
    std::ptrdiff_t gap = std::abs(distance);
    if (farthest > 0 && gap > near) {
      const auto middle = static_cast<float>(near);
      const float span = std::log(static_cast<float>(static_cast<double>(farthest - 1) / static_cast<double>(near)));
      gap = near +
            static_cast<std::ptrdiff_t>(std::ceil(std::log(static_cast<float>(gap) / middle) / span * (middle - 1)));
    }
    return static_cast<size_t>(std::clamp<std::ptrdiff_t>(last + (distance < 0 ? -gap : gap), 0, 2 * last - 1));
  }

 private:
  void attend(const TextHead& text) const {
    const size_t tokens = text.output.rows, size = text.output.columns;
    std::vector<size_t> rows(2 * tokens - 1);  // By distance, from the most negative on.
    for (size_t index = 0; index < rows.size(); ++index)
      rows[index] = row_of(static_cast<std::ptrdiff_t>(index + 1 - tokens));
    const Range used{rows.front(), rows.back() + 1};

    // [tokens, used]: each query with the table's keys, and each key with its queries.
    std::vector<float> memory(2 * tokens * used.size());
    const MatrixView<float> of_queries{memory.data(), tokens, used.size(), used.size()};
    const MatrixView<float> of_keys{memory.data() + memory.size() / 2, tokens, used.size(), used.size()};
    text.kernel.dots(text.inputs[0], text.inputs[4].block(used, {0, size}), of_queries);
    text.kernel.dots(text.inputs[1], text.inputs[3].block(used, {0, size}), of_keys);

    const float scale = 1 / std::sqrt(3 * static_cast<float>(size));
    const KeysAndValues all{text.inputs[1], text.inputs[2]};
    PlainAttention attention(text);
    for (size_t query = 0; query < tokens; ++query) {
      const std::span<float> scores = attention.products(query, {&all, 1});
      for (size_t key = 0; key < tokens; ++key) {
        const size_t row = rows[tokens - 1 + query - key] - used.first;
        scores[key] = (scores[key] + of_queries[query][row] + of_keys[key][row]) * scale;
      }
      attention.softmax();
      attention.mix(query, {&all, 1});
    }
  }
};

/// Each feature becomes its values at `taps` positions around the token's, which are zero outside the text. A `linear`
/// on the result is a convolution.
[[gnu::cold]] inline Value neighbours(GraphBuilder& builder, Value x, size_t taps) {
  return builder.relate("a convolution", {x}, Split::whole(taps * x.width()), [taps](const TextHead& text) {
    const MatrixView<const float> in = text.inputs[0];
    for (size_t row = 0; row < in.rows; ++row) {
      for (size_t tap = 0; tap < taps; ++tap) {
        const size_t from = row + tap - taps / 2;  // It wraps around before the start.
        for (size_t feature = 0; from < in.rows && feature < in.columns; ++feature)
          text.output[row][feature * taps + tap] = in[from][feature];
      }
    }
  });
}

/// DeBERTa v2 ends its first layer by adding a convolution of the embeddings.
struct EmbeddingConvolution {
  size_t taps;
  Activation activation;

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    GraphBuilder& builder = builder_of(ops);
    builder.prefix = "encoder.conv.";
    const Value convolved =
        ops.linear(neighbours(builder, builder.embedding, taps), "conv", Split::features(layer.hidden),
                   {true, activation, {layer.hidden, layer.hidden, taps}});
    return ops.normalize(ops.add(x, convolved), "LayerNorm", layer.norm);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
