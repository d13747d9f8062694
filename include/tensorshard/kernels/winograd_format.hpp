// Four-bit codes expanded for Winograd's inner product (1968), and their register tile.
//
// x a + y b = (x + b)(y + a) - x y - a b, where x y depends on the weights alone and a b on the token alone. So two
// steps take one multiplication and three additions instead of two of each. Without VNNI only half of the vector
// units multiply, and this keeps all of them busy. The integer sums are exact, so the bits are the packed tile's.
#pragma once

#include <array>
#include <cstdint>

#include "tensorshard/kernels/quantize_activations.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Words w and w + 8 of a group are a pair: a and b in the operand, x and y in the weights. pmaddubsw wants one factor
/// unsigned, so x is raised by `x_bias` and y lowered by `y_bias`. The 16-bit sums wrap on the way, but end in range.
template <class S>
class WinogradFormat {
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  static constexpr size_t pairs = group_words / 2;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;
  static constexpr int x_bias = 120, y_bias = 8;

 public:
  struct Operand : ActivationGroup {
    std::array<std::uint16_t, 2> start;  ///< Minus what the token alone adds to the 16-bit lanes.
  };

  /// One group of a panel. Each array has an element for each row.
  struct Group {
    template <class T>
    using Line = std::array<T, panel_rows>;
    std::array<std::array<Line<std::int32_t>, 2>, pairs> codes;
    Line<std::int32_t> start;  ///< Minus what the weights alone add to the 16-bit lanes.
    Line<float> scale;
    Line<float> offset;
  };

  static constexpr TileShapes tile_shapes = tile_sizes<S>.winograd;
  static constexpr size_t tile_tokens = tile_shapes.most_tokens();
  static constexpr size_t tile_panels(size_t tokens) { return tile_shapes.panels(tokens); }
  static constexpr size_t panel_bytes(size_t depth) { return divide_up(depth, quantized_group) * sizeof(Group); }

  static void quantize(const float* group, Operand& out) {
    static_assert(S::lanes == pairs);
    // A lane adds two products. With p and q the largest sums of one sign of its a's and its b's, their first factors
    // are at most 135 + q, and the second add up to at most 16 + p. That cannot saturate while p + q <= 2 * 181 - 151.
    constexpr float room = 211 - 2;  // Rounding may add half a step to each of the four.
    const auto reach = [&](size_t column, Floats& peak) TENSORSHARD_INLINE {
      const Floats first = S::load(group + column), second = S::load(group + column + group_words);
      const Floats larger = S::max(S::abs(first), S::abs(second));
      peak = S::max(peak, larger);
      return S::max(larger, S::abs(S::add(first, second)));
    };
    Floats peak = S::set(0.0F), lane_sum = peak;
    unroll<2>([&](auto lane) TENSORSHARD_INLINE {
      const Floats p = reach(lane * 2 * group_words, peak), q = reach(lane * 2 * group_words + pairs, peak);
      lane_sum = S::max(lane_sum, S::add(p, q));
    });
    const float scale = S::maximum(S::max(S::mul(peak, S::set(1.0F / x_bias)), S::mul(lane_sum, S::set(1 / room))));
    const auto codes = round_activations<S, 4>(group, scale, out);

    unroll<2>([&](auto lane) TENSORSHARD_INLINE {
      Floats start = S::set(integer_shifter / S::lanes);
      unroll<2>([&](auto byte) TENSORSHARD_INLINE {
        const Floats a = codes[4 * lane + 2 * byte], b = codes[4 * lane + 2 * byte + 1];
        start = S::fma(a, S::sub(S::set(-float{x_bias}), b), S::fma(b, S::set(float{y_bias}), start));
      });
      out.start[lane] = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(S::sum(start)));
    });
  }

  /// Fills a vector of rows, from `row` on. `word(w)` gives four codes for each.
  template <class Word>
  [[gnu::always_inline]] static void store_group(Group& group, size_t row, const Word& word, Floats scale,
                                                 Floats offset) {
    constexpr int each_byte = 0x01010101;
    Ints alone = S::set_int(0);
    unroll<pairs>([&](auto pair) TENSORSHARD_INLINE {
      const Ints x = S::add_bytes(word(pair), S::set_int(x_bias * each_byte));
      const Ints y =
          S::add_bytes(word(std::integral_constant<size_t, pair + pairs>{}), S::set_int(~((y_bias - 1) * each_byte)));
      S::store(&group.codes[pair][0][row], x);
      S::store(&group.codes[pair][1][row], y);
      alone = S::add_words(alone, S::multiply_byte_pairs(x, y));
    });
    S::store(&group.start[row], S::add_words(S::bit_xor(alone, S::set_int(-1)), S::set_int(0x00010001)));
    S::store(&group.scale[row], scale);
    S::store(&group.offset[row], offset);
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    static_assert(Panels == 1);
    auto totals = zero_sums<S, Tokens, panel_vectors>();
    Prefetcher ahead(tile, sizeof(Group));
    for (size_t index = 0; index * quantized_group < tile.depth; ++index) {
      const Group& group = reinterpret_cast<const Group*>(tile.weights)[index];
      const auto input = [&](size_t token) -> const Operand& {
        return reinterpret_cast<const Operand*>(tile.inputs[token])[index];
      };
      ahead.advance();

      std::array<std::array<Ints, panel_vectors>, Tokens> sums;
      unroll<Tokens * panel_vectors>([&](auto i) TENSORSHARD_INLINE {
        sums[i / panel_vectors][i % panel_vectors] =
            S::add_words(S::load(&group.start[i % panel_vectors * S::lanes]),
                         S::set_int(std::bit_cast<std::int32_t>(input(i / panel_vectors).start)));
      });
#pragma GCC unroll 8
      for (size_t pair = 0; pair < pairs; ++pair) {
        const auto a_and_b = [&](size_t token) TENSORSHARD_INLINE {
          return Pair{S::set_int(input(token).words[pair]), S::set_int(input(token).words[pair + pairs])};
        };
        const auto x_and_y = [&](size_t vector) TENSORSHARD_INLINE {
          const auto& [x, y] = group.codes[pair];
          return Pair{S::pinned(S::load(&x[vector * S::lanes])), S::pinned(S::load(&y[vector * S::lanes]))};
        };
        outer_product(sums, a_and_b, x_and_y, [](Ints& sum, const Pair& xy, const Pair& ab) TENSORSHARD_INLINE {
          sum = S::add_words(sum, S::multiply_byte_pairs(S::add_bytes(xy[0], ab[1]), S::add_bytes(xy[1], ab[0])));
        });
      }

      unroll<Tokens * panel_vectors>([&](auto i) TENSORSHARD_INLINE {
        constexpr size_t token = i / panel_vectors, vector = i % panel_vectors;
        add_group<S, false>(totals[token][vector], S::sum_word_pairs(sums[token][vector]),
                            S::load(&group.scale[vector * S::lanes]), S::load(&group.offset[vector * S::lanes]),
                            input(token));
      });
    }
    store_sums<S>(totals, tile);
    return ahead.position();
  }

 private:
  using Pair = std::array<Ints, 2>;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
