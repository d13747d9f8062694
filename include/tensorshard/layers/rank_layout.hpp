// Where one rank keeps its heads: in the output of the QKV matrix, and in a page of the cache.
#pragma once

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/shard/partition.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct RankLayout {
  RankLayout(const Architecture& model, const Partition& partition, size_t rank_index, const AttentionKernel& attention)
      : rank(rank_index),
        heads(partition.heads(model.heads, rank)),
        kv_heads(Partition::kv_heads(heads, model.group())),
        queries{0, round_up(heads.size() * model.head_size, panel_rows)},
        keys(shifted({0, round_up(kv_heads.size() * model.head_size, panel_rows)}, queries.last)),
        values(shifted(keys, keys.size())),
        head_bytes(attention.head_bytes(model.head_size)),
        filter_floats(model.qkv == QkvKind::filtered ? model.hidden + model.hidden / 2 : 0),
        layer_bytes(kv_heads.size() * head_bytes + page_positions * filter_floats * sizeof(float)),
        page_bytes(model.layers * layer_bytes) {}

  size_t rank;
  Range heads;
  Range kv_heads;

  // Columns of the QKV matrix's output, in whole panels.
  Range queries;
  Range keys;
  Range values;

  // A page is [layer][the kv heads, then the filter's inputs at each position].
  size_t head_bytes;
  size_t filter_floats;
  size_t layer_bytes;
  size_t page_bytes;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
