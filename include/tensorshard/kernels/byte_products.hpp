// Four products of codes and signed bytes for each lane, by whatever the instruction set has.
#pragma once

#include "tensorshard/simd/dot_products.hpp"
#include "tensorshard/simd/unroll.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The codes are unsigned, but for `signed_quads`. With `pairs`, two products together must fit in 16 bits.
template <class S, class Ints = typename S::Ints>
[[gnu::always_inline]] inline void add_byte_products(Ints& sum, Ints codes, Ints bytes) {
  if constexpr (adds_quads(S::byte_products)) {
    sum = S::add_byte_quads(sum, codes, bytes);
  } else if constexpr (S::byte_products == ByteProducts::pairs) {
    sum = S::add(sum, S::sum_word_pairs(S::multiply_byte_pairs(codes, bytes)));
  } else {
    unroll<4>([&](auto byte) TENSORSHARD_INLINE {
      const auto field = [](Ints word) {
        return S::bit_and(S::template shift_right<8 * decltype(byte)::value>(word), S::set_int(0xFF));
      };
      const Ints value = S::add(S::bit_xor(field(bytes), S::set_int(128)), S::set_int(-128));
      sum = S::add(sum, S::mul(field(codes), value));
    });
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
