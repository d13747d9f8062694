// The register tile of packed weights whose values are integers, and its activations.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>

#include "tensorshard/kernels/byte_products.hpp"
#include "tensorshard/kernels/packed/factors.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A block takes eight steps of four columns. Step s lies in line s % w of a plane of w bits, from bit s / w * w of
/// each byte. These weights cannot be rotated, so activations get a scale for every block, where an outlier spoils
/// little.
/// Each of a block's `Parts` may have a scale of its own.
template <class S, unsigned Bits, bool Table = false, size_t Parts = (Bits < 4 || Bits == 6 ? 2 : 1)>
class PackedIntegers {
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;
  static constexpr size_t block_steps = block_columns / 4;
  static constexpr size_t part_steps = block_steps / Parts, part_columns = block_columns / Parts;
  static constexpr bool whole_bytes = Bits == 8 || Table;
  static constexpr bool signed_bytes = whole_bytes && S::byte_products == ByteProducts::signed_quads;
  static constexpr bool in_pairs = S::byte_products == ByteProducts::pairs;
  // A 16-bit lane of pmaddubsw holds a whole part of narrow codes, two steps of wider ones, and one of whole bytes.
  static constexpr bool sums_in_16_bits = in_pairs && Bits <= 4 && !Table;
  static constexpr size_t held_steps = in_pairs && (Bits == 5 || Bits == 6) && S::lanes < 16 ? 2 : 1;
  static constexpr size_t stream_bytes = 4096;  // Read ahead of all the panels together. Measured on Zen 5.
  using Steps = std::array<Ints, held_steps>;

  struct Operand {
    std::array<std::int32_t, block_steps> words;
    float scale;
    std::array<std::int32_t, Parts> start;  ///< Minus the code of zero, times the sum of the bytes.
    std::array<float, Parts> sum;           ///< Of the activations, for the weights' offsets.
  };

 public:
  /// Without a dot product, the multiplications outweigh all that expanding would save.
  using Expanded = std::conditional_t<adds_quads(S::byte_products), PackedIntegers<S, 8, false, Parts>, void>;
  static constexpr size_t least_expanded_tokens = 32;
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

  /// Bytes, with float32 factors for each part.
  static PackedLayout expanded(const PackedLayout& layout) {
    using enum PackedLayout::Shift;
    return {8, Codebook::linear, part_columns, PackedLayout::Scales::f32, layout.shift == none ? none : offsets};
  }

  static void expand(const PackedLayout& layout, const std::byte* panel, size_t depth, std::byte* out) {
    const std::int8_t* table = byte_table(layout);
    const int group_bits = std::countr_zero(layout.group);
    for_cells<S, 1>(layout, panel, 0, depth, [&](const CellView& cell) {
      const size_t columns = round_up(cell.columns.size(), block_columns);
      const auto copy = [&](const float* factors) {
        for (size_t column = 0; column < columns; column += part_columns, out += cache_line_bytes) {
          std::memcpy(out, factors + (column >> group_bits) * panel_rows, cache_line_bytes);
        }
      };
      copy(cell.scales);
      if (layout.shift != PackedLayout::Shift::none) copy(cell.offsets);
      for (size_t block = 0; block < columns / block_columns; ++block, out += block_columns * panel_rows) {
        unroll<block_steps * panel_vectors>([&, to = reinterpret_cast<std::int32_t*>(out)](auto i) TENSORSHARD_INLINE {
          const Ints codes = load_step<i / panel_vectors>(
              cell.lines + block * Bits * panel_rows + i % panel_vectors * S::lanes, table);
          S::store(to + i * S::lanes, flip_for_signed_bytes(codes));
        });
      }
    });
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    constexpr size_t vectors = Panels * panel_vectors, block_bytes = Bits * cache_line_bytes;
    const PackedLayout& layout = *tile.layout;
    const std::int8_t* table = byte_table(layout);
    const int group_bits = std::countr_zero(layout.group);
    const size_t panel_words = tile.panel_bytes / sizeof(std::int32_t);
    const auto of_vector = [](const auto* first_panel, size_t stride, size_t vector) TENSORSHARD_INLINE {
      return first_panel + vector / panel_vectors * stride + vector % panel_vectors * S::lanes;
    };
    const auto input = [&](size_t token, size_t block) TENSORSHARD_INLINE -> const Operand& {
      return reinterpret_cast<const Operand*>(tile.inputs[token])[block];
    };
    auto totals = zero_sums<S, Tokens, vectors>();
    Prefetcher ahead(tile, Panels * layout.row_bytes(cell_columns) * panel_rows / (cell_columns / block_columns));

    for_cells<S, Panels>(
        layout, tile.weights, tile.panel_bytes, tile.depth, [&](const CellView& cell) TENSORSHARD_INLINE {
          const Range blocks{cell.columns.first / block_columns, divide_up(cell.columns.last, block_columns)};
          const auto factors = [&](const float* all, size_t block, size_t part) TENSORSHARD_INLINE {
            const size_t group = ((block - blocks.first) * block_columns + part * part_columns) >> group_bits;
            return [&, own = all + group * panel_rows](size_t vector)
                       TENSORSHARD_INLINE { return S::load(of_vector(own, cell.factor_stride, vector)); };
          };

          const bool shifted = !Table && layout.shift != PackedLayout::Shift::none;
          for (size_t block = blocks.first; shifted && block < blocks.last; ++block) {
            unroll<Parts>([&](auto part) TENSORSHARD_INLINE {
              outer_product(
                  totals, [&](size_t token) TENSORSHARD_INLINE { return S::set(input(token, block).sum[part]); },
                  factors(cell.offsets, block, part),
                  [](Floats& total, Floats a, Floats b) TENSORSHARD_INLINE { total = S::accumulate(total, a, b); });
            });
          }

          const std::int32_t* lines = cell.lines;
#pragma GCC unroll 1
          for (size_t block = blocks.first; block < blocks.last; ++block, lines += Bits * panel_rows) {
            if (Tokens > 1 && tile.ahead_step > 0) {
              ahead.advance();
            } else {  // The pause for each cell's factors stalls the hardware's prefetching.
              unroll<Panels>([&](auto panel) TENSORSHARD_INLINE {
                prefetch_stream<block_bytes + cache_line_bytes, stream_bytes / Panels>(
                    reinterpret_cast<const std::byte*>(lines + panel * panel_words));
              });
            }
            unroll<Parts>([&](auto part) TENSORSHARD_INLINE {
              std::array<std::array<Ints, vectors>, Tokens> sums;
              unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
                sums[i / vectors][i % vectors] =
                    S::set_int(sums_in_16_bits ? 0 : input(i / vectors, block).start[part]);
              });
              unroll<part_steps / held_steps>([&](auto round) TENSORSHARD_INLINE {
                constexpr size_t step = part * part_steps + round * held_steps;
                const auto codes = [&](size_t vector) TENSORSHARD_INLINE {
                  Steps steps;
                  unroll<held_steps>([&](auto i) TENSORSHARD_INLINE {
                    steps[i] = load_step<step + i>(of_vector(lines, panel_words, vector), table);
                  });
                  return steps;
                };
                const auto bytes = [&](size_t token) TENSORSHARD_INLINE {
                  Steps steps;
                  unroll<held_steps>(
                      [&](auto i) TENSORSHARD_INLINE { steps[i] = S::set_int(input(token, block).words[step + i]); });
                  return steps;
                };
                outer_product(sums, bytes, codes,
                              [](Ints& sum, const Steps& weights, const Steps& inputs)
                                  TENSORSHARD_INLINE { add_products(sum, weights, inputs); });
              });

              unroll<vectors>([&](auto vector) TENSORSHARD_INLINE {
                const Floats scale = factors(cell.scales, block, part)(vector);
                unroll<Tokens>([&](auto token) TENSORSHARD_INLINE {
                  const Operand& own = input(token, block);
                  Ints sum = sums[token][vector];
                  if constexpr (sums_in_16_bits) sum = S::add(S::sum_word_pairs(sum), S::set_int(own.start[part]));
                  totals[token][vector] =
                      S::accumulate(totals[token][vector], S::convert(sum), S::mul(scale, S::set(own.scale)));
                });
              });
            });
          }
        });
    store_sums<S>(totals, tile);
    return ahead.position();
  }

 private:
  /// Where both bytes are signed, codes of 8 bits lose 128 as they are loaded.
  [[gnu::always_inline]] static Ints flip_for_signed_bytes(Ints codes) {
    return S::byte_products == ByteProducts::signed_quads ? S::bit_xor(codes, S::set_int(~0x7F7F7F7F)) : codes;
  }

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
      return S::pinned(flip_for_signed_bytes(S::load(lines + Step * panel_rows)));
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
    unroll<Parts>([&](auto part) TENSORSHARD_INLINE {
      Floats total = S::set(0.0F);
      unroll<vectors / Parts>([&](auto i) TENSORSHARD_INLINE {
        constexpr size_t column = (part * (vectors / Parts) + i) * S::lanes;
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
