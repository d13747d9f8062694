// Keys and values as bytes, with a scale for each key and each value, so that no position depends on another.
// kernels/attention.hpp says what a cache format offers.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "tensorshard/kernels/byte_format.hpp"
#include "tensorshard/kernels/hadamard.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Between its keys and its values, a page has the float32 scales of the keys, and then those of the values.
///
/// Keys have channels that dwarf the others, so each whole group of 64 features is rotated first, in queries too.
template <class S>
class Int8Cache {
 public:
  using Format = ByteFormat<S>;
  static constexpr bool quantized = true;

  static size_t values_at(size_t head_size) { return scales_at(head_size) + scale_bytes; }

  static void store(std::byte* page, size_t slot, std::span<const float> key, std::span<const float> value,
                    bool /*newest*/) {
    if (value.empty()) value = key;  // A latent is kept twice, for its rotated codes would not serve as values.
    const size_t size = key.size();
    auto* scales = reinterpret_cast<float*>(page + scales_at(size));
    std::byte* keys = page + slot / panel_rows * Format::panel_bytes(size);
    scales[slot] = quantize(
        size, [&](size_t first) { return rotated(key, first); },
        [&](size_t first, const Codes& codes) {
          const size_t steps = divide_up(std::min(group_columns, size - first), 4);
          std::byte* group = keys + Format::panel_bytes(first);
          for (size_t step = 0; step < steps; ++step) {
            unroll<4>([&](auto byte) {
              const size_t place = step + byte * Format::group_steps;
              group[Format::index(slot % panel_rows, place)] = static_cast<std::byte>(codes[place]);
            });
          }
        });

    std::byte* values = page + values_at(size);
    scales[page_positions + slot] = quantize(
        size, [&](size_t first) { return padded(value, first); },
        [&](size_t first, const Codes& codes) {
          for (size_t i = 0; i < group_columns && first + i < size; i += panel_rows) {
            std::byte* panel = values + (first + i) / panel_rows * Format::panel_bytes(page_positions);
            unroll<panel_rows>(
                [&](auto row) { panel[Format::index(row, slot)] = static_cast<std::byte>(codes[i + row]); });
          }
        });
  }

  static void prepare_query(std::span<const float> query, float scale, std::byte* operand) {
    for (size_t first = 0; first < query.size(); first += group_columns) {
      Format::prepare_group(rotated(query, first), scale, operand + Format::operand_bytes(first));
    }
  }

  static void prefetch_scales(const std::byte* page, size_t head_size) {
    prefetch_lines(page + scales_at(head_size), scale_bytes / cache_line_bytes);
  }

  /// Turns a query's products with a page's key codes into scores. Those of stale keys may become anything.
  static void scale_scores(const std::byte* page, size_t head_size, float* scores) {
    const auto* scales = reinterpret_cast<const float*>(page + scales_at(head_size));
    unroll<page_positions / S::lanes>([&](auto i) {
      S::store(scores + i * S::lanes, S::mul(S::load(scores + i * S::lanes), S::load(scales + i * S::lanes)));
    });
  }

  /// Makes the operand for a page's value codes, which may overwrite `weights`. A weight of zero hides a stale scale.
  static void prepare_weights(const std::byte* page, size_t head_size, const float* weights, std::byte* operand) {
    const float* scales = reinterpret_cast<const float*>(page + scales_at(head_size)) + page_positions;
    const Floats zero = S::set(0.0F);
    Group group;
    unroll<page_positions / S::lanes>([&](auto i) {
      const Floats weight = S::load(weights + i * S::lanes);
      S::store(&group[i * S::lanes], S::if_less(zero, weight, S::mul(weight, S::load(scales + i * S::lanes)), zero));
    });
    Format::prepare_group(group, 1, operand);
  }

 private:
  using Floats = typename S::Floats;
  using Group = typename Format::Group;
  static constexpr size_t group_columns = Format::group_columns;
  using Codes = std::array<std::int32_t, group_columns>;  ///< In the low bytes.
  static constexpr size_t scale_bytes = 2 * page_positions * sizeof(float);
  static_assert(group_columns == page_positions);
  static_assert(group_columns == quantized_group);

  static size_t scales_at(size_t head_size) { return page_positions / panel_rows * Format::panel_bytes(head_size); }

  static Group rotated(std::span<const float> vector, size_t first) {
    if (vector.size() - first < group_columns) return Format::spread(vector.subspan(first));
    Group group;
    GroupRotation<S>::apply(&vector[first], group.data());
    return group;
  }

  static Group padded(std::span<const float> vector, size_t first) {
    Group group{};
    std::copy_n(&vector[first], std::min(group_columns, vector.size() - first), group.begin());
    return group;
  }

  /// Calls `put(first, codes)` for each `group_at(first)` of a vector. Returns the scale: NaN, unless all are finite.
  template <class GroupAt, class Put>
  static float quantize(size_t size, const GroupAt& group_at, const Put& put) {
    const Floats zero = S::set(0.0F);
    Floats peak = zero, poison = zero;
    for (size_t first = 0; first < size; first += group_columns) {
      const Group group = group_at(first);
      for (size_t i = 0; i < group_columns; i += S::lanes) {
        peak = S::max(peak, S::abs(S::load(&group[i])));
        poison = S::fma(S::load(&group[i]), zero, poison);
      }
    }
    const float scale = S::maximum(peak) / 127 + S::sum(poison);
    const Floats inverse = S::set(scale > 0 ? 1 / scale : 0.0F);
    for (size_t first = 0; first < size; first += group_columns) {
      const Group group = group_at(first);
      Codes codes;
      for (size_t i = 0; i < group_columns; i += S::lanes) {
        S::store(&codes[i],
                 S::bits(S::fma(S::load(&group[i]), inverse, S::set(integer_shifter + Format::code_offset))));
      }
      put(first, codes);
    }
    return scale;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
