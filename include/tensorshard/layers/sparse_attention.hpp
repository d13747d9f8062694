// Encoders' attention for long texts, in which a token sees its neighbours and a little of the rest.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "tensorshard/layers/plain_attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// LongT5's: a window, and the normed sum of each block of tokens. Those after the last whole block belong to it.
struct TransientGlobalAttention {
  size_t block;

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    GraphBuilder& builder = builder_of(ops);
    const auto bias = [&](std::string_view name) {
      return builder.table(concat("encoder.block.0.layer.0.TransientGlobalSelfAttention.", name), layer.scores.buckets,
                           layer.heads, [](Value stored) { return stored; });
    };
    const Projected own = project_qkv(ops, x, layer);
    // The sum of block i takes the place of token i.
    Value sums =
        builder.relate("sums of blocks", {x}, Split::whole(layer.hidden), [size = block](const TextHead& text) {
          const size_t blocks = text.output.rows / size;
          for (size_t row = 0; blocks > 0 && row < text.output.rows; ++row)
            text.kernel.add(text.output[std::min(row / size, blocks - 1)], text.inputs[0][row].data(), 1);
        });
    sums = ops.normalize(sums, "0.TransientGlobalSelfAttention.global_input_layer_norm", layer.norm);
    const Buckets buckets{layer.scores.buckets, layer.scores.bucket_distance, true};
    const Value attended = builder.relate(
        "transient global attention",
        {own.queries, own.keys, own.values, project_like(builder, own.keys, sums),
         project_like(builder, own.values, sums), bias("relative_attention_bias"),
         bias("global_relative_attention_bias")},
        own.queries.split,
        [form = *this, buckets, window = layer.window](const TextHead& text) { form.attend(text, window, buckets); });
    return project_output(ops, attended, layer);
  }

 private:
  void attend(const TextHead& text, size_t window, const Buckets& buckets) const {
    const size_t tokens = text.output.rows, blocks = tokens / block;
    const BiasSpec spec{
        .kind = PositionBias::Kind::table, .heads = Split::heads(text.inputs[5].stride, 1), .buckets = buckets};
    std::vector<float> tables(2 * spec.entries());
    const PositionBias near = spec.of_head(text.head, text.inputs[5].data, tables.data());
    const PositionBias far = spec.of_head(text.head, text.inputs[6].data, &tables[spec.entries()]);

    const op::Attend local{.mask = op::Attend::Mask::source, .window = window};
    PlainAttention attention(text);
    for (size_t query = 0; query < tokens; ++query) {
      const Range seen = local.visible_keys(query, 0, tokens);
      const std::array sets{KeysAndValues{text.inputs[1], text.inputs[2]}.rows(seen),
                            KeysAndValues{text.inputs[3], text.inputs[4]}.rows({0, blocks})};
      float* const scores = attention.products(query, sets).data();
      text.kernel.add_position_bias(near, query, 1, seen, scores);
      text.kernel.add_position_bias(far, std::min(query / block, blocks - 1), 1, {0, blocks}, scores + seen.size());
      attention.softmax();
      attention.mix(query, sets);
    }
  }
};

/// BigBird's, as transformers infers with it. A block of tokens sees the first block, the last, and its neighbours;
/// those two see all. Its random blocks are then all the first. A short text has full attention.
struct BlockSparseAttention {
  size_t block;
  size_t random_blocks;

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    const Projected own = project_qkv(ops, x, layer);
    const Value attended = builder_of(ops).relate(
        "block-sparse attention", {own.queries, own.keys, own.values}, own.queries.split,
        [form = *this, scale = score_scale(layer)](const TextHead& text) { form.attend(text, scale); });
    return project_output(ops, attended, layer);
  }

 private:
  void attend(const TextHead& text, float scale) const {
    const size_t tokens = text.output.rows, last = (tokens - 1) / block;
    const KeysAndValues all{text.inputs[1], text.inputs[2]};
    const float repeats = std::log(static_cast<float>(1 + random_blocks));
    PlainAttention attention(text);
    for (size_t query = 0; query < tokens; ++query) {
      const size_t own = query / block;
      const bool sparse = tokens > (5 + 2 * random_blocks) * block && own > 0 && own < last;
      std::array<KeysAndValues, 3> sets{all};
      if (sparse) {
        sets = {all.rows({0, block}), all.rows(scaled(intersect({own - 1, own + 2}, {1, last}), block)),
                all.rows({last * block, tokens})};
      }
      const std::span<float> scores = attention.products(query, sets);
      text.kernel.scale(scores, scale);
      for (size_t key = 0; sparse && key < block; ++key) scores[key] += repeats;
      attention.softmax();
      attention.mix(query, sets);
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
