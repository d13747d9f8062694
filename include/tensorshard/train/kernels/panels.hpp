// Packing the right side of a product, in either type and orientation, as the panels of a `FloatFormat`.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <span>

#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/train/kernels/kernels.hpp"
#include "tensorshard/train/kernels/transpose.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline constexpr size_t most_packed_depth = 768;

template <class S>
void widen_row(std::span<const BFloat16> row, float* out) {
  const size_t whole = round_down(row.size(), S::lanes);
  for (size_t at = 0; at < whole; at += S::lanes) {
    const auto halves = S::load(reinterpret_cast<const std::uint16_t*>(&row[at]));
    S::store(out + at, S::from_bits(S::template shift_left<16>(halves)));
  }
  for (size_t at = whole; at < row.size(); ++at) out[at] = static_cast<float>(row[at]);
}

/// A step of a panel is a 32-bit word for each of its rows: a float, or two bfloat16 that are neighbours in depth.
template <class S, class Element>
class Panels {
  using Format = FloatFormat<S, Element>;
  static constexpr bool paired = std::same_as<Element, BFloat16>;
  static_assert(!paired || Format::narrow_operands, "bfloat16 panels are for a CPU that multiplies them");

 public:
  /// `b` is [depth, columns]. The panels lie `pitch` bytes apart, and the last is padded with zeros.
  static void pack(const Factor& b, std::byte* panels, size_t pitch) {
    if (b.columns % panel_rows != 0) std::memset(panels + b.columns / panel_rows * pitch, 0, pitch);
    if (b.element_bytes == sizeof(float)) {
      b.transposed ? turn(b.stored<float>(), panels, pitch) : copy(b.stored<float>(), panels, pitch);
    } else {
      b.transposed ? turn(b.stored<BFloat16>(), panels, pitch) : copy(b.stored<BFloat16>(), panels, pitch);
    }
  }

 private:
  static void convert(std::span<const float> row, BFloat16* out) {
    for_vectors<S>(row.size(), [&](auto at) { at.store(out, at.load(row.data())); });
  }
  static void convert(std::span<const BFloat16> row, float* out) { widen_row<S>(row, out); }
  static void convert(std::span<const Element> row, Element* out) { std::memcpy(out, row.data(), row.size_bytes()); }

  /// `rows` is [columns, depth].
  template <class Stored>
  static void turn(MatrixView<const Stored> rows, std::byte* panel, size_t pitch) {
    const size_t steps = divide_up(rows.columns, Format::step_columns);
    std::array<float, panel_rows * most_packed_depth / Format::step_columns> strip;
    for (size_t first = 0; first < rows.rows; first += panel_rows, panel += pitch) {
      const size_t count = std::min(panel_rows, rows.rows - first);
      MatrixView<const float> words{strip.data(), count, steps, steps};
      if constexpr (std::same_as<Stored, float> && !paired) {
        words = rows.block({first, first + count}, {0, steps});
      } else {
        for (size_t row = 0; row < count; ++row) {
          prefetch_lines(reinterpret_cast<const std::byte*>(rows[first + row + panel_rows].data()),
                         divide_up(rows.columns * sizeof(Stored), cache_line_bytes));
          std::memset(&strip[(row + 1) * steps - 1], 0, sizeof(float));
          convert(rows[first + row], reinterpret_cast<Element*>(&strip[row * steps]));
        }
      }
      transpose_in_squares(words, {reinterpret_cast<float*>(panel), steps, count, panel_rows});
    }
  }

  /// `rows` is [depth, columns]. A few go at a time, so that each panel gets a longer run at once.
  template <class Stored>
  static void copy(MatrixView<const Stored> rows, std::byte* panels, size_t pitch) {
    constexpr size_t band = 8;
    const size_t whole = round_down(rows.columns, panel_rows);
    for (size_t top = 0; top < rows.rows; top += band) {
      const size_t bottom = std::min(top + band, rows.rows);
      const auto fill = [&, rows](size_t first, size_t count) TENSORSHARD_INLINE {
        std::byte* out = panels + first / panel_rows * pitch + Format::panel_bytes(top);
        for (size_t row = top; row < bottom; row += Format::step_columns, out += Format::panel_bytes(1)) {
          const Stored* const in = rows[row].data() + first;
          unroll<Format::step_columns>(
              [&](auto i) TENSORSHARD_INLINE { __builtin_prefetch(in + (band + i) * rows.stride, 0, 2); });
          if constexpr (paired) {
            const auto upper = row + 1 < bottom ? bits_of(in + rows.stride, count) : S::set_int(0);
            S::store(reinterpret_cast<std::int32_t*>(out),
                     S::bit_or(bits_of(in, count), S::template shift_left<16>(upper)));
          } else {
            convert({in, count}, reinterpret_cast<float*>(out));
          }
        }
      };
      for (size_t first = 0; first < whole; first += panel_rows) fill(first, panel_rows);
      if (whole < rows.columns) fill(whole, rows.columns - whole);
    }
  }

  /// Up to a vector of values as bfloat16, in the low halves of its lanes.
  template <class Stored>
  [[gnu::always_inline]] static typename S::Ints bits_of(const Stored* values, size_t count) {
    std::array<Stored, panel_rows> staged;
    if (count < panel_rows) {
      staged = {};
      std::copy_n(values, count, staged.begin());
      values = staged.data();
    }
    if constexpr (std::same_as<Stored, float>) {
      return bf16_bits<S>(S::load(values));
    } else {
      return S::load(reinterpret_cast<const std::uint16_t*>(values));
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
