// One cell of one packed row, taken apart: what the readers of other programs' files fill, and what decoding starts
// from.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "tensorshard/core/scalar.hpp"
#include "tensorshard/kernels/packed/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Adds a plane of `Width` bits to `Count` codes, above their lowest `Low`. The plane is in runs of `Run` bytes, in
/// each of which byte j holds the codes j, j + Run, j + 2 Run and so on, from its lowest bits up.
template <size_t Count, unsigned Width, size_t Run, unsigned Low = 0>
void read_plane(const std::byte* __restrict plane, std::uint8_t* __restrict codes) {
  for (size_t run = 0; run < Count * Width / 8; run += Run) {
#pragma GCC unroll 8
    for (unsigned shift = 0; shift < 8; shift += Width) {
      for (size_t j = 0; j < Run; ++j) {
        const unsigned field = std::to_integer<unsigned>(plane[run + j]) >> shift & ((1U << Width) - 1);
        codes[j] = static_cast<std::uint8_t>(Low == 0 ? field : codes[j] | field << Low);
      }
      codes += Run;
    }
  }
}

struct Cell {
  template <class T>
  using ByGroup = std::array<T, most_cell_groups>;

  std::array<std::uint8_t, cell_columns> codes{};
  ByGroup<float> scales{};  ///< A nested layout has only the first of these,
  ByGroup<float> offsets{};
  ByGroup<std::int8_t> scale_steps{};
  ByGroup<std::int8_t> shift_steps{};

  void read(const PackedLayout& layout, size_t columns, const std::byte* in) {
    const PackedLayout::Fields at = layout.fields(columns);
    for_wide_fields(*this, layout, at, [&](float& value, auto stored, size_t place) {
      std::memcpy(&stored, in + place, sizeof stored);
      value = static_cast<float>(stored);
    });
    if (layout.nested) std::memcpy(scale_steps.data(), in + at.scale_steps, at.groups);
    if (layout.has_shift_steps()) std::memcpy(shift_steps.data(), in + at.shift_steps, at.groups);
    for_planes(layout.bits, columns, [&]<unsigned Width, unsigned Low>(size_t first, size_t place) {
      read_plane<block_columns, Width, size_t{4} * Width, Low>(in + at.codes + place, &codes[first]);
    });
  }

  void write(const PackedLayout& layout, size_t columns, std::byte* out) const {
    const PackedLayout::Fields at = layout.fields(columns);
    std::memset(out + at.codes - 4, 0, 4);
    for_wide_fields(*this, layout, at, [&](float value, auto stored, size_t place) {
      stored = static_cast<decltype(stored)>(value);
      std::memcpy(out + place, &stored, sizeof stored);
    });
    if (layout.nested) std::memcpy(out + at.scale_steps, scale_steps.data(), at.groups);
    if (layout.has_shift_steps()) std::memcpy(out + at.shift_steps, shift_steps.data(), at.groups);
    for_planes(layout.bits, columns, [&]<unsigned Width, unsigned Low>(size_t first, size_t place) {
      std::array<std::uint32_t, block_columns / 4> steps;
      std::array<std::uint32_t, Width> words{};
      std::memcpy(steps.data(), &codes[first], block_columns);
#pragma GCC unroll 8
      for (unsigned step = 0; step < steps.size(); ++step) {
        words[step % Width] |= (steps[step] >> Low & ((1U << Width) - 1) * 0x01010101U) << (step / Width * Width);
      }
      std::memcpy(out + at.codes + place, words.data(), sizeof words);
    });
  }

  [[nodiscard]] float scale(const PackedLayout& layout, size_t group) const {
    return layout.nested ? scales[0] * static_cast<float>(scale_steps[group]) : scales[group];
  }

  [[nodiscard]] float offset(const PackedLayout& layout, size_t group) const {
    const auto steps = static_cast<float>(shift_steps[group]);
    if (layout.shift == PackedLayout::Shift::zero_points) return -steps * scales[group];
    return layout.shift == PackedLayout::Shift::none ? 0 : layout.nested ? offsets[0] * steps : offsets[group];
  }

  /// The same weights for `to`, which is from `common_layout`.
  [[nodiscard]] Cell widened(const PackedLayout& from, const PackedLayout& to) const {
    Cell wide{codes};
    // A value of `from` plus `raise` is a code of `to`.
    const int raise = to.shift == PackedLayout::Shift::none ? to.zero() : from.has_byte_table() ? 128 : from.zero();
    for (size_t column = 0; to.codebook == Codebook::linear && column < cell_columns; ++column) {
      const int value = from.has_byte_table() ? from.byte_table()[codes[column]] : codes[column] - from.zero();
      wide.codes[column] = static_cast<std::uint8_t>(value + raise);
    }
    for (size_t group = 0; group < cell_columns / to.group; ++group) {
      const size_t own = group * to.group / from.group;
      wide.scales[group] = scale(from, own);
      wide.offsets[group] = offset(from, own) - static_cast<float>(raise) * scale(from, own);
    }
    return wide;
  }

 private:
  /// Calls `visit(value, a number of its stored type, its place)` for the scales and offsets.
  template <class Self, class Visit>
  static void for_wide_fields(Self& cell, const PackedLayout& layout, const PackedLayout::Fields& at,
                              const Visit& visit) {
    const auto all = [&](auto stored) {
      for (size_t index = 0; index * sizeof stored < at.offsets; ++index) {
        visit(cell.scales[index], stored, index * sizeof stored);
        if (at.scale_steps > at.offsets) visit(cell.offsets[index], stored, at.offsets + index * sizeof stored);
      }
    };
    using enum PackedLayout::Scales;
    layout.scales == f16 ? all(Float16{}) : layout.scales == bf16 ? all(BFloat16{}) : all(0.0F);
  }

  /// A block's codes are cut into planes of 8, 4, 2 and 1 bits, lowest first, each a single run. Calls
  /// `visit<width, lower bits>(first column, place)` for each.
  template <class Visit>
  static void for_planes(size_t bits, size_t columns, const Visit& visit) {
    for (size_t first = 0, place = 0; first < columns; first += block_columns, place += 4 * bits) {
      if (bits == 8) visit.template operator()<8, 0>(first, place);
      if (bits / 4 == 1) visit.template operator()<4, 0>(first, place);
      if (bits / 2 == 1) visit.template operator()<2, 0>(first, place);
      if (bits == 3) visit.template operator()<1, 2>(first, place + 8);
      if (bits == 5) visit.template operator()<1, 4>(first, place + 16);
      if (bits == 6) visit.template operator()<2, 4>(first, place + 16);
    }
  }
};

class CellDecoder {
 public:
  /// With an `order`, stored column j is column `order[j]` of the row.
  CellDecoder(const PackedLayout& layout, std::span<const std::uint32_t> order) : layout_(layout), order_(order) {
    for (size_t code = 0; code < size_t{1} << layout.bits; ++code) {
      values_[code] = layout.codebook == Codebook::e4m3
                          ? static_cast<float>(Float8E4M3{static_cast<std::uint8_t>(code)})
                      : layout.codebook == Codebook::nf4 ? nf4_values[code]
                      : layout.has_byte_table()          ? static_cast<float>(layout.byte_table()[code])
                                                         : static_cast<float>(static_cast<int>(code) - layout.zero());
    }
  }

  /// Writes the weights of one cell, which has `columns` of the row.
  void decode(const std::byte* bytes, Range columns, std::span<float> row) const {
    Cell cell;
    cell.read(layout_, columns.size(), bytes);
    for (size_t group = 0, column = 0; column < columns.size(); ++group) {
      const float scale = cell.scale(layout_, group), offset = cell.offset(layout_, group);
      for (const size_t end = std::min(column + layout_.group, columns.size()); column < end; ++column) {
        const size_t place = columns.first + column;
        row[order_.empty() ? place : order_[place]] = scale * values_[cell.codes[column]] + offset;
      }
    }
  }

 private:
  PackedLayout layout_;
  std::span<const std::uint32_t> order_;
  std::array<float, 256> values_{};
};

inline void widen_packed_row(const PackedLayout& from, const std::byte* row, size_t depth, const PackedLayout& to,
                             std::byte* out) {
  Cell cell;
  for_steps({0, depth}, cell_columns, [&](Range columns) {
    cell.read(from, columns.size(), row + from.row_bytes(columns.first));
    cell.widened(from, to).write(to, columns.size(), out + to.row_bytes(columns.first));
  });
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
