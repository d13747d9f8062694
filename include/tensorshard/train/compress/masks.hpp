// Pruning: which weights, rows or heads of a matrix stay.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensorshard/graph/parameters.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// One for each unit, row by row: 1 if it stays.
using Mask = std::vector<std::uint8_t>;

/// Keeps the share `ratio` of the highest scores, rounded up. Of equal ones, the earlier stay.
inline Mask top_share(std::span<const float> scores, double ratio) {
  const auto kept = static_cast<size_t>(std::ceil(ratio * static_cast<double>(scores.size())));
  Mask mask(scores.size());
  if (kept == 0) return mask;
  std::vector<float> ranked(scores.begin(), scores.end());
  std::ranges::nth_element(ranked, ranked.begin() + static_cast<std::ptrdiff_t>(kept - 1), std::greater());
  const float least = ranked[kept - 1];
  size_t ties = kept - static_cast<size_t>(std::ranges::count_if(scores, [&](float score) { return score > least; }));
  for (size_t unit = 0; unit < scores.size(); ++unit) {
    const bool tied = scores[unit] == least && ties > 0;
    ties -= tied ? 1 : 0;
    mask[unit] = tied || scores[unit] > least ? 1 : 0;
  }
  return mask;
}

/// It counts its matrix as [outputs, inputs].
struct Pruning {
  enum class Unit : std::uint8_t { weight, row, head };

  /// A fixed mask lies among the parameters too, so that it is sharded and saved like them. A float holds so many bits.
  static constexpr size_t float_bits = 16;

  Unit unit = Unit::weight;
  size_t rows = 0, columns = 0;  ///< Of the mask: [outputs, inputs], [outputs, 1] or [1, heads].
  double ratio = 1;
  size_t first_step = 0;
  bool learnt = false;                ///< Or else the mask is fixed, by the magnitudes of the first weights.
  ParameterId tensor = no_parameter;  ///< The scores, or the fixed mask.

  [[nodiscard]] std::vector<size_t> tensor_shape() const {
    return {rows, learnt ? columns : divide_up(columns, float_bits)};
  }

  [[nodiscard]] Mask mask_from(const float* values) const {
    if (learnt) return top_share({values, rows * columns}, ratio);
    Mask mask(rows * columns);
    for (size_t row = 0; row < rows; ++row, values += divide_up(columns, float_bits)) {
      for (size_t column = 0; column < columns; ++column)
        mask[row * columns + column] = static_cast<unsigned>(values[column / float_bits]) >> column % float_bits & 1U;
    }
    return mask;
  }

  /// One element of the tensor of a fixed mask.
  [[nodiscard]] float packed(const Mask& mask, size_t row, size_t word) const {
    unsigned bits = 0;
    for (const size_t column : indices(intersect(scaled({word, word + 1}, float_bits), {0, columns})))
      bits |= unsigned{mask[row * columns + column]} << column % float_bits;
    return static_cast<float>(bits);
  }

  /// Calls `visit(unit, its values)` along one row of the matrix.
  template <class Visit>
  void for_units(size_t row, std::span<float> values, const Visit& visit) const {
    const size_t width = values.size() / columns, first = unit == Unit::head ? 0 : row * columns;
    for (size_t column = 0; column < columns; ++column) visit(first + column, values.subspan(column * width, width));
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
