// The instruction set of this source file, as the name of the library's inline namespace.
// Files built with different -march flags thus share no inline function, and the linker cannot keep the wrong one.
#pragma once

#ifdef __FAST_MATH__
#error "tensorshard needs IEEE arithmetic to give the same bits on every rank count: remove -ffast-math"
#endif

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#if defined(__AVX512VNNI__) && defined(__AVX512BF16__)
#define TENSORSHARD_TARGET avx512_vnni_bf16
#elif defined(__AVX512VNNI__)
#define TENSORSHARD_TARGET avx512_vnni
#else
#define TENSORSHARD_TARGET avx512
#endif
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI2__)
#ifdef __AVXVNNI__
#define TENSORSHARD_TARGET avx2_vnni
#else
#define TENSORSHARD_TARGET avx2
#endif
#elif defined(__SSE4_2__)
#define TENSORSHARD_TARGET sse4
#elif defined(__aarch64__)
#define TENSORSHARD_TARGET neon
#else
#define TENSORSHARD_TARGET baseline
#endif

#define TENSORSHARD_QUOTE_TOKEN(token) #token
#define TENSORSHARD_QUOTE(macro) TENSORSHARD_QUOTE_TOKEN(macro)

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

inline constexpr const char* target_name = TENSORSHARD_QUOTE(TENSORSHARD_TARGET);

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
