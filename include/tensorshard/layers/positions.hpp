// Rotary angles, ALiBi slopes and the buckets of relative positions.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <span>

#include "tensorshard/layers/dimensions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Writes a position's cosines, then its sines. They are made for each pass, so no table grows with the context.
inline void write_angles(const Rope& rope, size_t position, bool long_rope, float* out) {
  const std::vector<float>& frequencies = long_rope ? rope.long_frequencies : rope.frequencies;
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float angle = frequencies[pair] * static_cast<float>(position);  // In float32, as the models were trained.
    out[pair] = std::cos(angle) * rope.amplitude;
    out[frequencies.size() + pair] = std::sin(angle) * rope.amplitude;
  }
}

/// Moves the pairs (2i, 2i + 1) to (i, i + pairs). Done to both queries and keys, it leaves their products as they are.
inline void separate_pairs(float* head, size_t pairs, float* scratch) {
  for (size_t pair = 0; pair < pairs; ++pair) {
    scratch[pair] = head[2 * pair + 1];
    head[pair] = head[2 * pair];
  }
  std::copy_n(scratch, pairs, head + pairs);
}

/// `head` counts over all ranks. Heads past a power of two take every other slope of the next power.
inline float alibi_slope(size_t head, size_t heads, float maximum) {
  const size_t power = std::bit_floor(heads);
  const double step = head < power ? static_cast<double>(head + 1) : static_cast<double>(head - power) + 0.5;
  return static_cast<float>(std::exp2(-maximum * step / static_cast<double>(power)));
}

/// `distance` is key minus query. Near distances have a bucket each, and far ones share logarithmically.
inline size_t position_bucket(std::ptrdiff_t distance, const Scores& scores, bool both_ways) {
  const size_t buckets = both_ways ? scores.buckets / 2 : scores.buckets;
  const size_t side = both_ways && distance > 0 ? buckets : 0;
  const auto gap = static_cast<size_t>(both_ways ? std::abs(distance) : std::max<std::ptrdiff_t>(-distance, 0));
  const size_t near = buckets / 2;
  if (gap < near) return side + gap;
  // The roundings are the reference's, for they decide the distances that lie on a border.
  const auto span =
      static_cast<float>(std::log(static_cast<double>(scores.bucket_distance) / static_cast<double>(near)));
  const float far =
      std::log(static_cast<float>(gap) / static_cast<float>(near)) / span * static_cast<float>(buckets - near);
  return side + std::min(near + static_cast<size_t>(far), buckets - 1);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
