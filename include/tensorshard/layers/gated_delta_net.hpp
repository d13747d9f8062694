// Gated DeltaNet: linear attention that first takes out of its state what it held for the new key.
#pragma once

#include <vector>

#include "tensorshard/layers/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// It is split by value heads. A rank has the key heads that they read, as in grouped-query attention.
struct GatedDeltaNet {
  size_t key_heads = 0, key_size = 0;
  size_t value_heads = 0, value_size = 0;
  ConvolutionSpec convolution{};
  bool by_key_head = false;  ///< Two matrices hold all projections, with the rows of each key head together.

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    const auto [queries, keys, values, steps, strengths, gate] =
        by_key_head ? project_grouped(ops, x) : project(ops, x);
    const Value read =
        scan_matrix_state(builder_of(ops), op::Scan::Kind::delta_net, "linear_attn.",
                          {queries, keys, values, steps, strengths}, convolution, {0, keys.width(), 2 * keys.width()});
    // This gain has no offset, though the model's others have.
    const Value normed = ops.normalize(read, "linear_attn.norm", {.epsilon = layer.norm.epsilon}, value_size);
    return ops.linear(ops.multiply(normed, gate), "linear_attn.out_proj", Split::features(layer.hidden));
  }

 private:
  struct Projections {
    Value queries, keys, values, steps, strengths, gate;
  };

  [[nodiscard]] size_t group() const { return value_heads / key_heads; }
  [[nodiscard]] Split key_split() const { return Split::heads(key_heads, key_size, group()); }
  [[nodiscard]] Split value_split() const { return Split::heads(value_heads, value_size); }
  [[nodiscard]] Split scalar_split() const { return Split::heads(value_heads, 1); }

  [[gnu::cold]] Projections project(Ops& ops, Value x) const {
    const size_t width = key_split().width;
    const std::vector<Value> qkv = ops.fused_linear(x, {"linear_attn.in_proj_qkv"},
                                                    {{key_split(), strided_rows(0, width)},
                                                     {key_split(), strided_rows(width, width)},
                                                     {value_split(), strided_rows(2 * width, value_split().width)}});
    return {qkv[0],
            qkv[1],
            qkv[2],
            ops.linear(x, "linear_attn.in_proj_a", scalar_split()),
            ops.linear(x, "linear_attn.in_proj_b", scalar_split()),
            ops.linear(x, "linear_attn.in_proj_z", value_split(), {.activation = Activation::silu})};
  }

  [[gnu::cold]] Projections project_grouped(Ops& ops, Value x) const {
    const size_t values = group() * value_size, stride = 2 * key_size + 2 * values;
    const std::vector<Value> qkvz =
        ops.fused_linear(x, {"linear_attn.in_proj_qkvz"},
                         {{key_split(), strided_rows(0, key_size, key_heads, stride)},
                          {key_split(), strided_rows(key_size, key_size, key_heads, stride)},
                          {value_split(), strided_rows(2 * key_size, values, key_heads, stride)},
                          {value_split(), strided_rows(2 * key_size + values, values, key_heads, stride)}});
    const std::vector<Value> ba =
        ops.fused_linear(x, {"linear_attn.in_proj_ba"},
                         {{scalar_split(), strided_rows(0, group(), key_heads, 2 * group())},
                          {scalar_split(), strided_rows(group(), group(), key_heads, 2 * group())}});
    return {qkvz[0], qkvz[1], qkvz[2], ba[1], ba[0], ops.activate(qkvz[3], Activation::silu)};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
