// A SIMD adapter in plain C++ with the shape of AVX-512, so that any CPU can test the code that those CPUs take.
// The operations follow Intel's manual. They are compiled apart, which keeps the unrolled tiles quick to build.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/plain_amx.hpp"
#include "tensorshard/core/range.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/simd/amx.hpp"
#include "tensorshard/simd/dot_products.hpp"

namespace kernels_test {

struct PlainOperations {
  static constexpr std::size_t lanes = 16;
  static constexpr std::size_t registers = 32;
  using Floats = std::array<float, lanes>;
  using Ints = std::array<std::int32_t, lanes>;

  static Floats set(float value);
  static Floats iota();
  static Floats load(const float* from);
  static Floats load(const tensorshard::Float16* from);
  static void store(float* to, const Floats& value);
  static void store(tensorshard::Float16* to, const Floats& value);
  static void store(tensorshard::BFloat16* to, const Floats& value);  // vcvtneps2bf16

  static Floats add(const Floats& a, const Floats& b);
  static Floats sub(const Floats& a, const Floats& b);
  static Floats mul(const Floats& a, const Floats& b);
  static Floats div(const Floats& a, const Floats& b);
  static Floats fma(const Floats& a, const Floats& b, const Floats& addend);
  static Floats accumulate(const Floats& sum, const Floats& a, const Floats& b) { return fma(a, b, sum); }
  static Floats min(const Floats& a, const Floats& b);
  static Floats max(const Floats& a, const Floats& b);
  static Floats abs(const Floats& a);
  static Floats sqrt(const Floats& a);
  static Floats if_less(const Floats& a, const Floats& b, const Floats& yes, const Floats& no);
  static float sum(const Floats& a);
  static float maximum(const Floats& a);

  template <std::size_t Distance>
  static Floats swap_lanes(const Floats& a) {
    return swap(a, Distance);
  }

  static Floats convert(const Ints& a);
  static Ints bits(const Floats& a);
  static Floats from_bits(const Ints& a);

  static Ints set_int(std::int32_t value);
  static Ints load(const std::int32_t* from);
  static Ints load(const std::uint16_t* from);
  static void store(std::int32_t* to, const Ints& value);
  static void store(std::uint16_t* to, const Ints& value);

  static Ints add(const Ints& a, const Ints& b);
  static Ints mul(const Ints& a, const Ints& b);
  static Ints bit_and(const Ints& a, const Ints& b);
  static Ints bit_or(const Ints& a, const Ints& b);
  static Ints bit_xor(const Ints& a, const Ints& b);
  template <int Bits>
  static Ints shift_left(const Ints& a) {
    return shift(a, Bits);
  }
  template <int Bits>
  static Ints shift_right(const Ints& a) {
    return shift(a, -Bits);
  }

  template <class Vector>
  static Vector pinned(const Vector& value) {
    return value;
  }

  static Ints add_byte_quads(const Ints& sum, const Ints& unsigned_bytes, const Ints& signed_bytes);  // vpdpbusd
  static Ints add_signed_quads(const Ints& sum, const Ints& a, const Ints& b);                        // Arm's sdot
  static Floats add_bf16_pairs(const Floats& sum, const Floats& a, const Floats& b);                  // vdpbf16ps
  static Ints multiply_byte_pairs(const Ints& unsigned_bytes, const Ints& signed_bytes);              // vpmaddubsw
  static Ints add_words(const Ints& a, const Ints& b);                                                // vpaddw
  static Ints sum_word_pairs(const Ints& a);                                                          // vpmaddwd by 1
  static Ints look_up_bytes(const Ints& table, const Ints& indices);                                  // vpshufb
  static Ints zip_lower_bytes(const Ints& even, const Ints& odd) { return zip(even, odd, 0); }        // vpunpcklbw
  static Ints zip_upper_bytes(const Ints& even, const Ints& odd) { return zip(even, odd, 8); }        // vpunpckhbw

 private:
  static Ints shift(const Ints& a, int left);
  static Ints zip(const Ints& even, const Ints& odd, std::size_t first);
  static Floats swap(const Floats& a, std::size_t distance);
};

template <tensorshard::detail::ByteProducts Bytes, bool Bf16>
struct PlainSimd {
  struct Vectors : PlainOperations {
    static constexpr auto byte_products = Bytes;
    static constexpr bool bf16_products = Bf16;
    using MatrixUnit = std::conditional_t<Bf16, tensorshard::detail::Amx<PlainAmx>, void>;

    static Ints add_byte_quads(const Ints& sum, const Ints& codes, const Ints& bytes) {
      constexpr bool is_signed = Bytes == tensorshard::detail::ByteProducts::signed_quads;
      return is_signed ? add_signed_quads(sum, codes, bytes) : PlainOperations::add_byte_quads(sum, codes, bytes);
    }
  };
};

}  // namespace kernels_test
