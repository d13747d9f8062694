// The local work of a collective: copying rectangles of bytes, and adding arrays.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// A rank's part of a gather. It travels as its rows end to end.
using Patch = MatrixView<std::byte>;

inline size_t packed_bytes(const Patch& patch) { return patch.rows * patch.columns; }

inline Patch as_patch(std::span<std::byte> bytes) { return {bytes.data(), 1, bytes.size(), bytes.size()}; }

inline Patch as_patch(MatrixView<float> matrix) {
  return {reinterpret_cast<std::byte*>(matrix.data), matrix.rows, matrix.columns * sizeof(float),
          matrix.stride * sizeof(float)};
}

/// Calls `visit(address in the patch, offset in the window, bytes)` for each run inside `window` of the packed patch.
template <class Visit>
void for_each_run(const Patch& patch, Range window, const Visit& visit) {
  const size_t end = std::min(window.last, packed_bytes(patch));
  if (window.first >= end) return;
  size_t column = window.first % patch.columns;
  for (size_t at = window.first, row = at / patch.columns; at < end; ++row, column = 0) {
    const size_t bytes = std::min(patch.columns - column, end - at);
    visit(patch[row].data() + column, at - window.first, bytes);
    at += bytes;
  }
}

inline void pack(const Patch& patch, Range window, std::byte* packed) {
  for_each_run(patch, window, [&](std::byte* run, size_t at, size_t bytes) { std::memcpy(packed + at, run, bytes); });
}

inline void unpack(const std::byte* packed, Range window, const Patch& patch) {
  for_each_run(patch, window, [&](std::byte* run, size_t at, size_t bytes) { std::memcpy(run, packed + at, bytes); });
}

/// A constant width lets compilers keep the sums in vector registers at -O2.
template <class T, size_t Width>
void add_block(std::span<const std::byte* const> terms, size_t first, std::byte* result) {
  std::array<float, Width> sums;
  const T* term = reinterpret_cast<const T*>(terms[0]) + first;
#pragma GCC unroll 4
  for (size_t i = 0; i < Width; ++i) sums[i] = static_cast<float>(term[i]);
  for (const std::byte* next : terms.subspan(1)) {
    term = reinterpret_cast<const T*>(next) + first;
#pragma GCC unroll 4
    for (size_t i = 0; i < Width; ++i) sums[i] += static_cast<float>(term[i]);
  }
  T* out = reinterpret_cast<T*>(result) + first;
#pragma GCC unroll 4
  for (size_t i = 0; i < Width; ++i) out[i] = static_cast<T>(sums[i]);
}

/// Adds arrays of `count` T's from left to right in float32, and rounds once. `result` may be one of the terms.
template <class T>
void add_in_order(std::span<const std::byte* const> terms, size_t count, std::byte* result) {
  constexpr size_t width = 32;
  const size_t whole = round_down(count, width);
  for (size_t first = 0; first < whole; first += width) add_block<T, width>(terms, first, result);
  for (size_t first = whole; first < count; ++first) add_block<T, 1>(terms, first, result);
}

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
