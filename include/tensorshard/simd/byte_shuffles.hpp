// Shuffles within each 16 bytes of a register, which xsimd 8 lacks. Only AVX2 and AVX-512 have a use for them.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

// Declared everywhere, as in dot_products.hpp.
template <class>
void look_up_bytes() = delete;
template <class>
void zip_lower_bytes() = delete;
template <class>
void zip_upper_bytes() = delete;

#ifdef __AVX2__
inline __m256i look_up_bytes(__m256i table, __m256i indices) { return _mm256_shuffle_epi8(table, indices); }
inline __m256i zip_lower_bytes(__m256i even, __m256i odd) { return _mm256_unpacklo_epi8(even, odd); }
inline __m256i zip_upper_bytes(__m256i even, __m256i odd) { return _mm256_unpackhi_epi8(even, odd); }
#endif
#ifdef __AVX512BW__
inline __m512i look_up_bytes(__m512i table, __m512i indices) { return _mm512_shuffle_epi8(table, indices); }
inline __m512i zip_lower_bytes(__m512i even, __m512i odd) { return _mm512_unpacklo_epi8(even, odd); }
inline __m512i zip_upper_bytes(__m512i even, __m512i odd) { return _mm512_unpackhi_epi8(even, odd); }
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
