// Transposing a block that is too large for the cache.
#pragma once

#include <algorithm>
#include <cstring>

#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Transposes 4 x 4 blocks, each in eight shuffles of the compiler's own vectors. A band of
/// rows fills whole cache lines of `out`, and meanwhile the next band is fetched.
inline void transpose_in_squares(MatrixView<const float> in, MatrixView<float> out) {
  using Quad [[gnu::vector_size(16)]] = float;
  constexpr size_t band_rows = cache_line_bytes / sizeof(float);
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const size_t rows = round_down(in.rows, 4), columns = round_down(in.columns, 4);
  for (size_t band = 0; band < rows; band += band_rows) {
    for (size_t column = 0; column < columns; column += 4) {
      for (size_t row = band; row < std::min(band + band_rows, rows); row += 4) {
        const float* const corner = &in[row][column];
        __builtin_prefetch(corner + (band_rows + column / 4 % 4) * in.stride, 0, 2);
        Quad q[4];
        unroll<4>([&](auto i) TENSORSHARD_INLINE { std::memcpy(&q[i], corner + i * in.stride, sizeof(Quad)); });
        const Quad a = low(q[0], q[2]), b = low(q[1], q[3]), c = high(q[0], q[2]), d = high(q[1], q[3]);
        const Quad transposed[4]{low(a, b), high(a, b), low(c, d), high(c, d)};
        unroll<4>([&](auto i) TENSORSHARD_INLINE { std::memcpy(&out[column + i][row], &transposed[i], sizeof(Quad)); });
      }
    }
  }
  const Range last_rows{rows, in.rows}, last_columns{columns, in.columns};
  transpose(in.block(last_rows, {0, in.columns}), out.block({0, in.columns}, last_rows));
  transpose(in.block({0, rows}, last_columns), out.block(last_columns, {0, rows}));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
