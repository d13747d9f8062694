// The rotation that comes before quantisation.
//
// Rotating a group of weights and its group of activations alike leaves their dot product as it is, but spreads an
// outlier over the whole group, where it no longer dictates the scale. That halves the error of int8.
#pragma once

#include <array>
#include <bit>

#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Weights and activations are rotated and quantised in groups of this many columns, fixed by absolute column.
inline constexpr size_t quantized_group = 64;

/// Column c is negated where this has bit c set. Without that, a group's mean would itself become an outlier.
inline constexpr std::uint64_t negated_columns = 0x9E37'79B9'7F4A'7C15U;

/// An orthogonal map: those signs, then the Walsh-Hadamard transform in natural order, divided by 8.
template <class S>
class GroupRotation {
 public:
  static void apply(const float* group, float* out) {
    Group x;
    unroll<vectors>([&](auto i) TENSORSHARD_INLINE { x[i] = S::mul(S::load(group + i * S::lanes), factors(i)); });
    transform(x);
    unroll<vectors>([&](auto i) TENSORSHARD_INLINE { S::store(out + i * S::lanes, x[i]); });
  }

  static void undo(const float* group, float* out) {
    Group x;
    unroll<vectors>([&](auto i) TENSORSHARD_INLINE { x[i] = S::load(group + i * S::lanes); });
    transform(x);
    unroll<vectors>([&](auto i) TENSORSHARD_INLINE { S::store(out + i * S::lanes, S::mul(x[i], factors(i))); });
  }

 private:
  using Floats = typename S::Floats;
  static constexpr size_t vectors = quantized_group / S::lanes;
  using Group = std::array<Floats, vectors>;

  static constexpr std::array<float, quantized_group> signs(std::uint64_t negated, float magnitude) {
    std::array<float, quantized_group> values{};
    for (size_t i = 0; i < values.size(); ++i) values[i] = (negated >> i & 1U) != 0 ? -magnitude : magnitude;
    return values;
  }

  static Floats factors(size_t vector) {
    static constexpr auto table = signs(negated_columns, 0.125F);
    return S::load(&table[vector * S::lanes]);
  }

  /// Each stage turns every pair (a, b) that lies `distance` apart into (a + b, a - b).
  [[gnu::always_inline]] static void transform(Group& x) {
    unroll<std::countr_zero(quantized_group)>([&](auto stage) TENSORSHARD_INLINE {
      constexpr size_t distance = size_t{1} << stage;
      unroll<vectors>([&](auto i) TENSORSHARD_INLINE {
        if constexpr (distance < S::lanes) {
          static constexpr auto upper = signs(~std::uint64_t{0} / ((std::uint64_t{1} << distance) + 1) << distance, 1);
          x[i] = S::fma(x[i], S::load(upper.data()), S::template swap_lanes<distance>(x[i]));
        } else if constexpr ((i * S::lanes & distance) == 0) {
          const Floats a = x[i], b = x[i + distance / S::lanes];
          x[i] = S::add(a, b);
          x[i + distance / S::lanes] = S::sub(a, b);
        }
      });
    });
  }
};

/// `GroupRotation::undo` in place, with the same bits, for a reader that has no SIMD policy.
[[gnu::noinline]] inline void undo_rotation(float* group) {
  const auto stage = [group](size_t distance) TENSORSHARD_INLINE {
    for (float* lower = group; lower < group + quantized_group; lower += 2 * distance) {
      for (size_t i = 0; i < distance; ++i) {
        const float a = lower[i], b = lower[i + distance];
        lower[i] = a + b;
        lower[i + distance] = a - b;
      }
    }
  };
  unroll<std::countr_zero(quantized_group)>([&](auto power) TENSORSHARD_INLINE { stage(size_t{1} << power); });
  for (size_t i = 0; i < quantized_group; ++i) group[i] *= (negated_columns >> i & 1U) != 0 ? -0.125F : 0.125F;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
