// Results that outlive their step, and compare bit for bit.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "tensorshard/core/matrix_view.hpp"

namespace support {

using Bits = std::vector<std::vector<std::uint32_t>>;

inline Bits bits_of(tensorshard::MatrixView<const float> matrix) {
  Bits bits(matrix.rows);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    for (const float value : matrix[row]) bits[row].push_back(std::bit_cast<std::uint32_t>(value));
  }
  return bits;
}

inline Bits last_rows(const Bits& bits, std::size_t count) {
  return {bits.end() - static_cast<std::ptrdiff_t>(count), bits.end()};
}

}  // namespace support
