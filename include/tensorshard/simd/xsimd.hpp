// The SIMD policy on xsimd, for the instruction set that this file is compiled for. simd/highway.hpp says what the
// operations mean.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "tensorshard/simd/native.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

// g++ 12 warns falsely about its own AVX-512 intrinsics, wherever they are inlined.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

struct XsimdLibrary {
  // Not xsimd's default, which has wide vectors even where the CPU has no integer operations on them.
#if TENSORSHARD_VECTOR_BITS == 512
  using Architecture = xsimd::avx512bw;
#elif TENSORSHARD_VECTOR_BITS == 256
  using Architecture = xsimd::fma3<xsimd::avx2>;
#elif defined(__SSE4_2__)
  using Architecture = xsimd::sse4_2;
#elif defined(__x86_64__)
  using Architecture = xsimd::sse2;
#else
  using Architecture = xsimd::neon64;
#endif
  using Floats = xsimd::batch<float, Architecture>;
  using Ints = xsimd::batch<std::int32_t, Architecture>;
  using Words = xsimd::batch<std::uint32_t, Architecture>;
  static constexpr bool has_registers = true;

  template <class Vector>
  static auto& raw(Vector& vector) {
    return vector.data;
  }
  static Floats fma(Floats a, Floats b, Floats addend) {
#if TENSORSHARD_VECTOR_BITS == 512
    return _mm512_fmadd_ps(a, b, addend);  // xsimd 8 multiplies and then adds.
#else
    return xsimd::fma(a, b, addend);
#endif
  }
};

/// Casts, shuffles and reductions are written here, because xsimd's change their names between releases.
struct XsimdVectors : NativeOperations<XsimdLibrary> {
  using NativeOperations::load;
  using NativeOperations::store;

  static Floats set(float value) { return Floats::broadcast(value); }
  static Floats iota() {
    static constexpr std::array<float, 16> counts{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(counts.data());
  }
  static Floats load(const float* from) { return Floats::load_unaligned(from); }
  static void store(float* to, Floats value) { value.store_unaligned(to); }

  static Floats add(Floats a, Floats b) { return a + b; }
  static Floats sub(Floats a, Floats b) { return a - b; }
  static Floats mul(Floats a, Floats b) { return pinned(a * b); }
  // Which argument xsimd's own min and max return for a NaN depends on the release.
  static Floats min(Floats a, Floats b) { return if_less(a, b, a, b); }
  static Floats max(Floats a, Floats b) { return if_less(b, a, a, b); }
  static Floats abs(Floats a) { return xsimd::abs(a); }
#ifdef __aarch64__  // There xsimd's own are estimates.
  static Floats div(Floats a, Floats b) { return vdivq_f32(a, b); }
  static Floats sqrt(Floats a) { return vsqrtq_f32(a); }
#else
  static Floats div(Floats a, Floats b) { return a / b; }
  static Floats sqrt(Floats a) { return xsimd::sqrt(a); }
#endif
  static Floats if_less(Floats a, Floats b, Floats yes, Floats no) { return xsimd::select(a < b, yes, no); }
  static float sum(Floats a) {
    return reduce(a, [](Floats x, Floats y) { return add(x, y); });
  }
  static float maximum(Floats a) { return reduce(a, max); }

  template <size_t Distance>
  static Floats swap_lanes(Floats a) {
    return [&]<size_t... Lane>(std::index_sequence<Lane...>) -> Floats {
      return __builtin_shufflevector(a.data, a.data, (Lane ^ Distance)...);
    }(std::make_index_sequence<lanes>{});
  }

  static Floats convert(Ints a) { return xsimd::batch_cast<float>(a); }
  static Ints bits(Floats a) { return cast<Ints>(a); }
  static Floats from_bits(Ints a) { return cast<Floats>(a); }

  static Ints set_int(std::int32_t value) { return Ints::broadcast(value); }
  static Ints load(const std::int32_t* from) { return Ints::load_unaligned(from); }
  static void store(std::int32_t* to, Ints value) { value.store_unaligned(to); }
  static Ints load(const std::uint16_t* from) { return Ints::load_unaligned(from); }
  static void store(std::uint16_t* to, Ints value) { value.store_unaligned(to); }
  static Ints load(const std::int8_t* from) { return Ints::load_unaligned(from); }
  static void store(std::int8_t* to, Ints value) { value.store_unaligned(to); }

  static Ints add(Ints a, Ints b) { return pinned(a + b); }
  static Ints mul(Ints a, Ints b) { return a * b; }
  static Ints bit_and(Ints a, Ints b) { return a & b; }
  static Ints bit_or(Ints a, Ints b) { return a | b; }
  static Ints bit_xor(Ints a, Ints b) { return a ^ b; }
  template <int Bits>
  static Ints shift_left(Ints a) {
    return a << Bits;
  }
  template <int Bits>
  static Ints shift_right(Ints a) {
    if constexpr (Bits == 0) return a;
    return cast<Ints>(cast<XsimdLibrary::Words>(a) >> Bits);
  }

 private:
  template <class To, class From>
  static To cast(From from) {
    return reinterpret_cast<decltype(To::data)>(from.data);
  }

  template <size_t Distance = lanes / 2, class Combine>
  static float reduce(Floats a, const Combine& combine) {
    if constexpr (Distance == 0) {
      return a.data[0];
    } else {
      return reduce<Distance / 2>(combine(a, swap_lanes<Distance>(a)), combine);
    }
  }
};

#pragma GCC diagnostic pop

}  // namespace detail

namespace simd {

struct Xsimd {
  using Vectors = detail::XsimdVectors;
};

}  // namespace simd
}}  // namespace tensorshard::TENSORSHARD_TARGET
