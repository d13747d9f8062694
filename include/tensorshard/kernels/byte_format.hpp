// Panels of bare byte codes, and their register tile, for the int8 key-value cache.
//
// Operands have 14 bits, as two signed digits in base 128. One byte would round all the small weights of a peaked
// softmax to zero, and digits of at most 64 cannot saturate pmaddubsw. So every instruction set sums the same integers.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "tensorshard/kernels/byte_products.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A panel is [steps][panel_rows] words of four codes. Columns come in groups of 64, of which the last may be short. In
/// a group of n steps, byte b of step s is column s + n b, so packing needs no shuffle.
template <class S>
class ByteFormat {
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;
  static constexpr size_t digits = 2;

 public:
  static constexpr size_t group_columns = 64;
  static constexpr size_t group_steps = group_columns / 4;
  /// What is added to a stored code. Only Arm multiplies signed bytes by signed bytes.
  static constexpr int code_offset = S::byte_products == ByteProducts::signed_quads ? 0 : 128;

  /// A group's numbers, with that of step s and byte b at s + 16 b.
  using Group = std::array<float, group_columns>;

  // Each digit takes the registers of a token.
  static constexpr TileShapes digit_shapes = tile_sizes<S>.int8;
  static constexpr size_t tile_tokens = std::max<size_t>(digit_shapes.most_tokens() / digits, 1);
  static constexpr size_t tile_panels(size_t tokens) {
    return digit_shapes.panels(std::min(digits * tokens, digit_shapes.most_tokens()));
  }

  static constexpr size_t panel_bytes(size_t depth) { return round_up(depth, 4) * panel_rows; }
  static constexpr size_t operand_bytes(size_t depth) { return divide_up(depth, group_columns) * sizeof(OperandGroup); }

  /// Where the code of `Group`'s number `place` lies, from the start of its group in a panel.
  static constexpr size_t index(size_t row, size_t place) {
    return (place % group_steps * panel_rows + row) * 4 + place / group_steps;
  }

  /// The group that starts at `columns`, with zeros after them.
  static Group spread(std::span<const float> columns) {
    Group group{};
    const size_t steps = divide_up(std::min(columns.size(), group_columns), 4);
    for (size_t byte = 0; byte < 4 && byte * steps < columns.size(); ++byte) {
      std::copy_n(&columns[byte * steps], std::min(steps, columns.size() - byte * steps), &group[byte * group_steps]);
    }
    return group;
  }

  /// Makes one group of an operand, which stands for `factor * group`. It is NaN if a number is not finite.
  static void prepare_group(const Group& group, float factor, std::byte* operand) {
    Floats peak = S::set(0.0F);
    unroll<group_columns / S::lanes>([&](auto i) { peak = S::max(peak, S::abs(S::load(&group[i * S::lanes]))); });
    const float step = S::maximum(peak) * (1.0F / (64 * 128));
    const Floats inverse = S::set(step > 0 ? 1 / step : 0.0F), shifter = S::set(integer_shifter);

    OperandGroup out;
    Floats total = S::set(0.0F);
    for (size_t first = 0; first < group_steps; first += S::lanes) {
      std::array<Ints, digits> words{S::set_int(0), S::set_int(0)};
      unroll<4>([&](auto byte) TENSORSHARD_INLINE {
        const Floats low = S::fma(S::load(&group[first + byte * group_steps]), inverse, shifter);
        const Floats whole = S::sub(low, shifter), high = S::fma(whole, S::set(1.0F / 128), shifter);
        const std::array shifted{high, S::fma(S::sub(high, shifter), S::set(-128.0F), low)};
        total = S::add(total, whole);
        unroll<digits>([&](auto digit) TENSORSHARD_INLINE {
          const Ints code = S::bit_and(S::bits(shifted[digit]), S::set_int(0xFF));
          words[digit] = S::bit_or(words[digit], S::template shift_left<8 * byte>(code));
        });
      });
      unroll<digits>([&](auto digit) TENSORSHARD_INLINE { S::store(&out.words[digit][first], words[digit]); });
    }
    const float sum = S::sum(total);
    out.scale = std::isnan(sum) ? sum : step * factor;
    out.correction = std::isnan(sum) ? 0 : -code_offset * static_cast<std::int32_t>(sum);
    std::memcpy(operand, &out, sizeof(out));
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& shared) {
    constexpr size_t vectors = Panels * panel_vectors;
    const Tile tile = shared;  // Stores to `out` cannot alias a copy.
    const auto out = [&](size_t i) TENSORSHARD_INLINE {
      return tile.out + i / vectors * tile.out_stride + i % vectors * S::lanes;
    };
    if (!tile.resume) unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE { S::store(out(i), S::set(0.0F)); });

    const std::byte* weights = tile.weights;
    const std::byte* ahead = tile.ahead;
    for (size_t group = 0; group * group_columns < tile.depth; ++group) {
      const auto input = [&](size_t token) TENSORSHARD_INLINE -> const OperandGroup& {
        return reinterpret_cast<const OperandGroup*>(tile.inputs[token])[group];
      };
      std::array<std::array<Ints, vectors>, Tokens * digits> sums;
      unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
        sums[i / vectors * digits][i % vectors] = S::set_int(0);
        sums[i / vectors * digits + 1][i % vectors] = S::set_int(input(i / vectors).correction);
      });

      const size_t steps = divide_up(std::min(group_columns, tile.depth - group * group_columns), 4);
      size_t step = 0;
      do {
        prefetch_lines(ahead, Panels);
        const auto bytes = [&](size_t row)
                               TENSORSHARD_INLINE { return S::set_int(input(row / digits).words[row % digits][step]); };
        const auto codes = [&](size_t vector) TENSORSHARD_INLINE {
          const auto* line = reinterpret_cast<const std::int32_t*>(weights + vector / panel_vectors * tile.panel_bytes);
          return S::pinned(S::load(line + vector % panel_vectors * S::lanes));
        };
        outer_product(sums, bytes, codes,
                      [](Ints& sum, Ints a, Ints b) TENSORSHARD_INLINE { add_byte_products<S>(sum, a, b); });
        weights += cache_line_bytes;
        ahead += Panels * tile.ahead_step;
      } while (++step < steps);

      // Unless the sums are pinned, g++ keeps two copies of each through the loop, and spills them.
      unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
        constexpr size_t token = i / vectors, vector = i % vectors;
        const Ints high = S::template shift_left<7>(S::pinned(sums[token * digits][vector]));
        const Floats sum = S::convert(S::add(high, S::pinned(sums[token * digits + 1][vector])));
        S::store(out(i), S::fma(sum, S::set(input(token).scale), S::load(out(i))));
      });
    }
    return ahead;
  }

 private:
  struct OperandGroup {
    std::array<std::array<std::int32_t, group_steps>, digits> words;  ///< The high digits, then the low ones.
    float scale;
    std::int32_t correction;  ///< Cancels `code_offset`.
  };
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
