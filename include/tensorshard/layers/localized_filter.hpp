// Yuan 2.0's mixer: attention whose queries and keys come from two causal convolutions.
#pragma once

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/tags.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct FilteredAttention {
  [[gnu::cold]] static Value mix(Ops& ops, Value x, const LayerSpec& layer) {
    const TensorNames& names = layer.names;
    const auto convolve = [&](Value input, std::string_view name, size_t outputs) {
      return ops.linear(ops.recent(input, 2), name, Split::features(outputs),
                        {.bias = true, .shape = {outputs, input.width(), 2, 1}});
    };
    const Value inner = convolve(x, names.filter_first, layer.hidden / 2);
    NormSpec norm = layer.norm;
    norm.epsilon = 1e-6F;  // Fixed in the model's code.
    const Value filtered =
        ops.normalize(ops.add(x, convolve(inner, names.filter_second, layer.hidden)), names.filter_norm, norm);

    const std::vector<Value> qk = project_alternating(builder_of(ops), filtered, layer);
    const Value values = ops.linear(x, names.value, layer.kv_split(), {.bias = layer.biases.qkv});
    const Value attended = self_attend(ops, qk[0], qk[1], values, layer);
    return ops.linear(attended, names.output, Split::features(layer.hidden), {.bias = layer.biases.output});
  }

 private:
  /// Queries and keys alternate by head, through the query matrix and then through the key matrix.
  [[gnu::cold]] static std::vector<Value> project_alternating(detail::GraphBuilder& builder, Value x,
                                                              const LayerSpec& layer) {
    builder.require(layer.kv_heads == layer.heads, "filtered attention needs a key-value head for each head");
    const Split heads = layer.query_split();
    const detail::Module first = builder.module(layer.names.query, heads.width, x.width(), layer.biases.qkv);
    const detail::Module second = builder.module(layer.names.key, heads.width, x.width(), layer.biases.qkv);
    return builder.project(x,
                           builder.projection(x.split, {first, second},
                                              {detail::output_of_blocks(heads, [](size_t h) { return 2 * h; }),
                                               detail::output_of_blocks(heads, [](size_t h) { return 2 * h + 1; })}));
  }
};

/// The same mixer, as a family's `Qkv`.
struct FilteredQk : SeparateQkv, FilteredAttention {};

}}  // namespace tensorshard::TENSORSHARD_TARGET
