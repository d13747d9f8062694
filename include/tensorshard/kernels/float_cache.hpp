// Keys and values as float32, float16 or bfloat16. kernels/attention.hpp says what a cache format offers.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <span>

#include "tensorshard/kernels/float_format.hpp"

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
    auto* values = reinterpret_cast<Element*>(page + values_at(key.size()));
    for (size_t first = 0; first < key.size(); first += panel_rows, values += page_positions * panel_rows) {
      const auto key_part = narrow_part(key, first), value_part = narrow_part(value, first);
      const size_t key_count = std::min(panel_rows, round_up(key.size(), Format::step_columns) - first);
      for (size_t i = 0; i < key_count; ++i) keys[Format::index(slot % panel_rows, first + i)] = key_part[i];
      for (size_t i = 0; i < panel_rows; ++i) {
        values[Format::index(i, slot)] = value_part[i];
        // The second of a pair is multiplied too, by zero, so it must not hold a stale infinity.
        if (Format::step_columns == 2 && newest && slot % 2 == 0) values[Format::index(i, slot + 1)] = Element{};
      }
    }
  }

  static void prepare_query(std::span<const float> query, float scale, std::byte* operand) {
    Format::prepare(query, {0, query.size()}, operand, scale);
  }

 private:
  /// Up to 16 features from `first` on, padded with zeros. Float16 saturates instead of overflowing.
  static std::array<Element, panel_rows> narrow_part(std::span<const float> vector, size_t first) {
    std::array<float, panel_rows> wide{};
    for_vectors<S>(std::min(panel_rows, vector.size() - first), [&](auto at) {
      const typename S::Floats x = at.load(vector.data() + first);
      at.store(wide.data(), std::same_as<Element, Float16> ? clamp<S>(x, -65504, 65504) : x);
    });
    std::array<Element, panel_rows> narrow;
    Format::narrow(wide, narrow.data());
    return narrow;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
