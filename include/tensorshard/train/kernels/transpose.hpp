// Transposing a block that is too large for the cache.
#pragma once

#include <algorithm>

#include "tensorshard/kernels/tile.hpp"
#include "tensorshard/simd/transpose.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// In squares of 4 x 4. A band of rows fills whole cache lines of `out`, and meanwhile the next band is fetched.
inline void transpose_in_squares(MatrixView<const float> in, MatrixView<float> out) {
  constexpr size_t band_rows = cache_line_bytes / sizeof(float);
  const size_t rows = round_down(in.rows, 4), columns = round_down(in.columns, 4);
  for (size_t band = 0; band < rows; band += band_rows) {
    for (size_t column = 0; column < columns; column += 4) {
      for (size_t row = band; row < std::min(band + band_rows, rows); row += 4) {
        const float* const corner = &in[row][column];
        __builtin_prefetch(corner + (band_rows + column / 4 % 4) * in.stride, 0, 2);
        Square<float, 4>::transpose([&](size_t i) TENSORSHARD_INLINE { return corner + i * in.stride; },
                                    [&](size_t i) TENSORSHARD_INLINE { return &out[column + i][row]; });
      }
    }
  }
  const Range last_rows{rows, in.rows}, last_columns{columns, in.columns};
  transpose(in.block(last_rows, {0, in.columns}), out.block({0, in.columns}, last_rows));
  transpose(in.block({0, rows}, last_columns), out.block(last_columns, {0, rows}));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
