// The register tile of packed weights whose values are integers, and its activations.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "tensorshard/kernels/byte_products.hpp"
#include "tensorshard/kernels/packed/factors.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A block takes eight steps of four columns. Step s lies in line s % w of a plane of w bits, from bit s / w * w of
/// each byte. These weights cannot be rotated, so activations get a scale for every block, where an outlier spoils
/// little.
template <class S, unsigned Bits, bool Table = false>
class PackedIntegers {
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;
  static constexpr size_t block_steps = block_columns / 4;
  /// The parts of a block that may have scales of their own.
  static constexpr size_t parts = Bits < 4 || Bits == 6 ? 2 : 1;
  static constexpr size_t part_steps = block_steps / parts;
  static constexpr bool whole_bytes = Bits == 8 || Table;
  static constexpr bool signed_bytes = whole_bytes && S::byte_products == ByteProducts::signed_quads;
  static constexpr bool in_pairs = S::byte_products == ByteProducts::pairs;
  // A 16-bit lane of pmaddubsw holds a whole part of narrow codes, two steps of wider ones, and one of whole bytes.
  static constexpr bool sums_in_16_bits = in_pairs && Bits <= 4 && !Table;
  static constexpr size_t held_steps = in_pairs && (Bits == 5 || Bits == 6) && S::lanes < 16 ? 2 : 1;
  using Steps = std::array<Ints, held_steps>;

  struct Operand {
    std::array<std::int32_t, block_steps> words;
    float scale;
    std::array<std::int32_t, parts> start;  ///< Minus the code of zero, times the sum of the bytes.
    std::array<float, parts> sum;           ///< Of the activations, for the weights' offsets.
  };

 public:
  using Expanded = void;
  static constexpr bool native = S::byte_products != ByteProducts::emulated;
  static constexpr TileShapes tile_shapes = sums_in_16_bits ? tile_sizes<S>.int4 : tile_sizes<S>.int8;
  static constexpr size_t tile_tokens = tile_shapes.most_tokens();
  static constexpr size_t tile_panels(size_t tokens) { return tile_shapes.panels(tokens); }
  static constexpr size_t operand_bytes(size_t depth) { return divide_up(depth, block_columns) * sizeof(Operand); }

  static void prepare(const PackedLayout& layout, std::span<const float> row, Range valid, std::byte* operand) {
    const int zero = (Table ? 128 : layout.zero()) - (signed_bytes ? 128 : 0);
    auto* out = reinterpret_cast<Operand*>(operand);
    for (size_t first = 0; first < row.size(); first += block_columns, ++out) {
      const Range present = intersect(valid, {first, first + block_columns});
      if (present.size() == block_columns) {
        prefetch_row(row.data() + first);
        prefetch_row(row.data() + first + block_columns / 2);
        quantize(row.data() + first, zero, *out);
      } else {
        std::array<float, block_columns> padded{};
        for (const size_t column : indices(present)) padded[column - first] = row[column];
        quantize(padded.data(), zero, *out);
      }
    }
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    constexpr size_t vectors = Panels * panel_vectors;
    const PackedLayout& layout = *tile.layout;
    const bool shifted = !Table && layout.shift != PackedLayout::Shift::none;
    const std::int8_t* table = byte_table(layout);
    const size_t panel_words = tile.panel_bytes / sizeof(std::int32_t);
    auto totals = zero_sums<S, Tokens, vectors>();
    Prefetcher ahead(tile,
                     Panels * divide_up(tile.panel_bytes, divide_up(std::max<size_t>(tile.depth, 1), block_columns)));

    const auto add_block = [&](size_t first, const std::int32_t* lines, const auto& factors,
                               const auto& group_of) TENSORSHARD_INLINE {
      const auto input = [&](size_t token) TENSORSHARD_INLINE -> const Operand& {
        return reinterpret_cast<const Operand*>(tile.inputs[token])[first / block_columns];
      };
      if (Tokens > 1) ahead.advance();
      unroll<parts>([&](auto part) TENSORSHARD_INLINE {
        std::array<std::array<Ints, vectors>, Tokens> sums;
        unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
          sums[i / vectors][i % vectors] = S::set_int(sums_in_16_bits ? 0 : input(i / vectors).start[part]);
        });
        unroll<part_steps / held_steps>([&](auto round) TENSORSHARD_INLINE {
          constexpr size_t step = part * part_steps + round * held_steps;
          const auto codes = [&](size_t vector) TENSORSHARD_INLINE {
            const std::int32_t* own = lines + vector / panel_vectors * panel_words + vector % panel_vectors * S::lanes;
            Steps steps;
            unroll<held_steps>([&](auto i) TENSORSHARD_INLINE { steps[i] = load_step<step + i>(own, table); });
            return steps;
          };
          const auto bytes = [&](size_t token) TENSORSHARD_INLINE {
            Steps steps;
            unroll<held_steps>([&](auto i) TENSORSHARD_INLINE { steps[i] = S::set_int(input(token).words[step + i]); });
            return steps;
          };
          outer_product(sums, bytes, codes,
                        [](Ints& sum, const Steps& weights, const Steps& inputs)
                            TENSORSHARD_INLINE { add_products(sum, weights, inputs); });
        });

        const size_t group = group_of(part * least_group);
        unroll<vectors>([&](auto vector) TENSORSHARD_INLINE {
          const Floats scale =
              S::load(&factors[vector / panel_vectors].scales[group][vector % panel_vectors * S::lanes]);
          unroll<Tokens>([&](auto token) TENSORSHARD_INLINE {
            Ints sum = sums[token][vector];
            if constexpr (sums_in_16_bits) sum = S::add(S::sum_word_pairs(sum), S::set_int(input(token).start[part]));
            totals[token][vector] =
                S::accumulate(totals[token][vector], S::convert(sum), S::mul(scale, S::set(input(token).scale)));
          });
        });
        if (!shifted) return;
        const auto offsets = [&](size_t vector) TENSORSHARD_INLINE {
          return S::load(&factors[vector / panel_vectors].offsets[group][vector % panel_vectors * S::lanes]);
        };
        outer_product(
            totals, [&](size_t token) TENSORSHARD_INLINE { return S::set(input(token).sum[part]); }, offsets,
            [](Floats& total, Floats a, Floats b) TENSORSHARD_INLINE { total = S::accumulate(total, a, b); });
      });
    };
    for_packed_blocks<S, Panels>(layout, tile.weights, tile.panel_bytes, tile.depth, add_block);
    store_sums<S>(totals, tile);
    return ahead.position();
  }

 private:
  /// The values as the tile multiplies them, repeated for every 16 bytes of a vector.
  static const std::int8_t* byte_table(const PackedLayout& layout) {
    constexpr auto repeated = [](const auto& values) {
      std::array<std::int8_t, cache_line_bytes> bytes{};
      for (size_t i = 0; i < bytes.size(); ++i)
        bytes[i] = static_cast<std::int8_t>(values[i % 16] ^ (signed_bytes ? 0 : -128));
      return bytes;
    };
    alignas(cache_line_bytes) static constexpr std::array tables{repeated(iq4_values), repeated(e2m1_values)};
    return tables[layout.codebook == Codebook::iq4 ? 0 : 1].data();
  }

  [[gnu::always_inline]] static Ints look_up(const std::int8_t* table, Ints codes) {
    if constexpr (native) {
      return S::look_up_bytes(S::load(reinterpret_cast<const std::int32_t*>(table)), codes);
    } else {
      auto bytes = std::bit_cast<std::array<std::int8_t, sizeof codes>>(codes);
      for (std::int8_t& byte : bytes) byte = table[byte];
      return std::bit_cast<Ints>(bytes);
    }
  }

  /// The bits of a step in one plane, moved up by `Low`.
  template <size_t Step, int Width, int Low>
  [[gnu::always_inline]] static Ints load_plane(const std::int32_t* lines) {
    constexpr int from = static_cast<int>(Step) / Width * Width;
    Ints words = S::load(lines + Step % Width * panel_rows);
    if constexpr (from > Low) words = S::template shift_right<from - Low>(words);
    if constexpr (from < Low) words = S::template shift_left<Low - from>(words);
    return S::bit_and(words, S::set_int((((1 << Width) - 1) << Low) * 0x01010101));
  }

  template <size_t Step>
  [[gnu::always_inline]] static Ints load_step(const std::int32_t* lines, const std::int8_t* table) {
    if constexpr (Bits == 8) {
      const Ints codes = S::load(lines + Step * panel_rows);
      return S::pinned(signed_bytes ? S::bit_xor(codes, S::set_int(~0x7F7F7F7F)) : codes);
    } else {
      constexpr int low = Bits < 4 ? 2 : 4, high = static_cast<int>(Bits) - low;
      Ints codes = load_plane<Step, low, 0>(lines);
      if constexpr (high > 0) codes = S::bit_or(codes, load_plane<Step, high, low>(lines + low * panel_rows));
      if constexpr (Table) codes = look_up(table, codes);
      return S::pinned(codes);
    }
  }

  [[gnu::always_inline]] static void add_products(Ints& sum, const Steps& codes, const Steps& bytes) {
    if constexpr (sums_in_16_bits) {
      sum = S::add_words(sum, S::multiply_byte_pairs(codes[0], bytes[0]));
    } else if constexpr (held_steps == 2) {
      const Ints products = S::multiply_byte_pairs(codes[0], bytes[0]);
      sum = S::add(sum, S::sum_word_pairs(S::add_words(products, S::multiply_byte_pairs(codes[1], bytes[1]))));
    } else {
      add_byte_products<S>(sum, codes[0], bytes[0]);
    }
  }

  [[gnu::always_inline]] static void quantize(const float* block, int zero, Operand& out) {
    constexpr size_t vectors = block_columns / S::lanes;
    Floats peak = S::set(0.0F);
    unroll<vectors>([&](auto i) TENSORSHARD_INLINE {
      const Floats x = S::load(block + i * S::lanes);
      peak = S::max(peak, S::abs(x));
      // Two neighbours times 255 must fit in 16 bits.
      if constexpr (in_pairs && whole_bytes) peak = S::max(peak, S::abs(S::add(x, S::template swap_lanes<1>(x))));
    });
    out.scale = S::maximum(peak) * (1.0F / 127);
    const Floats inverse = S::set(out.scale > 0 ? 1 / out.scale : 0.0F), shifter = S::set(integer_shifter);
    unroll<parts>([&](auto part) TENSORSHARD_INLINE {
      Floats total = S::set(0.0F);
      unroll<vectors / parts>([&](auto i) TENSORSHARD_INLINE {
        constexpr size_t column = (part * (vectors / parts) + i) * S::lanes;
        const Floats shifted = S::fma(S::load(block + column), inverse, shifter);
        total = S::add(total, S::sub(shifted, shifter));
        S::store(reinterpret_cast<std::int8_t*>(out.words.data()) + column,
                 S::add(S::bits(shifted), S::set_int(-std::bit_cast<std::int32_t>(integer_shifter))));
      });
      const float sum = S::sum(total);
      if (std::isnan(sum)) out.scale = sum;
      out.start[part] = std::isnan(sum) ? 0 : -zero * static_cast<std::int32_t>(sum);
      out.sum[part] = out.scale * sum;
    });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
