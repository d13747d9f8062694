// A view of a row-major matrix that someone else owns.
#pragma once

#include <span>
#include <type_traits>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = 0;  ///< Elements from the start of one row to the next; at least `columns`.

  [[nodiscard]] constexpr std::span<T> operator[](size_t row) const { return {data + row * stride, columns}; }

  [[nodiscard]] constexpr MatrixView block(Range row_range, Range column_range) const {
    return {data + row_range.first * stride + column_range.first, row_range.size(), column_range.size(), stride};
  }

  constexpr operator MatrixView<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, columns, stride};
  }
};

namespace detail {

/// A rectangle of a matrix.
struct Block {
  Range rows;
  Range columns;
};

constexpr bool contains(Block outer, Block inner) {
  const auto within = [](Range a, Range b) { return b.first <= a.first && a.first <= a.last && a.last <= b.last; };
  return within(inner.rows, outer.rows) && within(inner.columns, outer.columns);
}

inline void transpose(MatrixView<const float> in, MatrixView<float> out) {
  for (size_t column = 0; column < out.columns; ++column) {
    for (size_t row = 0; row < out.rows; ++row) out[row][column] = in[column][row];
  }
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
