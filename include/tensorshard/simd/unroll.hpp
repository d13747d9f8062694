// Loops whose indices are compile-time constants, so that arrays of vectors can stay in registers.
#pragma once

#include <utility>

#include "tensorshard/core/range.hpp"

// Marks a lambda that is the body of an unrolled loop. Left out of line, it would force registers through memory.
#define TENSORSHARD_INLINE __attribute__((always_inline))

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class Body, size_t... Index>
[[gnu::always_inline]] inline void unroll_over(const Body& body, std::index_sequence<Index...> /*indices*/) {
  (body(std::integral_constant<size_t, Index>{}), ...);
}

/// Calls `body` with each index below `Count` as a compile-time constant.
template <size_t Count, class Body>
[[gnu::always_inline]] inline void unroll(const Body& body) {
  unroll_over(body, std::make_index_sequence<Count>{});
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
