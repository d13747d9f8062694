// The instruction set of this source file, as the name of the library's inline namespace.
// Files built for different vector extensions thus share no inline function, and the linker cannot keep the wrong one.
#pragma once

#ifdef TENSORSHARD_SINGLE_HEADER
#error "tensorshard's single header cannot be mixed with its ordinary headers: use only those in include/"
#endif

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || __FINITE_MATH_ONLY__
#error "tensorshard needs IEEE arithmetic to give the same bits on every rank count: remove -ffast-math and its parts"
#endif

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define TENSORSHARD_VECTOR_BITS 512
#if defined(__AVX512VNNI__) && defined(__AVX512BF16__)
#define TENSORSHARD_ISA avx512_vnni_bf16
#elif defined(__AVX512VNNI__)
#define TENSORSHARD_ISA avx512_vnni
#else
#define TENSORSHARD_ISA avx512
#endif
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI2__)
#define TENSORSHARD_VECTOR_BITS 256
#ifdef __AVXVNNI__
#define TENSORSHARD_ISA avx2_vnni
#else
#define TENSORSHARD_ISA avx2
#endif
#else
#define TENSORSHARD_VECTOR_BITS 128
#if defined(__AVX__)
#define TENSORSHARD_ISA avx
#elif defined(__SSE4_2__)
#define TENSORSHARD_ISA sse4
#elif defined(__SSSE3__)
#define TENSORSHARD_ISA ssse3
#elif defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_SVE)
#define TENSORSHARD_ISA neon_dot_sve
#elif defined(__ARM_FEATURE_DOTPROD)
#define TENSORSHARD_ISA neon_dot
#elif defined(__aarch64__)
#define TENSORSHARD_ISA neon
#else
#define TENSORSHARD_ISA baseline
#endif
#endif

// With `tensorshard::compiled` the kernels are chosen at run time, and all source files share one namespace.
#ifdef TENSORSHARD_COMPILED
#define TENSORSHARD_TARGET dispatched
#else
#define TENSORSHARD_TARGET TENSORSHARD_ISA
#endif

// Marks the definition of a function that `tensorshard::compiled` holds. A public header declares it, and includes the
// definition only for a program that is built without that target.
#ifdef TENSORSHARD_COMPILED_DEFINITIONS
#define TENSORSHARD_ENTRY
#else
#define TENSORSHARD_ENTRY inline
#endif

// What a compiler targets by default is several times slower than what most CPUs offer.
#if defined(TENSORSHARD_COMPILED)
#define TENSORSHARD_SLOW_PATH 0
#define TENSORSHARD_FAST_FLAG ""
#elif defined(__x86_64__)
#define TENSORSHARD_SLOW_PATH (TENSORSHARD_VECTOR_BITS == 128)
#define TENSORSHARD_FAST_FLAG "-march=native"
#elif defined(__aarch64__) && !defined(__ARM_FEATURE_DOTPROD)
#define TENSORSHARD_SLOW_PATH 1
#define TENSORSHARD_FAST_FLAG "-mcpu=native"
#else
#define TENSORSHARD_SLOW_PATH 0
#define TENSORSHARD_FAST_FLAG ""
#endif

#define TENSORSHARD_QUOTE_TOKEN(token) #token
#define TENSORSHARD_QUOTE(macro) TENSORSHARD_QUOTE_TOKEN(macro)

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

// What depends on the instruction set even with `tensorshard::compiled` has the set in its name.
#define TENSORSHARD_PER_ISA [[gnu::abi_tag(TENSORSHARD_QUOTE(TENSORSHARD_ISA))]]

/// The instruction set of this source file. That of an engine is in its `Kernels`.
TENSORSHARD_PER_ISA inline constexpr const char* target_name = TENSORSHARD_QUOTE(TENSORSHARD_ISA);

/// The SIMD policy that stands for the kernels in `tensorshard::compiled`.
struct Dispatched {};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
