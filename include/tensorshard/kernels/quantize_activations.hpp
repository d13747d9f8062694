// Activations as signed bytes, scaled so that 16-bit sums of their products cannot overflow.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "tensorshard/kernels/quantize_weights.hpp"
#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The 32-bit words in a group of byte codes. Byte b of word w is column w + 16 b, so packing needs no shuffle.
inline constexpr size_t group_words = quantized_group / 4;

/// One group of an operand.
struct ActivationGroup {
  std::array<std::int32_t, group_words> words;
  float scale;
  /// What the weights' offset contributes. Symmetric weights: the int32 -128 * (sum of codes). Others: the bits of
  /// the float scale * (sum of codes).
  std::int32_t correction;
};

/// Without VNNI, bytes 0 and 1 of a word multiply into one 16-bit lane and bytes 2 and 3 into another, and a tile keeps
/// adding to those lanes for a run of `Run` words, 16 / Run apart. Weight codes are unsigned, so a lane stays in range
/// if the positive activations that reach it sum to at most 32767 / (top weight code), and the negative ones too.
/// Returns the largest such sum in the group, or a bound on it.
template <class S, size_t Run>
float largest_lane_sum(const float* group) {
  using Floats = typename S::Floats;
  constexpr size_t spacing = group_words / Run;
  constexpr size_t stride = std::max(spacing, S::lanes);
  const Floats zero = S::set(0.0F);
  Floats largest = zero;
  for (size_t half = 0; half < quantized_group; half += 2 * group_words) {
    for (size_t first = 0; first < stride; first += S::lanes) {
      Floats positive = zero, negative = zero;
#pragma GCC unroll 8
      for (size_t column = first; column < 2 * group_words; column += stride) {
        const Floats x = S::load(group + half + column);
        positive = S::add(positive, S::max(x, zero));
        negative = S::sub(negative, S::min(x, zero));
      }
      const Floats either = S::max(positive, negative);
      largest = S::max(largest, spacing < S::lanes ? S::set(S::sum(either)) : either);
    }
  }
  return S::maximum(largest);
}

/// Fills `out` with the nearest multiples of `scale`. Returns them as floats too, in the order of their columns.
template <class S, unsigned WeightBits>
[[gnu::always_inline]] inline auto round_activations(const float* group, float scale, ActivationGroup& out) {
  using Floats = typename S::Floats;
  const Floats inverse = S::set(scale > 0 ? 1 / scale : 0.0F);
  std::array<Floats, quantized_group / S::lanes> codes;
  Floats total = S::set(0.0F);
  unroll<group_words / S::lanes>([&](auto vector) TENSORSHARD_INLINE {
    auto words = S::set_int(0);
    unroll<4>([&](auto byte) TENSORSHARD_INLINE {
      const size_t column = vector * S::lanes + byte * group_words;
      const Floats shifted = S::fma(S::load(group + column), inverse, S::set(integer_shifter));
      codes[column / S::lanes] = S::sub(shifted, S::set(integer_shifter));
      total = S::add(total, codes[column / S::lanes]);
      words = S::bit_or(words, S::template shift_left<8 * byte>(S::bit_and(S::bits(shifted), S::set_int(0xFF))));
    });
    S::store(&out.words[vector * S::lanes], words);
  });

  const float sum = S::sum(total);
  out.scale = std::isnan(sum) ? sum : scale;
  if constexpr (GroupFit<S, WeightBits>::symmetric) {
    out.correction = std::isnan(sum) ? 0 : -128 * static_cast<std::int32_t>(sum);
  } else {
    out.correction = std::bit_cast<std::int32_t>(scale * sum);
  }
  return codes;
}

/// The finest step for a group. `Run` is 0 where products go straight into 32 bits.
template <class S, unsigned WeightBits, size_t Run>
[[gnu::always_inline]] inline float activation_scale(const float* group) {
  using Floats = typename S::Floats;
  Floats peak = S::set(0.0F);
#pragma GCC unroll 8
  for (size_t column = 0; column < quantized_group; column += S::lanes)
    peak = S::max(peak, S::abs(S::load(group + column)));
  float scale = S::maximum(peak) / 127;
  if constexpr (Run > 0) {
    // Rounding may add half a step to each of the lane's 2 * Run codes.
    constexpr size_t room = 32767 / ((1U << WeightBits) - 1) - Run;
    if constexpr (room < 2 * Run * 127) scale = std::max(scale, largest_lane_sum<S, Run>(group) / room);
  }
  return scale;
}

/// Adds one group's integer `sum` for a vector of rows to their `total`. Every integer tile ends its groups so.
template <class S, bool Symmetric, class Floats = typename S::Floats>
[[gnu::always_inline]] inline void add_group(Floats& total, typename S::Ints sum, Floats scale, Floats offset,
                                             const auto& input) {
  total = S::accumulate(total, S::convert(sum), S::mul(scale, S::set(input.scale)));
  if constexpr (!Symmetric) total = S::accumulate(total, offset, S::from_bits(S::set_int(input.correction)));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
