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
// Tiles keep their sums in arrays, which cannot hold SVE's vectors.
#if defined(__ARM_FEATURE_SVE) && !defined(HWY_DISABLED_TARGETS)
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
#endif

// Highway 1.0 marks all its NEON functions as needing the crypto extension, and g++ then cannot inline them.
#include <hwy/base.h>
#pragma push_macro("HWY_PUSH_ATTRIBUTES")
#pragma push_macro("HWY_POP_ATTRIBUTES")
#if defined(__aarch64__) && !defined(__ARM_FEATURE_CRYPTO)
#undef HWY_PUSH_ATTRIBUTES
#undef HWY_POP_ATTRIBUTES
#define HWY_PUSH_ATTRIBUTES(targets)
#define HWY_POP_ATTRIBUTES
#endif
#include <hwy/highway.h>
#pragma pop_macro("HWY_PUSH_ATTRIBUTES")
#pragma pop_macro("HWY_POP_ATTRIBUTES")

#if defined(__ARM_FEATURE_SVE) && (HWY_TARGET & (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128))
#error "tensorshard uses NEON, but Highway is set up for SVE: include tensorshard before Highway"
#endif

#include <cstdint>

#include "tensorshard/simd/native.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

namespace hn = hwy::HWY_NAMESPACE;

struct HighwayLibrary {
  using FloatTag = hn::CappedTag<float, TENSORSHARD_VECTOR_BITS / 32>;
  using IntTag = hn::RebindToSigned<FloatTag>;
  using Floats = hn::Vec<FloatTag>;
  using Ints = hn::Vec<IntTag>;
  static constexpr bool has_registers = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

  template <class Vector>
  static auto& raw(Vector& vector) {
    return vector.raw;
  }
  static Floats fma(Floats a, Floats b, Floats addend) { return hn::MulAdd(a, b, addend); }
};

/// Vectors of float32 and of int32, with as many lanes each. Pointers need no alignment.
struct HighwayVectors : NativeOperations<HighwayLibrary> {
  using FloatTag = HighwayLibrary::FloatTag;
  using IntTag = HighwayLibrary::IntTag;
  using WordTag = hn::RebindToUnsigned<FloatTag>;
  using NativeOperations::load;
  using NativeOperations::store;

  static Floats set(float value) { return hn::Set(FloatTag(), value); }
  static Floats iota() { return hn::Iota(FloatTag(), 0); }
  static Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
  static void store(float* to, Floats value) { hn::StoreU(value, FloatTag(), to); }

  static Floats add(Floats a, Floats b) { return hn::Add(a, b); }
  static Floats sub(Floats a, Floats b) { return hn::Sub(a, b); }
  static Floats div(Floats a, Floats b) { return hn::Div(a, b); }
  /// Never fused with a later addition: only `fma` fuses, so the bits do not depend on inlining.
  static Floats mul(Floats a, Floats b) { return pinned(hn::Mul(a, b)); }
  /// If either is NaN, these give `b`, as x86 does. So a bound passed as `a` lets a NaN through to be reported.
  static Floats min(Floats a, Floats b) { return x86_registers ? hn::Min(a, b) : if_less(a, b, a, b); }
  static Floats max(Floats a, Floats b) { return x86_registers ? hn::Max(a, b) : if_less(b, a, a, b); }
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
  static Ints load(const std::int8_t* from) {
    return hn::PromoteTo(IntTag(), hn::LoadU(hn::Rebind<std::int8_t, FloatTag>(), from));
  }
  /// Each lane must lie in [-128, 127].
  static void store(std::int8_t* to, Ints value) {
    const hn::Rebind<std::int8_t, FloatTag> tag;
    hn::StoreU(hn::DemoteTo(tag, value), tag, to);
  }

  static Ints add(Ints a, Ints b) { return pinned(hn::Add(a, b)); }
  static Ints mul(Ints a, Ints b) { return hn::Mul(a, b); }
  static Ints bit_and(Ints a, Ints b) { return hn::And(a, b); }
  static Ints bit_or(Ints a, Ints b) { return hn::Or(a, b); }
  static Ints bit_xor(Ints a, Ints b) { return hn::Xor(a, b); }
  template <int Bits>
  static Ints shift_left(Ints a) {
    return hn::ShiftLeft<Bits>(a);
  }
  /// Shifts zeros in.
  template <int Bits>
  static Ints shift_right(Ints a) {
    return hn::BitCast(IntTag(), hn::ShiftRight<Bits>(hn::BitCast(WordTag(), a)));
  }

 private:
  static constexpr bool x86_registers = HWY_ARCH_X86 && HighwayLibrary::has_registers;
};

}  // namespace detail

namespace simd {

struct Highway {
  using Vectors = detail::HighwayVectors;
};

}  // namespace simd
}}  // namespace tensorshard::TENSORSHARD_TARGET
