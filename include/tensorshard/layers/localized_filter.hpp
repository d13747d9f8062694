// Yuan 2.0's mixer: attention whose queries and keys come from two causal convolutions.
#pragma once

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/tags.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct FilteredAttention {
  [[gnu::cold]] static Value mix(Ops& ops, Value x, const LayerSpec& layer) {
    if (layer.kv_heads != layer.heads) throw FileError("filtered attention needs a key-value head for each head");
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

    const std::vector<Value> qk = ops.fused_linear(filtered, {names.query, names.key},
                                                   {alternate(layer, 0), alternate(layer, 1)}, layer.biases.qkv);
    const Value values = ops.linear(x, names.value, layer.kv_split(), {.bias = layer.biases.qkv});
    const Value attended = self_attend(ops, qk[0], qk[1], values, layer);
    return ops.linear(attended, names.output, Split::features(layer.hidden), {.bias = layer.biases.output});
  }

 private:
  /// Queries and keys alternate by head, through the query matrix and then through the key matrix.
  static FusedPart alternate(const LayerSpec& layer, size_t first) {
    FusedPart part{layer.query_split(), {}};
    for (size_t block = first; block < 2 * layer.heads; block += 2) {
      part.rows.push_back({block * layer.head_size, (block + 1) * layer.head_size});
    }
    return part;
  }
};

/// The same mixer, as a family's `Qkv`.
struct FilteredQk : SeparateQkv, FilteredAttention {};

}}  // namespace tensorshard::TENSORSHARD_TARGET
