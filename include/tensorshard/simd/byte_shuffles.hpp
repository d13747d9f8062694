// Shuffles of bytes within each 16 of a register, and a table of 16 floats. xsimd 8 lacks them.
#pragma once

#if defined(__SSSE3__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <array>
#include <cstdint>
#include <cstring>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

// Declared everywhere, as in dot_products.hpp.
template <class>
void look_up_bytes() = delete;
template <class>
void zip_lower_bytes() = delete;
template <class>
void zip_upper_bytes() = delete;

/// Only the lowest four bits of an index count.
template <class Floats, class Ints>
void look_up_floats(Floats& out, const std::array<float, 16>& table, const Ints& indices) {
  std::array<std::uint32_t, sizeof(Ints) / 4> lanes;
  std::memcpy(lanes.data(), &indices, sizeof lanes);
  for (std::uint32_t& lane : lanes) std::memcpy(&lane, &table[lane % 16], sizeof lane);
  std::memcpy(&out, lanes.data(), sizeof lanes);
}

#ifdef __SSSE3__
inline __m128i look_up_bytes(__m128i table, __m128i indices) { return _mm_shuffle_epi8(table, indices); }
#endif
#ifdef __aarch64__
inline int32x4_t look_up_bytes(int32x4_t table, int32x4_t indices) {
  return vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(table), vreinterpretq_u8_s32(indices)));
}
#endif
#ifdef __AVX2__
inline void look_up_floats(__m256& out, const std::array<float, 16>& table, const __m256i& indices) {
  out = _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table.data()), indices),
                         _mm256_permutevar8x32_ps(_mm256_loadu_ps(&table[8]), indices),
                         _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
}
inline __m256i look_up_bytes(__m256i table, __m256i indices) { return _mm256_shuffle_epi8(table, indices); }
inline __m256i zip_lower_bytes(__m256i even, __m256i odd) { return _mm256_unpacklo_epi8(even, odd); }
inline __m256i zip_upper_bytes(__m256i even, __m256i odd) { return _mm256_unpackhi_epi8(even, odd); }
#endif
#ifdef __AVX512BW__
inline void look_up_floats(__m512& out, const std::array<float, 16>& table, const __m512i& indices) {
  out = _mm512_maskz_permutexvar_ps(0xFFFF, indices, _mm512_loadu_ps(table.data()));
}
inline __m512i look_up_bytes(__m512i table, __m512i indices) { return _mm512_shuffle_epi8(table, indices); }
inline __m512i zip_lower_bytes(__m512i even, __m512i odd) { return _mm512_unpacklo_epi8(even, odd); }
inline __m512i zip_upper_bytes(__m512i even, __m512i odd) { return _mm512_unpackhi_epi8(even, odd); }
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
