// The part of a SIMD adapter that neither library offers in the form needed, written once for both.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "tensorshard/core/range.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/simd/amx.hpp"
#include "tensorshard/simd/byte_shuffles.hpp"
#include "tensorshard/simd/dot_products.hpp"
#include "tensorshard/simd/i8mm.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Hides a value from the optimiser, which then neither fuses nor reorders the arithmetic around it.
template <class Register>
[[gnu::always_inline]] inline void pin(Register& value) {
  if constexpr (std::is_array_v<Register>) {  // Highway's emulated vectors.
    asm("" : "+m"(value));
  } else {
#if defined(__x86_64__)
    asm("" : "+v"(value));
#elif defined(__aarch64__)
    asm("" : "+w"(value));
#else
    asm("" : "+m"(value));
#endif
  }
}

// Float16 lane by lane, unless the CPU converts it. xsimd has no such type, and Highway's emulation of it truncates.
template <class Register>
void load_halves(Register& to, const Float16* from) {
  std::array<float, sizeof(Register) / sizeof(float)> wide;
  for (float& lane : wide) lane = static_cast<float>(*from++);
  std::memcpy(&to, wide.data(), sizeof(to));
}
template <class Register>
void store_halves(Float16* to, const Register& from) {
  std::array<float, sizeof(Register) / sizeof(float)> wide;
  std::memcpy(wide.data(), &from, sizeof(from));
  for (const float lane : wide) *to++ = Float16(lane);
}

#ifdef __F16C__
inline void load_halves(__m256& to, const Float16* from) {
  to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
inline void store_halves(Float16* to, __m256 from) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(from, _MM_FROUND_TO_NEAREST_INT));
}
#endif
#ifdef __AVX512F__
// With a full mask, because g++ 12 warns falsely about the plain forms.
inline void load_halves(__m512& to, const Float16* from) {
  to = _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}
inline void store_halves(Float16* to, __m512 from) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(0xFFFF, from, _MM_FROUND_TO_NEAREST_INT));
}
#endif
#ifdef __aarch64__
inline void load_halves(float32x4_t& to, const Float16* from) {
  to = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
}
inline void store_halves(Float16* to, float32x4_t from) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(from)));
}
#endif

/// `Library` has the vector types `Floats` and `Ints`, their `fma`, and `raw(vector)`, the register within one.
template <class Library>
struct NativeOperations {
  using Floats = typename Library::Floats;
  using Ints = typename Library::Ints;

  static constexpr size_t lanes = sizeof(Floats) / sizeof(float);
#ifdef __aarch64__
  static constexpr size_t registers = 32;
  static constexpr bool fuses = Library::has_registers;
#else
  static constexpr size_t registers = lanes == 16 ? 32 : 16;
  static constexpr bool fuses = lanes >= 8;
#endif
  // The library may have settled for plain C++, or for narrower registers than these instructions take.
  static constexpr bool full_width = lanes * 32 == TENSORSHARD_VECTOR_BITS;
  static constexpr ByteProducts byte_products =
      Library::has_registers && (full_width || native_byte_products == ByteProducts::pairs) ? native_byte_products
                                                                                            : ByteProducts::emulated;
  static constexpr bool bf16_products = lanes == 16 && native_bf16_products;
  /// The one that a CPU with this instruction set may have too.
#if TENSORSHARD_VECTOR_BITS == 512 && defined(__AVX512VNNI__)
  using MatrixUnit = std::conditional_t<adds_quads(byte_products), Amx<AmxInstructions>, void>;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  using MatrixUnit = std::conditional_t<adds_quads(byte_products), I8mm, void>;
#else
  using MatrixUnit = void;
#endif

  static Floats load(const Float16* from) {
    Floats value;
    load_halves(Library::raw(value), from);
    return value;
  }
  static void store(Float16* to, Floats value) { store_halves(to, Library::raw(value)); }

  /// Keeps a value in its register, where the compiler might otherwise reorder it or load it again for each use.
  template <class Vector>
  static Vector pinned(Vector value) {
    pin(Library::raw(value));
    return value;
  }

  /// Rounds once or twice, by instruction set, but the same wherever it is inlined.
  static Floats fma(Floats a, Floats b, Floats addend) {
    return fuses ? Library::fma(a, b, addend) : pinned(a * b) + addend;
  }

  /// `fma`, with the result in the addend's register. Left to itself, g++ adds a register copy to every third
  /// product of a tile.
  static Floats accumulate(Floats sum, Floats a, Floats b) {
#ifdef __x86_64__
    if constexpr (fuses) {
      asm("vfmadd231ps %2, %1, %0" : "+v"(Library::raw(sum)) : "v"(Library::raw(a)), "v"(Library::raw(b)));
      return sum;
    }
#endif
    return fma(a, b, sum);
  }

  // Only the products that the instruction set has are ever instantiated.
  static Ints add_byte_quads(Ints sum, Ints codes, Ints signed_bytes) {
    return Ints{detail::add_byte_quads(Library::raw(sum), Library::raw(codes), Library::raw(signed_bytes))};
  }
  static Floats add_bf16_pairs(Floats sum, Floats a, Floats b) {
    return Floats{detail::add_bf16_pairs(Library::raw(sum), Library::raw(a), Library::raw(b))};
  }
  static void store(BFloat16* to, Floats value) { detail::store_bf16(to, Library::raw(value)); }
  static Ints multiply_byte_pairs(Ints unsigned_bytes, Ints signed_bytes) {
    return pinned(Ints{detail::multiply_byte_pairs(Library::raw(unsigned_bytes), Library::raw(signed_bytes))});
  }
  static Ints add_bytes(Ints a, Ints b) { return Ints{detail::add_bytes(Library::raw(a), Library::raw(b))}; }
  static Ints add_words(Ints a, Ints b) { return pinned(Ints{detail::add_words(Library::raw(a), Library::raw(b))}); }
  static Ints sum_word_pairs(Ints a) { return Ints{detail::sum_word_pairs(Library::raw(a))}; }

  static Ints look_up_bytes(Ints table, Ints indices) {
    return Ints{detail::look_up_bytes(Library::raw(table), Library::raw(indices))};
  }
  static Floats look_up_floats(const std::array<float, 16>& table, Ints indices) {
    Floats values;
    detail::look_up_floats(Library::raw(values), table, Library::raw(indices));
    return values;
  }
  static Ints zip_lower_bytes(Ints even, Ints odd) {
    return Ints{detail::zip_lower_bytes(Library::raw(even), Library::raw(odd))};
  }
  static Ints zip_upper_bytes(Ints even, Ints odd) {
    return Ints{detail::zip_upper_bytes(Library::raw(even), Library::raw(odd))};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
