// Panels of 4-, 6- or 8-bit codes, and their register tile.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "tensorshard/kernels/group_record.hpp"
#include "tensorshard/kernels/quantize_activations.hpp"
#include "tensorshard/kernels/quantize_weights.hpp"
#include "tensorshard/kernels/tile.hpp"
#include "tensorshard/kernels/unit_tiles.hpp"
#include "tensorshard/kernels/winograd_format.hpp"
#include "tensorshard/simd/dot_products.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A panel is a row of cache lines: one of float16 scales and offsets for each group (one of scales for two groups, if
/// they are symmetric), then the codes. A line of codes is [panel_rows] 32-bit words, and the tile takes 16 steps
/// through a group, each yielding four byte codes per row:
///   8 bits: a line per step.
///   4 bits: a line per two steps, in the low and the high nibbles.
///   6 bits: two lines of nibbles as for 4 bits, then a line with the top two bits of those four steps.
template <class S, unsigned Bits>
class IntegerFormat {
  static_assert(Bits == 4 || Bits == 6 || Bits == 8);
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  using Fit = GroupFit<S, Bits>;
  using Record = GroupRecord<Bits>;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;
  static constexpr size_t group_lines = Record::words;
  static constexpr size_t line_groups = Fit::symmetric ? 2 : 1;
  static constexpr bool in_pairs = S::byte_products == ByteProducts::pairs;
  /// Where both bytes are signed, 8-bit codes lose their offset of 128 as they are loaded. Narrower ones fit as they
  /// are.
  static constexpr bool centres_codes = Bits == 8 && S::byte_products == ByteProducts::signed_quads;
  /// How many steps are summed before widening to 32 bits. Only pmaddubsw on codes of more than 4 bits cannot take a
  /// whole group. See `largest_lane_sum`.
  static constexpr size_t short_run = S::lanes == 16 ? 1 : 2;
  static constexpr size_t run = in_pairs && Bits > 4 ? short_run : group_words;
  static constexpr bool sums_in_16_bits = in_pairs && run == group_words;
  /// A shorter run is held in registers whole, and widened at once.
  static constexpr size_t held_steps = run < group_words ? run : 1;
  static constexpr bool winograd = Bits == 4 && tile_sizes<S>.winograd.most_tokens() > 0;
  using Operand = std::conditional_t<winograd, typename WinogradFormat<S>::Operand, ActivationGroup>;

 public:
  using Expanded = std::conditional_t<winograd, WinogradFormat<S>, void>;
  static constexpr size_t least_expanded_tokens = 48;
  static constexpr std::string_view encoding = Record::name;
  static constexpr size_t group_columns = quantized_group;
  static constexpr bool symmetric = Fit::symmetric;
  static constexpr bool native = S::byte_products != ByteProducts::emulated;

  static constexpr TileShapes tile_shapes = Bits == 4 ? tile_sizes<S>.int4 : tile_sizes<S>.int8;
  static constexpr size_t tile_tokens = tile_shapes.most_tokens();
  static constexpr size_t tile_panels(size_t tokens) { return tile_shapes.panels(tokens); }

  static constexpr size_t panel_bytes(size_t depth) {
    const size_t groups = divide_up(depth, quantized_group);
    return (groups * group_lines + divide_up(groups, line_groups)) * cache_line_bytes;
  }
  static constexpr size_t operand_bytes(size_t depth) { return divide_up(depth, quantized_group) * sizeof(Operand); }

  static void pack(MatrixView<const float> rows, std::byte* panel) {
    for (size_t group = 0; group * quantized_group < rows.columns; ++group) {
      for (size_t row = 0; row < panel_rows; row += S::lanes) {
        pack_group(rows.block({row, row + S::lanes}, {0, rows.columns}), group * quantized_group,
                   reinterpret_cast<Float16*>(panel + scales_at(group)) + row,
                   reinterpret_cast<std::int32_t*>(panel + codes_at(group)) + row);
      }
    }
  }

  static void unpack_row(const std::byte* panel, size_t row, std::span<float> out) {
    const size_t lane = row % S::lanes;
    for (size_t first = 0; first < out.size(); first += quantized_group) {
      const auto* halves = reinterpret_cast<const Float16*>(panel + scales_at(first / quantized_group)) + row;
      const auto* lines =
          reinterpret_cast<const std::int32_t*>(panel + codes_at(first / quantized_group)) + (row - lane);
      std::array<std::int32_t, group_words> words;
      unroll<group_words>([&](auto index) TENSORSHARD_INLINE {
        std::array<std::int32_t, S::lanes> of_rows;
        S::store(of_rows.data(), load_codes<index % quarter_steps>(lines, index / quarter_steps));
        words[word_of(index / quarter_steps, index % quarter_steps)] = of_rows[lane];
      });
      const auto scale = static_cast<float>(halves[0]);
      const float offset = Fit::symmetric ? -128 * scale : static_cast<float>(halves[panel_rows]);
      std::array<float, quantized_group> group;
      for (size_t word = 0; word < group_words; word += S::lanes) {
        unroll<4>([&](auto byte) TENSORSHARD_INLINE {
          const Ints codes = S::bit_and(S::template shift_right<8 * byte>(S::load(&words[word])), S::set_int(0xFF));
          // The product is exact.
          S::store(&group[byte * group_words + word], S::fma(S::convert(codes), S::set(scale), S::set(offset)));
        });
      }
      const bool whole = first + quantized_group <= out.size();
      GroupRotation<S>::undo(group.data(), whole ? &out[first] : group.data());
      if (!whole) std::copy_n(group.begin(), out.size() - first, &out[first]);
    }
  }

  static void pack_encoded(const std::byte* rows, size_t depth, std::byte* panel) {
    const size_t groups = divide_up(depth, quantized_group);
    for (size_t group = 0; group < groups; ++group) {
      for_record_fields(group, groups, [&](size_t in_rows, size_t in_panel, auto bytes) TENSORSHARD_INLINE {
        std::memcpy(panel + in_panel, rows + in_rows, bytes);
      });
      reorder_words(panel + codes_at(group), recorded_word_of, word_of);
    }
  }

  static void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) {
    const size_t groups = divide_up(depth, quantized_group);
    std::vector<std::byte> copy(panel, panel + panel_bytes(depth));
    for (size_t group = 0; group < groups; ++group) {
      reorder_words(&copy[codes_at(group)], word_of, recorded_word_of);
      for_record_fields(group, groups, [&](size_t in_rows, size_t in_panel, auto bytes) TENSORSHARD_INLINE {
        std::memcpy(rows + in_rows, &copy[in_panel], bytes);
      });
    }
  }

  static void prepare(std::span<const float> row, Range valid, std::byte* operand) {
    // A group is one long chain of dependent instructions. Stage by stage, those of several groups overlap.
    constexpr size_t batch = 8;
    alignas(cache_line_bytes) std::array<std::array<float, quantized_group>, batch> groups;
    auto* out = reinterpret_cast<Operand*>(operand);
    for (size_t first = 0; first < row.size(); first += batch * quantized_group, out += batch) {
      const size_t count = std::min(batch, divide_up(row.size() - first, quantized_group));
      for (size_t i = 0; i < count; ++i) rotate(row.data(), valid, first + i * quantized_group, groups[i]);
      if constexpr (winograd) {
        for (size_t i = 0; i < count; ++i) Expanded::quantize(groups[i].data(), out[i]);
      } else {
        for (size_t i = 0; i < count; ++i)
          out[i].scale = activation_scale<S, Bits, in_pairs ? run : 0>(groups[i].data());
        for (size_t i = 0; i < count; ++i) round_activations<S, Bits>(groups[i].data(), out[i].scale, out[i]);
      }
    }
  }

  static void expand(const std::byte* panel, size_t depth, std::byte* expanded) {
    auto* out = reinterpret_cast<typename Expanded::Group*>(expanded);
    for (size_t group = 0; group * quantized_group < depth; ++group, ++out) {
      for (size_t row = 0; row < panel_rows; row += S::lanes) {
        const auto* halves = reinterpret_cast<const Float16*>(panel + scales_at(group)) + row;
        const auto* lines = reinterpret_cast<const std::int32_t*>(panel + codes_at(group)) + row;
        const auto word = [&](auto index) TENSORSHARD_INLINE {
          return load_codes<index % quarter_steps>(lines, index / quarter_steps);
        };
        Expanded::store_group(*out, row, word, S::load(halves), S::load(halves + panel_rows));
      }
    }
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    constexpr size_t vectors = Panels * panel_vectors;
    // With 32 registers most of these stay there. A store for each group would cost a fifth of the time.
    auto totals = zero_sums<S, Tokens, vectors>();

    // A full tile is short of instruction slots rather than of reads in flight, so it prefetches in fewer parts.
    constexpr size_t prefetch_quarters = Tokens * vectors >= 16 ? 4 : 1;
    Prefetcher ahead(tile, Panels * panel_bytes(2 * quantized_group) / 8 * prefetch_quarters);
    for (size_t group = 0; group * quantized_group < tile.depth; ++group) {
      const std::byte* halves = tile.weights + scales_at(group);
      const std::byte* lines = tile.weights + codes_at(group);
      const auto input = [&](size_t token) -> const ActivationGroup& {
        return reinterpret_cast<const Operand*>(tile.inputs[token])[group];
      };
      const auto of_vector = [&]<class T>(const T* first_panel, size_t vector) {
        return first_panel + vector / panel_vectors * (tile.panel_bytes / sizeof(T)) +
               vector % panel_vectors * S::lanes;
      };

      std::array<std::array<Ints, vectors>, Tokens> sums;
      unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
        sums[i / vectors][i % vectors] =
            S::set_int(Fit::symmetric && !centres_codes ? input(i / vectors).correction : 0);
      });
#pragma GCC unroll 4
      for (size_t quarter = 0; quarter < 4; ++quarter) {
        // A lone token streams, and the hardware prefetches for it.
        if (Tokens > 1 && quarter % prefetch_quarters == 0) ahead.advance();
        if constexpr (Tokens == 2 && Panels == 2) {
          constexpr size_t bytes = group_lines / 4 * cache_line_bytes;
          unroll<Panels>([&](auto panel) TENSORSHARD_INLINE {
            prefetch_stream<bytes>(lines + panel * tile.panel_bytes + quarter * bytes);
          });
        }
        unroll<quarter_steps / held_steps>([&](auto round) TENSORSHARD_INLINE {
          constexpr size_t first = round * held_steps;
          const auto codes = [&](size_t vector) TENSORSHARD_INLINE {
            const std::int32_t* own_lines = of_vector(reinterpret_cast<const std::int32_t*>(lines), vector);
            Steps steps;
            unroll<held_steps>(
                [&](auto i) TENSORSHARD_INLINE { steps[i] = as_factor(load_codes<first + i>(own_lines, quarter)); });
            return steps;
          };
          const auto bytes = [&](size_t token) TENSORSHARD_INLINE {
            Steps steps;
            unroll<held_steps>([&](auto i) TENSORSHARD_INLINE {
              steps[i] = S::set_int(input(token).words[word_of(quarter, first + i)]);
            });
            return steps;
          };
          outer_product(sums, bytes, codes,
                        [](Ints& sum, const Steps& weights, const Steps& inputs)
                            TENSORSHARD_INLINE { add_products(sum, weights, inputs); });
        });
      }

      unroll<vectors>([&](auto vector) TENSORSHARD_INLINE {
        const Float16* scales = of_vector(reinterpret_cast<const Float16*>(halves), vector);
        const Floats scale = S::load(scales);
        const Floats offset = Fit::symmetric ? scale : S::load(scales + panel_rows);
        unroll<Tokens>([&](auto token) TENSORSHARD_INLINE {
          add_group<S, Fit::symmetric>(totals[token][vector], widen(sums[token][vector]), scale, offset, input(token));
        });
      });
    }
    store_sums<S>(totals, tile);
    return ahead.position();
  }

  /// For a matrix unit. 8-bit codes lose their offset of 128, so their sums need no correction.
  static void expand_group(const std::byte* panel, size_t group, UnitCodes& out) {
    for (size_t row = 0; row < panel_rows; row += S::lanes) {
      const auto* lines = reinterpret_cast<const std::int32_t*>(panel + codes_at(group)) + row;
      for (size_t quarter = 0; quarter < 4; ++quarter) {
        unroll<quarter_steps>([&](auto step) TENSORSHARD_INLINE {
          const Ints codes = load_codes<step>(lines, quarter);
          S::store(&out.words[word_of(quarter, step) * panel_rows + row],
                   Bits == 8 ? S::bit_xor(codes, S::set_int(~0x7F7F7F7F)) : codes);
        });
      }
      const auto* halves = reinterpret_cast<const Float16*>(panel + scales_at(group)) + row;
      S::store(&out.scales[row], S::load(halves));
      S::store(&out.offsets[row], Fit::symmetric ? S::set(0.0F) : S::load(halves + panel_rows));
    }
  }

 private:
  static constexpr size_t quarter_steps = group_words / 4;
  using Steps = std::array<Ints, held_steps>;

  // Where a group's parts start in its panel.
  static constexpr size_t codes_at(size_t group) {
    return (group * group_lines + group / line_groups + 1) * cache_line_bytes;
  }
  static constexpr size_t scales_at(size_t group) {
    return codes_at(round_down(group, line_groups)) - cache_line_bytes +
           group % line_groups * panel_rows * sizeof(Float16);
  }

  /// The word of the operand that a step multiplies. The words of a run lie group_words / run apart.
  static constexpr size_t word_of(size_t quarter, size_t step) {
    return quarter * (quarter_steps / held_steps) + step / held_steps + step % held_steps * (group_words / held_steps);
  }

  static constexpr size_t recorded_word_of(size_t quarter, size_t step) { return quarter * quarter_steps + step; }

  /// Calls `copy(offset in the encoded rows, offset in the panel, bytes)` for each scale, offset and word of a group.
  template <class Copy>
  [[gnu::always_inline]] static void for_record_fields(size_t group, size_t groups, const Copy& copy) {
    constexpr std::integral_constant<size_t, sizeof(Float16)> half_bytes;
    constexpr std::integral_constant<size_t, sizeof(std::int32_t)> word_bytes;
    for (size_t row = 0; row < panel_rows; ++row) {
      const size_t record = (row * groups + group) * Record::bytes;
      unroll<Record::halves>([&](auto half) TENSORSHARD_INLINE {
        copy(record + half * half_bytes, scales_at(group) + (half * panel_rows + row) * half_bytes, half_bytes);
      });
      unroll<Record::words>([&](auto line) TENSORSHARD_INLINE {
        copy(record + Record::codes_at + line * word_bytes, codes_at(group) + (line * panel_rows + row) * word_bytes,
             word_bytes);
      });
    }
  }

  /// A record holds its words in rising order, and a panel in the order in which this instruction set steps.
  using WordOrder = size_t(size_t quarter, size_t step);
  [[gnu::always_inline]] static void reorder_words(std::byte* group, WordOrder from, WordOrder to) {
    for (size_t row = 0; held_steps > 1 && row < panel_rows; row += S::lanes) {
      std::int32_t* lines = reinterpret_cast<std::int32_t*>(group) + row;
      std::array<Ints, group_words> words;
      for (size_t quarter = 0; quarter < 4; ++quarter) {
        unroll<quarter_steps>([&](auto step) { words[from(quarter, step)] = load_codes<step>(lines, quarter); });
      }
      store_codes(lines, [&](size_t quarter, size_t step) { return words[to(quarter, step)]; });
    }
  }

  /// `lines` points at the first row of this vector in the first line of a group.
  template <size_t Step>
  [[gnu::always_inline]] static Ints load_codes(const std::int32_t* lines, size_t quarter) {
    lines += quarter * (group_lines / 4) * panel_rows;
    if constexpr (Bits == 8) return S::load(lines + Step * panel_rows);
    const Ints nibbles = S::template shift_right<Step % 2 * 4>(S::load(lines + Step / 2 * panel_rows));
    const Ints low = S::bit_and(nibbles, S::set_int(0x0F0F0F0F));
    if constexpr (Bits == 4) return low;
    const Ints tops = S::load(lines + 2 * panel_rows);
    const Ints moved = Step < 3 ? S::template shift_left<4 - Step % 3 * 2>(tops) : S::template shift_right<2>(tops);
    return S::bit_or(low, S::bit_and(moved, S::set_int(0x30303030)));
  }

  /// The group of `row` that starts at column `first`, with zeros outside `valid`.
  static void rotate(const float* row, Range valid, size_t first, std::array<float, quantized_group>& group) {
    for (size_t column = 0; column < quantized_group; column += cache_line_bytes / sizeof(float))
      prefetch_row(row + first + column);
    const Range present = intersect(valid, {first, first + quantized_group});
    const bool whole = present.size() == quantized_group;
    if (!whole) {
      group.fill(0);
      for (const size_t column : indices(present)) group[column - first] = row[column];
    }
    GroupRotation<S>::apply(whole ? row + first : group.data(), group.data());
  }

  /// `rows` has a row for each lane.
  static void pack_group(MatrixView<const float> rows, size_t first, Float16* halves, std::int32_t* lines) {
    typename Fit::Columns columns;
    for (size_t row = 0; row < S::lanes; ++row) {
      std::array<float, quantized_group> group;
      rotate(rows[row].data(), {0, rows.columns}, first, group);
#pragma GCC unroll 8
      for (size_t column = 0; column < quantized_group; ++column) {
        std::memcpy(reinterpret_cast<std::byte*>(&columns[column]) + row * sizeof(float), &group[column],
                    sizeof(float));
      }
    }
    const Fit fit(columns);
    S::store(halves, fit.scale());
    if constexpr (!Fit::symmetric) S::store(halves + panel_rows, fit.offset());

    std::array<Ints, quantized_group> codes;
    fit.for_codes([&](size_t column, Floats code) {
      codes[column] = S::bit_and(S::bits(S::add(code, S::set(integer_shifter))), S::set_int(0xFF));
    });
    store_codes(lines, [&](size_t quarter, size_t step) {
      Ints word = S::set_int(0);
      unroll<4>([&](auto byte) {
        word = S::bit_or(word, S::template shift_left<8 * byte>(codes[word_of(quarter, step) + byte * group_words]));
      });
      return word;
    });
  }

  /// The reverse of `load_codes`, for all steps. `word_at(quarter, step)` gives four byte codes for each row.
  template <class WordAt>
  static void store_codes(std::int32_t* lines, const WordAt& word_at) {
    for (size_t quarter = 0; quarter < 4; ++quarter) {
      std::array<Ints, group_lines / 4> packed;
      packed.fill(S::set_int(0));
      const auto put = [&](size_t line, Ints bits) { packed[line] = S::bit_or(packed[line], bits); };
      unroll<quarter_steps>([&](auto step) {
        const Ints word = word_at(quarter, step);
        if constexpr (Bits == 8) {
          put(step, word);
        } else {
          put(step / 2, S::template shift_left<step % 2 * 4>(S::bit_and(word, S::set_int(0x0F0F0F0F))));
        }
        if constexpr (Bits == 6) {
          put(2,
              S::template shift_left<step * 2>(S::bit_and(S::template shift_right<4>(word), S::set_int(0x03030303))));
        }
      });
      for (const Ints line : packed) S::store(std::exchange(lines, lines + panel_rows), line);
    }
  }

  [[gnu::always_inline]] static Ints as_factor(Ints codes) {
    if constexpr (centres_codes) codes = S::bit_xor(codes, S::set_int(~0x7F7F7F7F));
    return S::pinned(codes);
  }

  [[gnu::always_inline]] static Ints widen(Ints sum) {
    if constexpr (sums_in_16_bits) return S::sum_word_pairs(sum);
    return sum;
  }

  [[gnu::always_inline]] static void add_products(Ints& sum, const Steps& codes, const Steps& bytes) {
    if constexpr (adds_quads(S::byte_products)) {
      sum = S::add_byte_quads(sum, codes[0], bytes[0]);
    } else if constexpr (in_pairs) {
      Ints products = S::multiply_byte_pairs(codes[0], bytes[0]);
      unroll<held_steps - 1>([&](auto i) TENSORSHARD_INLINE {
        products = S::add_words(products, S::multiply_byte_pairs(codes[i + 1], bytes[i + 1]));
      });
      if constexpr (sums_in_16_bits) {
        sum = S::add_words(sum, products);
      } else {
        sum = S::add(sum, S::sum_word_pairs(products));
      }
    } else {
      unroll<4>([&](auto byte) TENSORSHARD_INLINE {
        const auto field = [](Ints word) {
          return S::bit_and(S::template shift_right<8 * decltype(byte)::value>(word), S::set_int(0xFF));
        };
        const Ints biased = S::bit_and(S::add(field(bytes[0]), S::set_int(128)), S::set_int(0xFF));
        sum = S::add(sum, S::mul(field(codes[0]), S::add(biased, S::set_int(-128))));
      });
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
