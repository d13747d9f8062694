// The register tile of packed weights whose values are not integers: NF4 and FP8.
#pragma once

#include <span>

#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/kernels/packed/factors.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A few tokens decode each weight as they use it, and more expand the panels to float32 first. Either way the sums are
/// those of float32 weights, bit for bit.
template <class S, Codebook Values>
class PackedFloats {
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;

 public:
  using Expanded = FloatFormat<S, float>;
  static constexpr bool native = false;
  static constexpr size_t tile_tokens = std::min<size_t>(tile_sizes<S>.floats.most_tokens(), 3);
  static constexpr size_t least_expanded_tokens = 2 * tile_tokens + 1;
  static constexpr size_t tile_panels(size_t /*tokens*/) { return S::lanes == panel_rows ? 4 : S::lanes == 8 ? 2 : 1; }
  static constexpr size_t operand_bytes(size_t depth) { return round_up(depth, block_columns) * sizeof(float); }

  static void prepare(const PackedLayout& /*layout*/, std::span<const float> row, Range valid, std::byte* operand) {
    Expanded::prepare(row, valid, operand);
    std::fill(operand + row.size_bytes(), operand + operand_bytes(row.size()), std::byte{0});
  }

  static void expand(const PackedLayout& layout, const std::byte* panel, size_t depth, std::byte* expanded) {
    auto* out = reinterpret_cast<float*>(expanded);
    for_columns<1>(layout, panel, 0, depth, [&](size_t column, const auto& weights) TENSORSHARD_INLINE {
      if (column >= depth) return;
      unroll<panel_vectors>([&](auto vector) TENSORSHARD_INLINE {
        S::store(out + column * panel_rows + vector * S::lanes, weights(vector));
      });
    });
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    auto sums = zero_sums<S, Tokens, Panels * panel_vectors>();
    const auto add_column = [&](size_t column, const auto& weights) TENSORSHARD_INLINE {
      const auto input = [&](size_t token) TENSORSHARD_INLINE {
        return S::set(reinterpret_cast<const float*>(tile.inputs[token])[column]);
      };
      outer_product(sums, input, weights,
                    [](Floats& sum, Floats a, Floats b) TENSORSHARD_INLINE { sum = S::accumulate(sum, a, b); });
    };
    for_columns<Panels>(*tile.layout, tile.weights, tile.panel_bytes, tile.depth, add_column);
    store_sums<S>(sums, tile);
    return tile.ahead;
  }

 private:
  /// Calls `visit(column, weights)` up to the end of the last block, where `weights(vector)` decodes a vector of rows.
  template <size_t Panels, class Visit>
  [[gnu::always_inline]] static void for_columns(const PackedLayout& layout, const std::byte* panel, size_t panel_bytes,
                                                 size_t depth, const Visit& visit) {
    constexpr bool nibbles = Values == Codebook::nf4;
    constexpr size_t half_columns = block_columns / 2, block_words = (nibbles ? 4 : 8) * panel_rows;
    const int group_bits = std::countr_zero(layout.group);
    const size_t panel_words = panel_bytes / sizeof(std::int32_t);
    for_cells<S, Panels>(layout, panel, panel_bytes, depth, [&](const CellView& cell) TENSORSHARD_INLINE {
      const std::int32_t* lines = cell.lines;
      for (size_t block = 0; block < cell.columns.size(); block += block_columns, lines += block_words) {
        unroll<2>([&](auto half) TENSORSHARD_INLINE {
          const size_t first = block + half * half_columns;
          const float* scales = cell.scales + (first >> group_bits) * panel_rows;
#pragma GCC unroll 1
          for (size_t word = 0; word < 4; ++word) {
            const std::int32_t* line = lines + (nibbles ? word : 4 * half + word) * panel_rows;
            unroll<Panels>([&](auto own) TENSORSHARD_INLINE {
              prefetch_stream<cache_line_bytes>(reinterpret_cast<const std::byte*>(line + own * panel_words));
            });
            unroll<4>([&](auto byte) TENSORSHARD_INLINE {
              visit(cell.columns.first + first + 4 * word + byte, [&](size_t vector) TENSORSHARD_INLINE {
                const size_t own = vector / panel_vectors, row = vector % panel_vectors * S::lanes;
                constexpr int lowest_bit = static_cast<int>(8 * byte + (nibbles ? 4 * half : 0));
                return S::mul(value<lowest_bit>(S::load(line + own * panel_words + row)),
                              S::load(scales + own * cell.factor_stride + row));
              });
            });
          }
        });
      }
    });
  }

  template <int LowestBit>
  [[gnu::always_inline]] static Floats value(Ints words) {
    if constexpr (Values == Codebook::nf4) {
      return S::look_up_floats(nf4_values, S::template shift_right<LowestBit>(words));
    } else {
      // The exponent is raised by 120. A subnormal code then reads as 2^-7 + x / 2, which is more than its value x.
      const Ints top = S::template shift_left<24 - LowestBit>(words);
      const Ints fields = S::bit_and(S::template shift_right<4>(top), S::set_int(0x07F00000));
      const Floats normal = S::from_bits(S::add(fields, S::set_int(120 << 23)));
      const Floats magnitude = S::min(normal, S::fma(normal, S::set(2.0F), S::set(-0x1p-6F)));
      return S::from_bits(S::bit_or(S::bits(magnitude), S::bit_and(top, S::set_int(~0x7FFFFFFF))));
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
