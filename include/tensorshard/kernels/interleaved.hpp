// Several vectors as one, with the operations that elementary functions need. The bits are those of each vector alone.
//
// Such a function is one long chain of dependent instructions, and a core looks too few ahead to overlap many. Here
// the chains alternate step by step.
#pragma once

#include <array>

#include "tensorshard/simd/unroll.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S, size_t Count>
class Interleaved {
  template <class Vector, class Make>
  [[gnu::always_inline]] static std::array<Vector, Count> each(const Make& make) {
    std::array<Vector, Count> all;
    unroll<Count>([&](auto i) TENSORSHARD_INLINE { all[i] = make(i); });
    return all;
  }
  template <class Make>
  [[gnu::always_inline]] static auto floats(const Make& make) {
    return each<typename S::Floats>(make);
  }
  template <class Make>
  [[gnu::always_inline]] static auto ints(const Make& make) {
    return each<typename S::Ints>(make);
  }

 public:
  using Floats = std::array<typename S::Floats, Count>;
  using Ints = std::array<typename S::Ints, Count>;
  static constexpr size_t lanes = Count * S::lanes;

  [[gnu::always_inline]] static Floats load(const float* from) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::load(from + i * S::lanes); });
  }
  [[gnu::always_inline]] static void store(float* to, const Floats& x) {
    unroll<Count>([&](auto i) TENSORSHARD_INLINE { S::store(to + i * S::lanes, x[i]); });
  }
  [[gnu::always_inline]] static Floats set(float value) {
    return floats([&](size_t) TENSORSHARD_INLINE { return S::set(value); });
  }
  [[gnu::always_inline]] static Floats add(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::add(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats sub(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::sub(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats mul(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::mul(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats div(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::div(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats min(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::min(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats max(const Floats& a, const Floats& b) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::max(a[i], b[i]); });
  }
  [[gnu::always_inline]] static Floats abs(const Floats& x) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::abs(x[i]); });
  }
  [[gnu::always_inline]] static Floats fma(const Floats& a, const Floats& b, const Floats& c) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::fma(a[i], b[i], c[i]); });
  }
  [[gnu::always_inline]] static Floats if_less(const Floats& a, const Floats& b, const Floats& yes, const Floats& no) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::if_less(a[i], b[i], yes[i], no[i]); });
  }
  [[gnu::always_inline]] static Ints bits(const Floats& x) {
    return ints([&](size_t i) TENSORSHARD_INLINE { return S::bits(x[i]); });
  }
  [[gnu::always_inline]] static Floats from_bits(const Ints& x) {
    return floats([&](size_t i) TENSORSHARD_INLINE { return S::from_bits(x[i]); });
  }
  [[gnu::always_inline]] static Ints add(const Ints& a, const Ints& b) {
    return ints([&](size_t i) TENSORSHARD_INLINE { return S::add(a[i], b[i]); });
  }
  template <int Bits>
  [[gnu::always_inline]] static Ints shift_left(const Ints& x) {
    return ints([&](size_t i) TENSORSHARD_INLINE { return S::template shift_left<Bits>(x[i]); });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
