// How the CPU at hand compares with the one that this source file was compiled for.
#pragma once

#ifdef __aarch64__
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__clang__) && defined(__AVX512FP16__)
#include <cpuid.h>
#endif

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/target.hpp"

// For a function that must run on any CPU. It can call no inline function that lacks this mark.
#if defined(__x86_64__)
#define TENSORSHARD_ANY_CPU [[gnu::target("arch=x86-64")]]
#elif defined(__aarch64__)
#define TENSORSHARD_ANY_CPU [[gnu::target("arch=armv8-a")]]
#else
#define TENSORSHARD_ANY_CPU
#endif

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The oldest extension that the compiler was free to use and this CPU lacks, or null.
TENSORSHARD_PER_ISA TENSORSHARD_ANY_CPU inline const char* missing_instructions() {
// The compiler defines `macro` as 1 where it may use the extension. Elsewhere the name stays as it is.
#define TENSORSHARD_REQUIRE(macro, name, present) \
  if (TENSORSHARD_QUOTE(macro)[0] == '1' && !(present)) return name
#if defined(__x86_64__)
#define TENSORSHARD_REQUIRE_X86(macro, name) TENSORSHARD_REQUIRE(macro, name, __builtin_cpu_supports(name))
  __builtin_cpu_init();
  TENSORSHARD_REQUIRE_X86(__SSE3__, "sse3");
  TENSORSHARD_REQUIRE_X86(__SSSE3__, "ssse3");
  TENSORSHARD_REQUIRE_X86(__SSE4_1__, "sse4.1");
  TENSORSHARD_REQUIRE_X86(__SSE4_2__, "sse4.2");
  TENSORSHARD_REQUIRE_X86(__POPCNT__, "popcnt");
  TENSORSHARD_REQUIRE_X86(__AVX__, "avx");
  TENSORSHARD_REQUIRE_X86(__FMA4__, "fma4");
  TENSORSHARD_REQUIRE_X86(__XOP__, "xop");
  TENSORSHARD_REQUIRE_X86(__FMA__, "fma");
  TENSORSHARD_REQUIRE_X86(__AVX2__, "avx2");
  TENSORSHARD_REQUIRE_X86(__BMI__, "bmi");
  TENSORSHARD_REQUIRE_X86(__BMI2__, "bmi2");
  TENSORSHARD_REQUIRE_X86(__AVX512F__, "avx512f");
  TENSORSHARD_REQUIRE_X86(__AVX512CD__, "avx512cd");
  TENSORSHARD_REQUIRE_X86(__AVX512BW__, "avx512bw");
  TENSORSHARD_REQUIRE_X86(__AVX512DQ__, "avx512dq");
  TENSORSHARD_REQUIRE_X86(__AVX512VL__, "avx512vl");
  TENSORSHARD_REQUIRE_X86(__AVX512VNNI__, "avx512vnni");
  TENSORSHARD_REQUIRE_X86(__AVX512VBMI__, "avx512vbmi");
  TENSORSHARD_REQUIRE_X86(__AVX512VBMI2__, "avx512vbmi2");
  TENSORSHARD_REQUIRE_X86(__AVX512IFMA__, "avx512ifma");
  TENSORSHARD_REQUIRE_X86(__AVX512BITALG__, "avx512bitalg");
  TENSORSHARD_REQUIRE_X86(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
  TENSORSHARD_REQUIRE_X86(__AVX512BF16__, "avx512bf16");
  TENSORSHARD_REQUIRE_X86(__GFNI__, "gfni");
  TENSORSHARD_REQUIRE_X86(__SSE4A__, "sse4a");
#if !defined(__clang__) || __clang_major__ >= 19  // Older ones do not know the names.
  TENSORSHARD_REQUIRE_X86(__F16C__, "f16c");
  TENSORSHARD_REQUIRE_X86(__MOVBE__, "movbe");
  TENSORSHARD_REQUIRE_X86(__LZCNT__, "lzcnt");
  TENSORSHARD_REQUIRE_X86(__TBM__, "tbm");
  TENSORSHARD_REQUIRE_X86(__AVXVNNI__, "avxvnni");
// A compiler knows the name of each of these if it can use the extension.
#ifdef __AVX512FP16__
  TENSORSHARD_REQUIRE_X86(__AVX512FP16__, "avx512fp16");
#endif
#ifdef __AVXIFMA__
  TENSORSHARD_REQUIRE_X86(__AVXIFMA__, "avxifma");
#endif
#ifdef __AVXVNNIINT8__
  TENSORSHARD_REQUIRE_X86(__AVXVNNIINT8__, "avxvnniint8");
#endif
#ifdef __AVXVNNIINT16__
  TENSORSHARD_REQUIRE_X86(__AVXVNNIINT16__, "avxvnniint16");
#endif
#ifdef __AVXNECONVERT__
  TENSORSHARD_REQUIRE_X86(__AVXNECONVERT__, "avxneconvert");
#endif
#ifdef __APX_F__
  TENSORSHARD_REQUIRE_X86(__APX_F__, "apxf");
#endif
#elif defined(__AVX512FP16__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid_count(7, 0, eax, ebx, ecx, edx);
  TENSORSHARD_REQUIRE(__AVX512FP16__, "avx512fp16", edx & bit_AVX512FP16);
#endif
#undef TENSORSHARD_REQUIRE_X86
#elif defined(__aarch64__)
  const unsigned long has = getauxval(AT_HWCAP);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_ATOMICS, "lse", has & HWCAP_ATOMICS);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC, "fp16", has & HWCAP_ASIMDHP);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_DOTPROD, "dotprod", has & HWCAP_ASIMDDP);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_QRDMX, "rdma", has & HWCAP_ASIMDRDM);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_RCPC, "rcpc", has & HWCAP_LRCPC);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_COMPLEX, "fcma", has & HWCAP_FCMA);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_FP16_FML, "fp16fml", has & HWCAP_ASIMDFHM);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_SHA3, "sha3", has & HWCAP_SHA3);  // For its three-way exclusive or.
  TENSORSHARD_REQUIRE(__ARM_FEATURE_SVE, "sve", has & HWCAP_SVE);
  const unsigned long newer = getauxval(AT_HWCAP2);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_SVE2, "sve2", newer & HWCAP2_SVE2);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_FRINT, "frint", newer & HWCAP2_FRINT);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_MATMUL_INT8, "i8mm", newer & HWCAP2_I8MM);
  TENSORSHARD_REQUIRE(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC, "bf16", newer & HWCAP2_BF16);
#endif
#undef TENSORSHARD_REQUIRE
  return nullptr;
}

/// Zen 4 reads one stream from memory up to 1.9 times as fast as four short ones, and Zen 3 reads four a fifth faster
/// than one. Later Zens are taken to be like the fourth, and all other CPUs like the third.
inline bool prefers_one_stream() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

TENSORSHARD_PER_ISA inline void require_instructions() {
  if (const char* missing = missing_instructions()) {
    fail<Unsupported>("this program was built for a CPU with ", missing, ", which this one lacks");
  }
}

/// For ranks that would not compute alike.
inline constexpr const char* same_setup_remedy =
#ifdef TENSORSHARD_COMPILED
    "use one build and the same options on all ranks, and where their CPUs differ, name an instruction set that all "
    "have in TENSORSHARD_INSTRUCTION_SET";
#else
    "use one build and the same options on all ranks";
#endif

inline constexpr const char* slow_path_warning =
    "this program was compiled for an older CPU, and takes the slow path: add " TENSORSHARD_FAST_FLAG;

/// Whether the build took the slow path on a CPU that has the instructions of a fast one.
inline bool slower_than_need_be() {
#if TENSORSHARD_SLOW_PATH && defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
#elif TENSORSHARD_SLOW_PATH
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
