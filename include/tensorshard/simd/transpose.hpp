// Transposing a square in registers, with the compiler's own vectors.
#pragma once

#include <cstring>
#include <utility>

#include "tensorshard/simd/unroll.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `Size` rows of as many `Unit`s. A row should be a register in which the CPU can zip in one instruction.
template <class Unit, size_t Size>
class Square {
 public:
  /// Reads row i at `from(i)`, and writes column i to `to(i)`.
  template <class From, class To>
  [[gnu::always_inline]] static void transpose(const From& from, const To& to) {
    Row rows[Size];
    unroll<Size>([&](auto i) TENSORSHARD_INLINE { std::memcpy(&rows[i], from(i), sizeof(Row)); });
    zip_rounds<Size>(rows);
    unroll<Size>([&](auto i) TENSORSHARD_INLINE { std::memcpy(to(i), &rows[i], sizeof(Row)); });
  }

 private:
  using Row [[gnu::vector_size(Size * sizeof(Unit))]] = Unit;

  template <size_t... Lane>
  [[gnu::always_inline]] static void zip(const Row& a, const Row& b, Row* out, std::index_sequence<Lane...> /*lanes*/) {
    out[0] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * Size)...);
    out[1] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * Size + Size / 2)...);
  }

  /// A round rotates the bits of each unit's index by one, until those of row and column have changed places.
  template <size_t Left>
  [[gnu::always_inline]] static void zip_rounds(Row* rows) {
    Row zipped[Size];
    unroll<Size / 2>([&](auto i) TENSORSHARD_INLINE {
      zip(rows[i], rows[i + Size / 2], &zipped[2 * i], std::make_index_sequence<Size>{});
    });
    if constexpr (Left > 2) zip_rounds<Left / 2>(zipped);
    unroll<Size>([&](auto i) TENSORSHARD_INLINE { rows[i] = zipped[i]; });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
