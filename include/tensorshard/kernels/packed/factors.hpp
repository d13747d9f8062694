// The scales and offsets of one cell of a panel, as floats. Widening them apart from the tiles keeps all the ways of
// storing them out of the tiles' code.
#pragma once

#include <array>

#include "tensorshard/kernels/packed/layout.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S>
struct alignas(cache_line_bytes) CellFactors {
  using ByGroup = std::array<std::array<float, panel_rows>, most_cell_groups>;
  ByGroup scales;
  ByGroup offsets;  ///< Unset unless the layout has a shift.

  [[gnu::noinline]] void widen(const PackedLayout& layout, const PackedLayout::Fields& at, const std::byte* cell) {
    const auto field = [&](size_t place) { return cell + place * panel_rows; };
    const auto steps = [&](size_t place) { return reinterpret_cast<const std::int8_t*>(field(place)); };
    widen_field(layout, at.groups, cell, steps(at.scale_steps), scales);
    if (layout.shift == PackedLayout::Shift::offsets) {
      widen_field(layout, at.groups, field(at.offsets), steps(at.shift_steps), offsets);
    } else if (layout.shift == PackedLayout::Shift::zero_points) {
      const std::int8_t* zeros = steps(at.shift_steps);
      fill(offsets, at.groups, [&](size_t group, size_t row) {
        const Floats zero = S::convert(S::load(zeros + group * panel_rows + row));
        return S::mul(S::sub(S::set(0.0F), zero), S::load(&scales[group][row]));
      });
    }
  }

 private:
  using Floats = typename S::Floats;

  template <class Value>
  [[gnu::always_inline]] static void fill(ByGroup& out, size_t groups, const Value& value) {
#pragma GCC unroll 8
    for (size_t group = 0; group < groups; ++group) {
      unroll<panel_rows / S::lanes>([&](auto vector) TENSORSHARD_INLINE {
        S::store(&out[group][vector * S::lanes], value(group, vector * S::lanes));
      });
    }
  }

  [[gnu::always_inline]] static void widen_field(const PackedLayout& layout, size_t groups, const std::byte* wide,
                                                 const std::int8_t* steps, ByGroup& out) {
    const auto from = [&](const auto& load) TENSORSHARD_INLINE {
      if (!layout.nested)
        return fill(out, groups, [&](size_t group, size_t row) { return load(group * panel_rows + row); });
      std::array<Floats, panel_rows / S::lanes> units;
      unroll<units.size()>([&](auto vector) TENSORSHARD_INLINE { units[vector] = load(vector * S::lanes); });
      fill(out, groups, [&](size_t group, size_t row) {
        return S::mul(units[row / S::lanes], S::convert(S::load(steps + group * panel_rows + row)));
      });
    };
    switch (layout.scales) {
      case PackedLayout::Scales::f16:
        return from([&](size_t index) { return S::load(reinterpret_cast<const Float16*>(wide) + index); });
      case PackedLayout::Scales::bf16:
        return from([&](size_t index) {
          return S::from_bits(
              S::template shift_left<16>(S::load(reinterpret_cast<const std::uint16_t*>(wide) + index)));
        });
      case PackedLayout::Scales::f32:
        return from([&](size_t index) { return S::load(reinterpret_cast<const float*>(wide) + index); });
    }
  }
};

/// Walks `Panels` panels from left to right, and calls `visit(first column, lines, factors, group)` for each block of
/// codes. `lines` are those of the first panel, and `group(column)` finds a column of the block among the factors.
template <class S, size_t Panels, class Visit>
[[gnu::always_inline]] inline void for_packed_blocks(const PackedLayout& layout, const std::byte* panel,
                                                     size_t panel_bytes, size_t depth, const Visit& visit) {
  std::array<CellFactors<S>, Panels> factors;
  const int group_bits = std::countr_zero(layout.group);
  const size_t block_bytes = layout.bits * cache_line_bytes;
  PackedLayout::Fields at = layout.fields(cell_columns);
  for (size_t first = 0; first < depth; first += cell_columns) {
    const size_t columns = std::min(cell_columns, depth - first);
    if (columns < cell_columns) at = layout.fields(columns);
    for (size_t index = 0; index < Panels; ++index) factors[index].widen(layout, at, panel + index * panel_bytes);
    panel += at.codes * panel_rows;
#pragma GCC unroll 1
    for (size_t block = 0; block < columns; block += block_columns, panel += block_bytes) {
      visit(first + block, reinterpret_cast<const std::int32_t*>(panel), factors,
            [&](size_t column) TENSORSHARD_INLINE { return (block + column) >> group_bits; });
    }
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
