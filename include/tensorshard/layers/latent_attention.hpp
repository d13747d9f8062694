// DeepSeek's attention. Every head's keys and values are products of one latent, which is all that is cached.
//
// They are never made. A head's key matrix is applied to its queries instead, and its value matrix to its output. That
// suits decoding; a prompt would need fewer operations the other way, but would then give other bits.
#pragma once

#include <string_view>
#include <vector>

#include "tensorshard/layers/attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The module `name` is [heads * size, the size of a head of `x`]. Each head is multiplied by its own rows.
/// The result's heads are padded to whole panels.
[[gnu::cold]] inline Value project_heads(GraphBuilder& builder, Value x, std::string_view name, size_t size) {
  const size_t heads = head_count(x.split), padded = round_up(size, panel_rows);
  builder.module(name, heads * size, x.split.head_size, false);
  FusedPart rows = part_of_heads(heads, size, {0, size});
  rows.split = Split::heads(heads, padded);
  const MatrixId id = builder.projection(Split::whole(x.split.head_size), {&rows, 1}).matrices.first;
  MatrixSpec& matrix = builder.graph.table.matrices[id];
  matrix.by_head = true;
  for (size_t head = 0; head < heads; ++head) matrix.parts[0][head].place = head * padded;
  return builder.add(op::ProjectHeads{id}, {x}, rows.split);
}

/// The published kv_b_proj is read as k_b_proj, in which each head's block is transposed, and v_b_proj.
struct LatentAttention {
  [[gnu::cold]] static Value mix(Ops& ops, Value x, const LayerSpec& layer) {
    GraphBuilder& builder = builder_of(ops);
    require_sound(builder, layer);
    const auto [rank, query_rank, rotary, value_size, adjacent] = layer.latent;
    const size_t heads = layer.heads, size = layer.head_size, plain = size - rotary;
    const LinearOptions options{.bias = layer.biases.qkv};
    const NormSpec norm{.epsilon = 1e-6F};  // Fixed in the model's code.
    const op::Rotate rotate{intern(builder.graph.ropes, layer.rope), adjacent};

    const Value both = ops.linear(x, "self_attn.kv_a_proj_with_mqa", Split::features(rank + rotary), options);
    if (query_rank > 0) {
      x = ops.linear(x, "self_attn.q_a_proj", Split::features(query_rank), options);
      x = ops.normalize(x, "self_attn.q_a_layernorm", norm);
    }
    const std::vector<Value> parts =
        ops.fused_linear(x, {query_rank > 0 ? "self_attn.q_b_proj" : layer.names.query},
                         {part_of_heads(heads, size, {0, plain}), part_of_heads(heads, size, {plain, size})});

    const Value latent =
        ops.normalize(builder.splice({both}, {{{0, rank}}}, Split::whole(rank)), "self_attn.kv_a_layernorm", norm);
    const Value shared = builder.splice({both}, {{{rank, rank + rotary}}}, Split::heads(1, rotary, heads));
    const std::array<Range, 2> sides{{{0, rank}, {0, rotary}}};
    const Value keys =
        builder.splice({latent, builder.apply(rotate, shared)}, sides, Split::heads(1, rank + rotary, heads));
    const Value queries =
        builder.splice({project_heads(builder, parts[0], "self_attn.k_b_proj", rank), builder.apply(rotate, parts[1])},
                       sides, Split::heads(heads, rank + rotary));

    Value out =
        project_heads(builder, attend(builder, queries, keys, keys, layer, rank), "self_attn.v_b_proj", value_size);
    if (out.split.head_size != value_size)
      out = builder.splice({out}, {{{0, value_size}}}, Split::heads(heads, value_size));
    return ops.linear(out, layer.names.output, Split::features(layer.hidden), {.bias = layer.biases.output});
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
