// A family's tags as plain data.
#pragma once

#include <cstdint>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// The order of the heads in a fused query-key-value matrix.
enum class QkvLayout : std::uint8_t {
  blocks,    ///< All queries, all keys, all values.
  per_head,  ///< For each key-value head: its queries, its key, its value.
  quarters,  ///< Four sections, each a quarter of the queries, then of the values, then of the keys.
};

namespace detail {

enum class NormKind : std::uint8_t { rms, offset_rms, layer };
enum class PositionKind : std::uint8_t {
  rotary,
  rotary_adjacent,
  learned,
  alibi,
  alibi_bf16,
  buckets,
  sinusoids,
  fairseq_sinusoids,
  none
};
enum class QkvKind : std::uint8_t { separate, fused };
enum class MlpKind : std::uint8_t { plain, gated, fused_gated };
enum class BlockKind : std::uint8_t { pre_norm, post_norm, sandwich_norm, output_norm, parallel, parallel_one_norm };

struct Topology {
  NormKind norm{};
  PositionKind position{};
  size_t position_offset = 0;
  QkvKind qkv{};
  QkvLayout qkv_layout{};
  MlpKind mlp{};
  Activation default_activation{};
  BlockKind block{};
  bool tied = false;
  bool transposed = false;

  friend bool operator==(const Topology&, const Topology&) = default;

  [[nodiscard]] bool rotary() const {
    return position == PositionKind::rotary || position == PositionKind::rotary_adjacent;
  }
  [[nodiscard]] bool parallel() const { return block == BlockKind::parallel || block == BlockKind::parallel_one_norm; }
};

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
