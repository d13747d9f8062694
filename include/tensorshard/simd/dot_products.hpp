// The dot-product instructions, which neither Highway 1.0 nor xsimd emits, on the compiler's own vector types.
#pragma once

#if defined(__SSSE3__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstdint>
#include <cstring>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// How an instruction set multiplies unsigned codes by signed bytes.
enum class ByteProducts : std::uint8_t {
  emulated,      ///< With 32-bit multiplications.
  pairs,         ///< Two products summed into 16 bits, with saturation (pmaddubsw).
  quads,         ///< Four products added to 32 bits (VNNI).
  signed_quads,  ///< The same, but both bytes are signed (Arm's sdot).
};

constexpr bool adds_quads(ByteProducts kind) {
  return kind == ByteProducts::quads || kind == ByteProducts::signed_quads;
}

// Declared everywhere, so that an adapter can name them in templates that it never instantiates. Were they not
// templates themselves, clang would resolve those names at once.
template <class>
void add_byte_quads() = delete;
template <class>
void add_bf16_pairs() = delete;
template <class>
void store_bf16() = delete;
template <class>
void multiply_byte_pairs() = delete;
template <class>
void add_bytes() = delete;
template <class>
void add_words() = delete;
template <class>
void sum_word_pairs() = delete;

// The accumulating instructions are inline assembly because g++ 12 wraps their intrinsics in register copies.
#if TENSORSHARD_VECTOR_BITS == 512 && defined(__AVX512VNNI__)
inline constexpr ByteProducts native_byte_products = ByteProducts::quads;
inline __m512i add_byte_quads(__m512i sum, __m512i unsigned_bytes, __m512i signed_bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sum;
}
#elif TENSORSHARD_VECTOR_BITS == 256 && defined(__AVXVNNI__)
inline constexpr ByteProducts native_byte_products = ByteProducts::quads;
inline __m256i add_byte_quads(__m256i sum, __m256i unsigned_bytes, __m256i signed_bytes) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
  return sum;
}
#elif defined(__SSSE3__)
inline constexpr ByteProducts native_byte_products = ByteProducts::pairs;
inline __m128i multiply_byte_pairs(__m128i a, __m128i b) { return _mm_maddubs_epi16(a, b); }
inline __m128i add_words(__m128i a, __m128i b) { return _mm_add_epi16(a, b); }
inline __m128i sum_word_pairs(__m128i a) { return _mm_madd_epi16(a, _mm_set1_epi16(1)); }
#ifdef __AVX2__
inline __m256i multiply_byte_pairs(__m256i a, __m256i b) { return _mm256_maddubs_epi16(a, b); }
inline __m256i add_bytes(__m256i a, __m256i b) { return _mm256_add_epi8(a, b); }
inline __m256i add_words(__m256i a, __m256i b) { return _mm256_add_epi16(a, b); }
inline __m256i sum_word_pairs(__m256i a) {
  // From memory, since a tile has no register to spare.
  static constexpr __v16hi ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  asm("vpmaddwd %1, %0, %0" : "+x"(a) : "m"(ones));
  return a;
}
#endif
#ifdef __AVX512BW__
inline __m512i multiply_byte_pairs(__m512i a, __m512i b) { return _mm512_maddubs_epi16(a, b); }
inline __m512i add_words(__m512i a, __m512i b) { return _mm512_add_epi16(a, b); }
inline __m512i sum_word_pairs(__m512i a) { return _mm512_madd_epi16(a, _mm512_set1_epi16(1)); }
#endif
#elif defined(__ARM_FEATURE_DOTPROD)
inline constexpr ByteProducts native_byte_products = ByteProducts::signed_quads;
inline int32x4_t add_byte_quads(int32x4_t sum, int32x4_t a, int32x4_t b) {
  return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
}
#else
inline constexpr ByteProducts native_byte_products = ByteProducts::emulated;
#endif

#if defined(__AVX512BF16__) && defined(__AVX512VNNI__)
inline constexpr bool native_bf16_products = true;
inline __m512 add_bf16_pairs(__m512 sum, __m512 a, __m512 b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
/// Rounds to nearest even. Denormals become zero, as they would in the product.
inline void store_bf16(void* to, __m512 values) {
  const __m256bh narrow = _mm512_cvtneps_pbh(values);
  std::memcpy(to, &narrow, sizeof(narrow));
}
#else
inline constexpr bool native_bf16_products = false;
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
