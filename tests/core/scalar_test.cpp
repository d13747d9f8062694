#include "tensorshard/core/scalar.hpp"

#include <doctest/doctest.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace {

using tensorshard::BFloat16;
using tensorshard::Float16;

bool same_float(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
}

/// Counts the floats on which two roundings differ. Both formats drop at least 13 bits, and of the lowest 12 only
/// matters whether any is set, so this covers every case: all upper 20 bits, with none, one, or all of the rest.
template <class Ours, class Reference>
int count_misroundings(const Ours& ours, const Reference& reference) {
  int wrong = 0;
  for (std::uint32_t upper = 0; upper < 1U << 20U; ++upper) {
    for (const std::uint32_t lower : {0U, 1U, 0x800U, 0xFFFU}) {
      const auto value = std::bit_cast<float>(upper << 12U | lower);
      wrong += same_float(ours(value), reference(value)) ? 0 : 1;
    }
  }
  return wrong;
}

/// Rounds to `digits` binary digits, with no step finer than 2^`finest`, and overflows at 2^`limit`.
float round_by_definition(float value, int digits, int finest, int limit) {
  if (!std::isfinite(value) || value == 0) return value;
  const int step = std::max(std::ilogb(value) - digits + 1, finest);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(double{value}, -step)), step);
  return std::abs(rounded) >= std::ldexp(1.0, limit) ? std::copysign(INFINITY, value) : static_cast<float>(rounded);
}

float through_float16(float value) { return static_cast<float>(Float16(value)); }
float through_bfloat16(float value) { return static_cast<float>(BFloat16(value)); }

}  // namespace

TEST_CASE("narrowing rounds to nearest, ties to even, and keeps NaN") {
  CHECK(count_misroundings(through_bfloat16, [](float value) { return round_by_definition(value, 8, -133, 128); }) ==
        0);
  CHECK(count_misroundings(through_float16, [](float value) { return round_by_definition(value, 11, -24, 16); }) == 0);
}

#ifdef __F16C__
TEST_CASE("Float16 agrees with the CPU's own conversions") {
  const auto widen = [](std::uint16_t bits) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bits))); };
  const auto through_cpu = [](float value) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtps_ph(_mm_set_ss(value), 0))); };
  CHECK(count_misroundings(through_float16, through_cpu) == 0);

  const unsigned mode = _mm_getcsr();
  for (const unsigned flush_denormals : {0U, 0x8040U}) {
    _mm_setcsr(mode | flush_denormals);
    int wrong = 0;
    for (unsigned pattern = 0; pattern <= 0xFFFF; ++pattern) {
      const auto bits = static_cast<std::uint16_t>(pattern);
      wrong += same_float(static_cast<float>(std::bit_cast<Float16>(bits)), widen(bits)) ? 0 : 1;
    }
    _mm_setcsr(mode);
    CHECK(wrong == 0);
  }
}
#endif
