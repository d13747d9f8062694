// Panels of float32, float16 or bfloat16, and their register tile. Weights and the key-value cache both use them.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstring>
#include <span>
#include <string_view>

#include "tensorshard/kernels/tile.hpp"
#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A panel is [depth][panel_rows] elements, except that bfloat16 comes two to a 32-bit lane, where a shift or a mask
/// widens it with no shuffle. With 16 lanes the two are neighbouring columns, as the bfloat16 dot product wants; with
/// fewer they are the rows r and r + 8. Operands are bfloat16 where that instruction exists, and else float32.
template <class S, class Element>
class FloatFormat {
  using Floats = typename S::Floats;
  static constexpr bool is_bf16 = std::same_as<Element, BFloat16>;
  static constexpr bool paired = is_bf16 && S::lanes == panel_rows;
  static constexpr bool folded = is_bf16 && !paired;
  static constexpr size_t panel_vectors = panel_rows / S::lanes;

 public:
  static constexpr std::string_view encoding = is_bf16 ? "BF16" : sizeof(Element) == 2 ? "F16" : "F32";
  static constexpr size_t group_columns = 1;
  static constexpr size_t step_columns = paired ? 2 : 1;
  static constexpr bool narrow_operands = paired && S::bf16_products;
  static constexpr size_t operand_element_bytes = narrow_operands ? 2 : 4;
  static constexpr bool native = std::same_as<Element, float> || narrow_operands;

  static constexpr TileShapes tile_shapes = tile_sizes<S>.floats;
  static constexpr size_t tile_tokens = tile_shapes.most_tokens();
  static constexpr size_t tile_panels(size_t tokens) { return tile_shapes.panels(tokens); }

  static constexpr size_t panel_bytes(size_t depth) {
    return round_up(depth, step_columns) * panel_rows * sizeof(Element);
  }
  static constexpr size_t operand_bytes(size_t depth) { return round_up(depth, step_columns) * operand_element_bytes; }

  /// Where an element lies in its panel.
  static constexpr size_t index(size_t row, size_t column) {
    if (folded) row = row % (panel_rows / 2) * 2 + row / (panel_rows / 2);
    return (column / step_columns * panel_rows + row) * step_columns + column % step_columns;
  }

  /// Rounds a row to `Element`.
  static void narrow(std::span<const float> row, Element* out) {
    for_vectors<S>(row.size(), [&](auto at) {
      if constexpr (is_bf16) {
        at.store(reinterpret_cast<std::uint16_t*>(out), bf16_bits<S>(at.load(row.data())));
      } else {
        at.store(out, at.load(row.data()));
      }
    });
  }

  static void pack(MatrixView<const float> rows, std::byte* panel) {
    interleave(rows.columns, panel, [&](size_t row, Range columns, Element* out) {
      narrow(rows[row].subspan(columns.first, columns.size()), out);
    });
  }

  static void pack_encoded(const std::byte* rows, size_t depth, std::byte* panel) {
    interleave(depth, panel, [&](size_t row, Range columns, Element* out) {
      std::memcpy(out, rows + (row * depth + columns.first) * sizeof(Element), columns.size() * sizeof(Element));
    });
  }

  static void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) {
    for (size_t row = 0; row < panel_rows; ++row) {
      for (size_t column = 0; column < depth; ++column, rows += sizeof(Element)) {
        std::memcpy(rows, panel + index(row, column) * sizeof(Element), sizeof(Element));
      }
    }
  }

  static void unpack_row(const std::byte* panel, size_t row, std::span<float> out) {
    const auto* elements = reinterpret_cast<const Element*>(panel);
    for (size_t column = 0; column < out.size(); ++column)
      out[column] = static_cast<float>(elements[index(row, column)]);
  }

  /// Stores one vector of an operand. Narrow operands may overwrite the floats that they were made from.
  template <class At>
  static void store_operand(At at, std::byte* operand, Floats values) {
    at.store(reinterpret_cast<std::conditional_t<narrow_operands, BFloat16, float>*>(operand), values);
  }

  static void prepare(std::span<const float> row, Range valid, std::byte* operand, float factor = 1) {
    std::fill(operand, operand + valid.first * operand_element_bytes, std::byte{0});
    std::fill(operand + valid.last * operand_element_bytes, operand + operand_bytes(row.size()), std::byte{0});
    for_vectors<S>(valid.size(), [&](auto at) {
      prefetch_row(row.data() + valid.first + at.first);
      const Floats values = S::mul(at.load(row.data() + valid.first), S::set(factor));
      store_operand(at, operand + valid.first * operand_element_bytes, values);
    });
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    constexpr size_t vectors = Panels * panel_vectors;
    constexpr size_t step_bytes = panel_bytes(1);

    auto sums = zero_sums<S, Tokens, vectors>();
    if (tile.resume) {
      unroll<Tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
        sums[i / vectors][i % vectors] = S::load(tile.out + i / vectors * tile.out_stride + i % vectors * S::lanes);
      });
    }

    const std::byte* weights = tile.weights;
    const auto next_step = [&](size_t step) TENSORSHARD_INLINE {
      add_step(sums, tile, step, [&](size_t panel, size_t vector) TENSORSHARD_INLINE {
        return load_stored(weights + panel * tile.panel_bytes, vector);
      });
      weights += step_bytes;
    };

    // A round reads whole cache lines, and has enough products to hide the loop's own instructions.
    constexpr size_t round_steps = S::lanes == panel_rows ? cache_line_bytes / step_bytes : 2;
    constexpr size_t round_lines = Panels * round_steps * step_bytes / cache_line_bytes;
    const size_t steps = divide_up(tile.depth, step_columns);
    const std::byte* ahead = tile.ahead;
    const bool hurried = round_lines * tile.ahead_step > cache_line_bytes;
    size_t step = 0;
    for (; step + round_steps <= steps; step += round_steps, ahead += round_lines * tile.ahead_step) {
      prefetch_lines(ahead, 1);
      if (hurried) prefetch_lines(ahead + cache_line_bytes, round_lines - 1);
      unroll<round_steps>([&](auto i) TENSORSHARD_INLINE { next_step(step + i); });
    }
    for (; round_steps > 1 && step < steps; ++step) next_step(step);

    store_sums<S>(sums, tile);
    return ahead;
  }

 protected:
  /// `stored(panel, vector)` gives the step's weights as `load_stored` does.
  template <size_t Tokens, size_t Vectors, class Source>
  [[gnu::always_inline]] static void add_step(std::array<std::array<Floats, Vectors>, Tokens>& sums, const Tile& tile,
                                              size_t step, const Source& stored) {
    constexpr size_t step_words = operand_bytes(1) / sizeof(float);
    unroll<step_words>([&](auto word) TENSORSHARD_INLINE {
      const auto input = [&](size_t token) TENSORSHARD_INLINE {
        float value = 0;
        std::memcpy(&value, tile.inputs[token] + (step * step_words + word) * sizeof(float), sizeof(float));
        return S::set(value);
      };
      const auto weight = [&](size_t vector) TENSORSHARD_INLINE {
        return as_factor<word>(stored(vector / panel_vectors, vector % panel_vectors), vector % panel_vectors);
      };
      outer_product(sums, input, weight,
                    [](Floats& sum, Floats a, Floats b) TENSORSHARD_INLINE { add_product(sum, a, b); });
    });
  }

 private:
  /// `fetch(row, columns, out)` supplies the elements.
  template <class Fetch>
  static void interleave(size_t depth, std::byte* panel, const Fetch& fetch) {
    constexpr size_t width = 128;  // Columns at a time, so that the transposition stays in L1.
    constexpr size_t step_bytes = step_columns * sizeof(Element);
    std::array<std::array<Element, width>, panel_rows> strip;
    for (size_t first = 0; first < depth; first += width) {
      const size_t count = std::min(width, depth - first);
      if (count < width) strip = {};
      for (size_t row = 0; row < panel_rows; ++row) fetch(row, {first, first + count}, strip[row].data());
      for (size_t column = 0; column < count; column += step_columns, panel += panel_bytes(1)) {
#pragma GCC unroll 16
        for (size_t row = 0; row < panel_rows; ++row) {
          std::memcpy(panel + index(row, 0) * sizeof(Element), &strip[row][column], step_bytes);
        }
      }
    }
  }

  /// Floats, or pairs of bfloat16.
  [[gnu::always_inline]] static auto load_stored(const std::byte* step, size_t vector) {
    if constexpr (is_bf16) {
      return S::load(reinterpret_cast<const std::int32_t*>(step) + vector * S::lanes % (panel_rows / 2));
    } else {
      return S::load(reinterpret_cast<const Element*>(step) + vector * S::lanes);
    }
  }

  template <size_t Column, class Vector>
  [[gnu::always_inline]] static Floats as_factor(Vector stored, size_t vector) {
    if constexpr (!is_bf16) {
      return stored;
    } else if constexpr (narrow_operands) {
      return S::from_bits(stored);
    } else {
      const bool lower = paired ? Column == 0 : vector * S::lanes < panel_rows / 2;
      return S::from_bits(lower ? S::template shift_left<16>(stored) : S::bit_and(stored, S::set_int(~0xFFFF)));
    }
  }

  [[gnu::always_inline]] static void add_product(Floats& sum, Floats weights, Floats input) {
    if constexpr (narrow_operands) {
      sum = S::add_bf16_pairs(sum, weights, input);
    } else {
      sum = S::accumulate(sum, weights, input);
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
