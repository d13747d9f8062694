// Keys and values as float32, float16 or bfloat16. kernels/attention.hpp says what a cache format offers.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/simd/transpose.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S, class Element>
class FloatCache {
 public:
  using Format = FloatFormat<S, Element>;
  static constexpr bool quantized = false;

  static size_t values_at(size_t head_size) { return page_positions / panel_rows * Format::panel_bytes(head_size); }

  static void store(std::byte* page, size_t slot, std::span<const float> key, std::span<const float> value,
                    bool newest) {
    auto* keys = reinterpret_cast<Element*>(page + slot / panel_rows * Format::panel_bytes(key.size()));
    for (size_t first = 0; first < key.size(); first += panel_rows) {
      const auto part = narrow_part(key, first);
      const size_t count = round_up(key.size(), Format::step_columns) - first;
      Element* own = keys + Format::index(slot % panel_rows, first);
      unroll<panel_rows>([&](auto i) TENSORSHARD_INLINE {
        if (i < count) own[Format::index(0, i)] = part[i];
      });
    }
    auto* values = reinterpret_cast<Element*>(page + values_at(key.size())) + Format::index(0, slot);
    // The second of a pair is multiplied too, by zero, so it must not hold a stale infinity.
    const bool clears = Format::step_columns == 2 && newest && slot % 2 == 0;
    for (size_t first = 0; first < value.size(); first += panel_rows, values += page_positions * panel_rows) {
      const auto part = narrow_part(value, first);
      unroll<panel_rows>([&](auto i) TENSORSHARD_INLINE {
        values[Format::index(i, 0)] = part[i];
        if (clears) values[Format::index(i, 1)] = Element{};
      });
    }
  }

  /// Makes `panels` of the values of a page's first `count` positions from their keys, which is all that a latent head
  /// stores. The last panel may read on for a few features, which must lie within the page.
  [[gnu::noinline]] static void values_of_keys(const std::byte* page, size_t head_size, size_t count, Range panels,
                                               std::byte* out) {
    for (size_t key = 0; key < count; key += panel_rows, page += Format::panel_bytes(head_size)) {
      for (const size_t panel : indices(panels)) {
        transpose_block(reinterpret_cast<const Element*>(page) + panel * panel_rows * panel_rows,
                        reinterpret_cast<Element*>(out) + ((panel - panels.first) * page_positions + key) * panel_rows);
      }
    }
    for (size_t row = 0; count % Format::step_columns != 0 && row < panels.size() * panel_rows; ++row) {
      auto* values = reinterpret_cast<Element*>(out) + row / panel_rows * page_positions * panel_rows;
      values[Format::index(row % panel_rows, count)] = Element{};
    }
  }

  static void prepare_query(std::span<const float> query, float scale, std::byte* operand) {
    Format::prepare(query, {0, query.size()}, operand, scale);
  }

 private:
  /// Exchanges the rows and the columns of 16 columns of a panel.
  [[gnu::always_inline]] static void transpose_block(const Element* in, Element* out) {
    if constexpr (Format::step_columns == 2) {
      // A unit is two rows of two columns, which are exchanged afterwards.
      using Step [[gnu::vector_size(2 * panel_rows * sizeof(Element))]] = std::uint16_t;
      Step steps[panel_rows / 2];
      Square<std::uint64_t, panel_rows / 2>::transpose([&](size_t i)
                                                           TENSORSHARD_INLINE { return in + Format::index(0, 2 * i); },
                                                       [&](size_t i) TENSORSHARD_INLINE { return &steps[i]; });
      unroll<panel_rows / 2>([&](auto i) TENSORSHARD_INLINE {
        const Step step = __builtin_shufflevector(steps[i], steps[i], 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13,
                                                  15, 16, 18, 17, 19, 20, 22, 21, 23, 24, 26, 25, 27, 28, 30, 29, 31);
        std::memcpy(static_cast<void*>(out + Format::index(0, 2 * i)), &step, sizeof(Step));
      });
    } else {
      using Unit = std::conditional_t<sizeof(Element) == 2, std::uint16_t, float>;
      constexpr size_t size = S::lanes == panel_rows ? panel_rows : 16 / sizeof(Unit), across = panel_rows / size;
      constexpr auto row_at = [] {  // The row at each place of a column.
        std::array<size_t, panel_rows> rows{};
        for (size_t row = 0; row < panel_rows; ++row) rows[Format::index(row, 0)] = row;
        return rows;
      }();
      unroll<across * across>([&](auto square) TENSORSHARD_INLINE {
        const size_t top = square / across * size, left = square % across * size;
        Square<Unit, size>::transpose(
            [&](size_t i) TENSORSHARD_INLINE { return in + row_at[top + i] * panel_rows + left; },
            [&](size_t i) TENSORSHARD_INLINE { return static_cast<void*>(out + row_at[left + i] * panel_rows + top); });
      });
    }
  }

  /// Up to 16 features from `first` on, padded with zeros. Float16 saturates instead of overflowing.
  [[gnu::always_inline]] static std::array<Element, panel_rows> narrow_part(std::span<const float> vector,
                                                                            size_t first) {
    std::array<float, panel_rows> wide;
    const float* from = vector.data() + first;
    if (first + panel_rows > vector.size()) {
      std::fill(std::copy(from, vector.data() + vector.size(), wide.begin()), wide.end(), 0.0F);
      from = wide.data();
    }
    unroll<panel_rows / S::lanes>([&](auto i) TENSORSHARD_INLINE {
      const typename S::Floats x = S::load(from + i * S::lanes);
      S::store(wide.data() + i * S::lanes, std::same_as<Element, Float16> ? clamp<S>(x, -65504, 65504) : x);
    });
    std::array<Element, panel_rows> narrow;
    Format::narrow(wide, narrow.data());
    return narrow;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
