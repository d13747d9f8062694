// The local work of a collective: copying rectangles of bytes, and adding arrays.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <type_traits>

#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A strided block of bytes, like an MPI vector type: a rank's part of a collective. It is sent packed, row after row.
using Patch = MatrixView<std::byte>;

inline size_t packed_bytes(const Patch& patch) { return patch.rows * patch.columns; }

inline Patch as_patch(std::span<std::byte> bytes) { return {bytes.data(), 1, bytes.size(), bytes.size()}; }

inline Patch as_patch(MatrixView<float> matrix) {
  return {reinterpret_cast<std::byte*>(matrix.data), matrix.rows, matrix.columns * sizeof(float),
          matrix.stride * sizeof(float)};
}

/// Calls `visit(address in the patch, offset in the chunk, bytes)` for each run inside `chunk` of the packed patch.
template <class Visit>
void for_each_run(const Patch& patch, Range chunk, const Visit& visit) {
  const size_t end = std::min(chunk.last, packed_bytes(patch));
  if (chunk.first >= end) return;
  size_t column = chunk.first % patch.columns;
  for (size_t at = chunk.first, row = at / patch.columns; at < end; ++row, column = 0) {
    const size_t bytes = std::min(patch.columns - column, end - at);
    visit(patch[row].data() + column, at - chunk.first, bytes);
    at += bytes;
  }
}

// The compiler's own vectors: at -O2, g++ takes sums in a plain array through the stack.
#if defined(__AVX__) && !defined(TENSORSHARD_COMPILED)  // There, files with any -march share this code.
using FloatVector [[gnu::vector_size(32)]] = float;
#else
using FloatVector [[gnu::vector_size(16)]] = float;
#endif
inline constexpr size_t vector_floats = sizeof(FloatVector) / sizeof(float);

/// The hardware's own prefetching starts afresh on each page, which is slow for lines that another core holds.
inline constexpr size_t prefetch_bytes = 1024;

inline void copy_ahead(std::byte* to, const std::byte* from, size_t bytes) {
  size_t at = 0;
  for (; at + prefetch_bytes < bytes; at += cache_line_bytes) {
    __builtin_prefetch(from + at + prefetch_bytes);
    __builtin_prefetch(to + at + prefetch_bytes, 1);
#pragma GCC unroll 4
    for (size_t i = 0; i < cache_line_bytes; i += sizeof(FloatVector)) {
      FloatVector piece;
      std::memcpy(&piece, from + at + i, sizeof piece);
      std::memcpy(to + at + i, &piece, sizeof piece);
    }
  }
  std::memcpy(to + at, from + at, bytes - at);
}

inline void pack(const Patch& patch, Range chunk, std::byte* packed) {
  for_each_run(patch, chunk, [&](std::byte* run, size_t at, size_t bytes) { copy_ahead(packed + at, run, bytes); });
}

inline void unpack(const std::byte* packed, Range chunk, const Patch& patch) {
  for_each_run(patch, chunk, [&](std::byte* run, size_t at, size_t bytes) { copy_ahead(run, packed + at, bytes); });
}

/// Converts between the array types `From` and `To`, of equal length.
template <class To, class From>
To convert_each(const From& from) {
  To to;
  for (size_t i = 0; i < to.size(); ++i) to[i] = static_cast<typename To::value_type>(from[i]);
  return to;
}

/// Adds `Count` vectors, or single floats, starting `offset` bytes into each term.
template <class T, class Vector, size_t Count>
void add_block(std::span<const std::byte* const> terms, size_t offset, std::byte* result, std::byte* copy) {
  using Wide = std::array<float, std::is_same_v<Vector, float> ? 1 : vector_floats>;
  using Stored = std::conditional_t<std::is_same_v<T, float>, Vector, std::array<T, Wide{}.size()>>;
  const auto load = [&](const std::byte* term, size_t i) {
    Stored stored;
    std::memcpy(&stored, term + offset + i * sizeof stored, sizeof stored);
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else {
      return std::bit_cast<Vector>(convert_each<Wide>(stored));
    }
  };
  Vector sums[Count];
#pragma GCC unroll 4
  for (size_t i = 0; i < Count; ++i) sums[i] = load(terms[0], i);
  for (const std::byte* term : terms.subspan(1)) {
#pragma GCC unroll 4
    for (size_t i = 0; i < Count; ++i) sums[i] += load(term, i);
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < Count; ++i) {
    Stored stored;
    if constexpr (std::is_same_v<T, float>) {
      stored = sums[i];
    } else {
      stored = convert_each<Stored>(std::bit_cast<Wide>(sums[i]));
    }
    std::memcpy(result + offset + i * sizeof stored, &stored, sizeof stored);
    if (copy != nullptr) std::memcpy(copy + offset + i * sizeof stored, &stored, sizeof stored);
  }
}

/// Adds arrays of `count` T's from left to right in float32, and rounds once. `result` may be one of the terms.
/// The sums also go to `copy`, unless it is null.
template <class T>
void add_in_order(std::span<const std::byte* const> terms, size_t count, std::byte* result, std::byte* copy) {
  constexpr size_t width = 4 * vector_floats;
  const size_t whole = round_down(count, width);
  for (size_t i = 0; i < whole; i += width) add_block<T, FloatVector, 4>(terms, i * sizeof(T), result, copy);
  for (size_t i = whole; i < count; ++i) add_block<T, float, 1>(terms, i * sizeof(T), result, copy);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
