// Ends the program with a message, before any other code of it runs, on a CPU that lacks instructions it was built for.
#ifdef __x86_64__

#include <cstdio>
#include <cstdlib>

#include "tensorshard/core/target.hpp"

// The compiler defines `macro` as 1 where it may use the feature. Elsewhere the name stays as it is.
#define TENSORSHARD_REQUIRE(macro, feature) \
  if (TENSORSHARD_QUOTE(macro)[0] == '1' && !__builtin_cpu_supports(feature)) missing = feature

namespace {

[[gnu::constructor(101), gnu::target("arch=x86-64")]] void check_cpu() {
  __builtin_cpu_init();
  const char* missing = nullptr;  // The oldest comes last, and is the one named.
  TENSORSHARD_REQUIRE(__AVXVNNI__, "avxvnni");
  TENSORSHARD_REQUIRE(__GFNI__, "gfni");
  TENSORSHARD_REQUIRE(__AVX512BF16__, "avx512bf16");
  TENSORSHARD_REQUIRE(__AVX512VBMI2__, "avx512vbmi2");
  TENSORSHARD_REQUIRE(__AVX512VBMI__, "avx512vbmi");
  TENSORSHARD_REQUIRE(__AVX512VNNI__, "avx512vnni");
  TENSORSHARD_REQUIRE(__AVX512VL__, "avx512vl");
  TENSORSHARD_REQUIRE(__AVX512DQ__, "avx512dq");
  TENSORSHARD_REQUIRE(__AVX512BW__, "avx512bw");
  TENSORSHARD_REQUIRE(__AVX512F__, "avx512f");
  TENSORSHARD_REQUIRE(__BMI2__, "bmi2");
  TENSORSHARD_REQUIRE(__AVX2__, "avx2");
  TENSORSHARD_REQUIRE(__FMA__, "fma");
  TENSORSHARD_REQUIRE(__FMA4__, "fma4");
  TENSORSHARD_REQUIRE(__AVX__, "avx");
  TENSORSHARD_REQUIRE(__SSE4_2__, "sse4.2");
  if (missing == nullptr) return;
  // Not fprintf, whose fortified form is inline and cannot be called across instruction sets.
  std::fputs("error: this program was built for a CPU with ", stderr);
  std::fputs(missing, stderr);
  std::fputs(", which this one lacks: build it here, or with -DTENSORSHARD_ARCH set to the oldest CPU in use\n",
             stderr);
  std::_Exit(1);
}

}  // namespace

#endif
