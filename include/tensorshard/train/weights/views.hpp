// Where a pass finds the values of each parameter.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A frozen matrix as inference holds it, [rows, depth] however it is stored.
struct PackedMatrix {
  const MatmulKernel* kernel = nullptr;
  size_t rows = 0;
  size_t depth = 0;
  const std::byte* panels = nullptr;
  std::array<std::uint32_t, outlier_columns> outlier_features{};  ///< A head may have these columns in float16.
  std::vector<Float16> outliers{};                                ///< As in `Outliers`, or none.

  [[nodiscard]] size_t panel_count() const { return divide_up(rows, panel_rows); }
  [[nodiscard]] size_t panel_bytes() const { return kernel->panel_bytes(depth); }

  [[nodiscard]] const std::byte* panel_of(size_t row) const { return panels + row / panel_rows * panel_bytes(); }

  /// As an embedding has it.
  void unpack(size_t row, std::span<float> out) const { kernel->unpack_row(panel_of(row), row % panel_rows, out); }

  /// The rows from `first` on, as a product has them.
  void unpack_with_outliers(size_t first, MatrixView<float> out) const {
    for (size_t row = 0; row < out.rows; ++row) {
      unpack(first + row, out[row]);
      for (size_t column = 0; !outliers.empty() && column < outlier_columns; ++column)
        out[row][outlier_features[column]] = static_cast<float>(outliers[outlier_place(first + row, column)]);
    }
  }

  static size_t outlier_place(size_t row, size_t column) {
    return (row / panel_rows * outlier_columns + column) * panel_rows + row % panel_rows;
  }
};

/// Plain elements in the stored order, or else a packed matrix.
struct View {
  const std::byte* data = nullptr;
  size_t element_bytes = sizeof(float);
  const PackedMatrix* packed = nullptr;

  [[nodiscard]] const float* floats() const { return reinterpret_cast<const float*>(data); }
};

/// By `ParameterId`.
using Views = std::vector<View>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
