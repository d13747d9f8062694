// The SIMD policy on Google Highway, for the instruction set that this file is compiled for.
#pragma once

// Without the first macro Highway 1.0 refuses -march=native on some AVX-512 CPUs, and without the second it falls back
// to SSSE3 under -march=x86-64-v3. A file that has already included Highway keeps its own settings.
#ifndef HWY_TARGET
#ifndef HWY_WANT_AVX3_DL
#define HWY_WANT_AVX3_DL
#endif
#ifndef HWY_DISABLE_PCLMUL_AES
#define HWY_DISABLE_PCLMUL_AES
#endif
#endif
#include <hwy/highway.h>

#include <array>
#include <cstdint>

#include "tensorshard/core/range.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/simd/dot_products.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET {
namespace detail {

namespace hn = hwy::HWY_NAMESPACE;

/// Vectors of float32 and of int32, with as many lanes each. Pointers need no alignment.
struct HighwayVectors {
  using FloatTag = hn::CappedTag<float, 16>;
  using IntTag = hn::RebindToSigned<FloatTag>;
  using WordTag = hn::RebindToUnsigned<FloatTag>;
  using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;
  using Floats = hn::Vec<FloatTag>;
  using Ints = hn::Vec<IntTag>;

  static constexpr size_t lanes = sizeof(Floats) / sizeof(float);
  static constexpr size_t registers = lanes == 16 || HWY_ARCH_ARM_A64 ? 32 : 16;
  static constexpr ByteProducts byte_products = native_byte_products;
  static constexpr bool bf16_products = native_bf16_products;

  static Floats set(float value) { return hn::Set(FloatTag(), value); }
  static Floats iota() { return hn::Iota(FloatTag(), 0); }
  static Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
  static void store(float* to, Floats value) { hn::StoreU(value, FloatTag(), to); }
#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
  static Floats load(const Float16* from) {
    return hn::PromoteTo(FloatTag(), hn::LoadU(HalfTag(), reinterpret_cast<const hwy::float16_t*>(from)));
  }
  static void store(Float16* to, Floats value) {
    hn::StoreU(hn::DemoteTo(HalfTag(), value), HalfTag(), reinterpret_cast<hwy::float16_t*>(to));
  }
#else
  // Highway's emulation of float16 truncates, and turns infinities and NaN into numbers.
  static Floats load(const Float16* from) {
    std::array<float, lanes> wide;
    for (size_t lane = 0; lane < lanes; ++lane) wide[lane] = static_cast<float>(from[lane]);
    return load(wide.data());
  }
  static void store(Float16* to, Floats value) {
    std::array<float, lanes> wide;
    store(wide.data(), value);
    for (size_t lane = 0; lane < lanes; ++lane) to[lane] = Float16(wide[lane]);
  }
#endif

  static Floats add(Floats a, Floats b) { return hn::Add(a, b); }
  static Floats sub(Floats a, Floats b) { return hn::Sub(a, b); }
  static Floats div(Floats a, Floats b) { return hn::Div(a, b); }
  /// Never fused with a later addition: only `fma` fuses, so the bits do not depend on inlining.
  static Floats mul(Floats a, Floats b) { return pinned(hn::Mul(a, b)); }
  static Floats fma(Floats a, Floats b, Floats addend) { return hn::MulAdd(a, b, addend); }
  /// `fma`, with the result in the addend's register. Left to itself, g++ adds a register copy to every third
  /// product of a tile.
  static Floats accumulate(Floats sum, Floats a, Floats b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    return fma(a, b, sum);
#endif
  }
  static Floats min(Floats a, Floats b) { return hn::Min(a, b); }
  static Floats max(Floats a, Floats b) { return hn::Max(a, b); }
  static Floats abs(Floats a) { return hn::Abs(a); }
  static Floats sqrt(Floats a) { return hn::Sqrt(a); }
  static Floats if_less(Floats a, Floats b, Floats yes, Floats no) { return hn::IfThenElse(hn::Lt(a, b), yes, no); }
  static float sum(Floats a) { return hn::GetLane(hn::SumOfLanes(FloatTag(), a)); }
  static float maximum(Floats a) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), a)); }

  /// Lane i takes the value of lane i ^ Distance.
  template <size_t Distance>
  static Floats swap_lanes(Floats a) {
    if constexpr (Distance == 1) return hn::Reverse2(FloatTag(), a);
    const Ints partners = hn::Xor(hn::Iota(IntTag(), 0), set_int(Distance));
    return hn::TableLookupLanes(a, hn::IndicesFromVec(FloatTag(), partners));
  }

  static Floats convert(Ints a) { return hn::ConvertTo(FloatTag(), a); }
  static Ints bits(Floats a) { return hn::BitCast(IntTag(), a); }
  static Floats from_bits(Ints a) { return hn::BitCast(FloatTag(), a); }

  static Ints set_int(std::int32_t value) { return hn::Set(IntTag(), value); }
  static Ints load(const std::int32_t* from) { return hn::LoadU(IntTag(), from); }
  static void store(std::int32_t* to, Ints value) { hn::StoreU(value, IntTag(), to); }
  static Ints load(const std::uint16_t* from) {
    return hn::PromoteTo(IntTag(), hn::LoadU(hn::Rebind<std::uint16_t, FloatTag>(), from));
  }
  /// Each lane must lie in [0, 65535].
  static void store(std::uint16_t* to, Ints value) {
    const hn::Rebind<std::uint16_t, FloatTag> tag;
    hn::StoreU(hn::DemoteTo(tag, value), tag, to);
  }

  static Ints add(Ints a, Ints b) { return pinned(hn::Add(a, b)); }
  static Ints mul(Ints a, Ints b) { return hn::Mul(a, b); }
  static Ints bit_and(Ints a, Ints b) { return hn::And(a, b); }
  static Ints bit_or(Ints a, Ints b) { return hn::Or(a, b); }
  template <int Bits>
  static Ints shift_left(Ints a) {
    return hn::ShiftLeft<Bits>(a);
  }
  /// Shifts zeros in.
  template <int Bits>
  static Ints shift_right(Ints a) {
    return hn::BitCast(IntTag(), hn::ShiftRight<Bits>(hn::BitCast(WordTag(), a)));
  }

  // The dot products. They are templates so that only those that the instruction set has are compiled.
  template <class V>
  static V add_byte_quads(V sum, V unsigned_bytes, V signed_bytes) {
    return V{detail::add_byte_quads(sum.raw, unsigned_bytes.raw, signed_bytes.raw)};
  }
  template <class V>
  static V add_bf16_pairs(V sum, V a, V b) {
    return V{detail::add_bf16_pairs(sum.raw, a.raw, b.raw)};
  }
  template <class V>
  static V multiply_byte_pairs(V unsigned_bytes, V signed_bytes) {
    return pinned(V{detail::multiply_byte_pairs(unsigned_bytes.raw, signed_bytes.raw)});
  }
  template <class V>
  static V add_words(V a, V b) {
    return pinned(V{detail::add_words(a.raw, b.raw)});
  }
  template <class V>
  static V sum_word_pairs(V a) {
    return V{detail::sum_word_pairs(a.raw)};
  }

  /// Keeps a value in its register, where the compiler might otherwise reorder it or load it again for each use.
  template <class V>
  static V pinned(V value) {
    pin(value.raw);
    return value;
  }
};

}  // namespace detail

namespace simd {

struct Highway {
  using Vectors = detail::HighwayVectors;
};

}  // namespace simd
}  // namespace tensorshard::inline TENSORSHARD_TARGET
