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

/// One cell of some panels that lie side by side.
struct CellView {
  Range columns;
  const float* scales = nullptr;  ///< [groups, panel_rows] for the first panel, like the offsets.
  const float* offsets = nullptr;
  size_t factor_stride = 0;  ///< Floats from one panel's to the next's.
  const std::int32_t* lines = nullptr;
};

/// Walks `Panels` panels from left to right. Factors that are float32 already are read where they lie.
template <class S, size_t Panels, class Visit>
[[gnu::always_inline]] inline void for_cells(const PackedLayout& layout, const std::byte* panel, size_t panel_bytes,
                                             size_t depth, const Visit& visit) {
  const bool in_place =
      layout.scales == PackedLayout::Scales::f32 && !layout.nested && layout.shift != PackedLayout::Shift::zero_points;
  std::array<CellFactors<S>, Panels> factors;
  PackedLayout::Fields at = layout.fields(cell_columns);
  for (size_t first = 0; first < depth; first += cell_columns, panel += at.end * panel_rows) {
    CellView cell{{first, std::min(first + cell_columns, depth)}};
    if (cell.columns.size() < cell_columns) at = layout.fields(cell.columns.size());
    cell.lines = reinterpret_cast<const std::int32_t*>(panel + at.codes * panel_rows);
    if (in_place) {
      cell.scales = reinterpret_cast<const float*>(panel);
      cell.offsets = cell.scales + at.groups * panel_rows;
      cell.factor_stride = panel_bytes / sizeof(float);
    } else {
      for (size_t index = 0; index < Panels; ++index) factors[index].widen(layout, at, panel + index * panel_bytes);
      cell.scales = factors[0].scales[0].data();
      cell.offsets = factors[0].offsets[0].data();
      cell.factor_stride = sizeof factors[0] / sizeof(float);
    }
    visit(cell);
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
