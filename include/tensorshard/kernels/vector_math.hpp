// Loops and elementary functions over a SIMD adapter `S`.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <utility>

#include "tensorshard/core/range.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/simd/unroll.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The lanes of one vector within a row.
template <class S>
struct WholeVector {
  size_t first;

  typename S::Floats load(const float* row, float /*padding*/ = 0) const { return S::load(row + first); }
  template <class T, class Vector>
  void store(T* row, Vector value) const {
    S::store(row + first, value);
  }
};

/// The last few elements of a row, staged so that they go through the same vector code as the rest.
template <class S>
struct PartVector {
  size_t first;
  size_t count;

  typename S::Floats load(const float* row, float padding = 0) const {
    std::array<float, S::lanes> staged;
    staged.fill(padding);
    std::memcpy(staged.data(), row + first, count * sizeof(float));
    return S::load(staged.data());
  }
  template <class T, class Vector>
  void store(T* row, Vector value) const {
    std::array<T, S::lanes> staged;
    S::store(staged.data(), value);
    std::memcpy(row + first, staged.data(), count * sizeof(T));
  }
};

/// Calls `body(at)` along a row of `count` elements; `at.load(row)` and `at.store(row, value)` never pass its end.
template <class S, class Body>
[[gnu::always_inline]] inline void for_vectors(size_t count, const Body& body) {
  size_t first = 0;
  for (; first + S::lanes <= count; first += S::lanes) body(WholeVector<S>{first});
  if (first < count) body(PartVector<S>{first, count - first});
}

/// The rows of a long pass have left this core's cache, or were written by another core. They follow one another.
[[gnu::always_inline]] inline void prefetch_row(const float* position) {
  constexpr size_t distance = 768;
  __builtin_prefetch(position + distance);
}

/// Adding this to a float below 2^22 rounds it to the nearest integer, which lands in the low bits.
inline constexpr float integer_shifter = 0x1.8p23F;

template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats round_to_integer(Floats x) {
  return S::sub(S::add(x, S::set(integer_shifter)), S::set(integer_shifter));
}

template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats clamp(Floats x, float low, float high) {
  return S::min(S::set(high), S::max(S::set(low), x));
}

/// The nearest bfloat16, ties to even, in the low half of each lane.
template <class S>
[[gnu::always_inline]] inline typename S::Ints bf16_bits(typename S::Floats x) {
  const auto odd = S::bit_and(S::template shift_right<16>(S::bits(x)), S::set_int(1));
  return S::template shift_right<16>(S::add(S::add(S::bits(x), S::set_int(0x7FFF)), odd));
}

/// Evaluates a polynomial whose coefficients run from the highest power down.
template <class S, class Floats, class... Lower>
[[gnu::always_inline]] inline Floats horner(Floats x, float highest, Lower... lower) {
  Floats value = S::set(highest);
  ((value = S::fma(value, x, S::set(lower))), ...);
  return value;
}

/// 2^x for x below 128, within 2e-7. It is exactly 1 at 0, and exactly 0 from -127 down, which masks rely on.
/// A `Rough` one is within 1.1e-4, for results that are rounded to bfloat16.
template <class S, bool Rough = false, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats exp2(Floats x) {
  x = S::max(S::set(-127.0F), x);
  const Floats shifted = S::add(x, S::set(integer_shifter));
  const Floats fraction = S::sub(x, S::sub(shifted, S::set(integer_shifter)));
  // Minimax fits to 2^f on [-1/2, 1/2].
  const Floats mantissa =
      Rough ? horner<S>(fraction, 5.5008911e-2F, 0.24221096F, 0.69328293F, 1.0F)
            : horner<S>(fraction, 1.32647273e-3F, 9.67151299e-3F, 5.55073358e-2F, 0.240222424F, 0.693147004F, 1.0F);
  return S::from_bits(S::add(S::bits(mantissa), S::template shift_left<23>(S::bits(shifted))));
}

/// e^x for x up to 88.
template <class S, bool Rough = false, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats exp(Floats x) {
  return exp2<S, Rough>(S::mul(x, S::set(std::numbers::log2e_v<float>)));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
