// Rotary angles, ALiBi slopes and the buckets of relative positions, for inference and training alike.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <span>
#include <vector>

#include "tensorshard/graph/parameters.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Rotary frequencies with their scaling applied. `read_rope` makes them.
struct Rope {
  std::vector<float> frequencies{};  ///< One for each rotated pair.
  float amplitude = 1;               ///< Multiplies the sines and cosines.
  size_t base_length = 0;  ///< If not 0, a longer sequence uses `long_frequencies`, or without them is refused.
  std::vector<float> long_frequencies{};

  friend bool operator==(const Rope&, const Rope&) = default;
};

namespace detail {

inline constexpr size_t max_head_size = 1024;

/// Writes a position's cosines, then its sines. They are made for each pass, so no table grows with the context.
inline void write_angles(const Rope& rope, size_t position, bool long_rope, float* out) {
  const auto& frequencies = long_rope && !rope.long_frequencies.empty() ? rope.long_frequencies : rope.frequencies;
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float angle = frequencies[pair] * static_cast<float>(position);  // In float32, as the models were trained.
    out[pair] = std::cos(angle) * rope.amplitude;
    out[frequencies.size() + pair] = std::sin(angle) * rope.amplitude;
  }
}

/// Moves the pairs (2i, 2i + 1) to (i, i + pairs). Done to both queries and keys, it leaves their products as they are.
inline void separate_pairs(float* head, size_t pairs) {
  std::array<float, max_head_size / 2> seconds;
  for (size_t pair = 0; pair < pairs; ++pair) {
    seconds[pair] = head[2 * pair + 1];
    head[pair] = head[2 * pair];
  }
  std::copy_n(seconds.begin(), pairs, head + pairs);
}

/// Undoes `separate_pairs`.
inline void interleave_pairs(float* head, size_t pairs) {
  std::array<float, max_head_size / 2> firsts;
  std::copy_n(head, pairs, firsts.begin());
  for (size_t pair = 0; pair < pairs; ++pair) {
    head[2 * pair + 1] = head[pairs + pair];
    head[2 * pair] = firsts[pair];
  }
}

/// `head` counts over all ranks. Heads past a power of two take every other slope of the next power.
inline float alibi_slope(size_t head, size_t heads, float maximum) {
  const size_t power = std::bit_floor(heads);
  const double step = head < power ? static_cast<double>(head + 1) : static_cast<double>(head - power) + 0.5;
  return static_cast<float>(std::exp2(-maximum * step / static_cast<double>(power)));
}

/// T5's buckets of distances.
struct Buckets {
  size_t count = 0;
  size_t distance = 0;  ///< From here on, the last bucket.
  bool bidirectional = false;

  friend bool operator==(const Buckets&, const Buckets&) = default;
};

/// `distance` is key minus query. Near distances have a bucket each, and far ones share logarithmically.
inline size_t position_bucket(std::ptrdiff_t distance, const Buckets& all) {
  const size_t buckets = all.bidirectional ? all.count / 2 : all.count;
  const size_t side = all.bidirectional && distance > 0 ? buckets : 0;
  const auto gap = static_cast<size_t>(all.bidirectional ? std::abs(distance) : std::max<std::ptrdiff_t>(-distance, 0));
  const size_t near = buckets / 2;
  if (gap < near) return side + gap;
  // The roundings are the reference's, for they decide the distances that lie on a border.
  const auto span = static_cast<float>(std::log(static_cast<double>(all.distance) / static_cast<double>(near)));
  const float far =
      std::log(static_cast<float>(gap) / static_cast<float>(near)) / span * static_cast<float>(buckets - near);
  return side + std::min(near + static_cast<size_t>(far), buckets - 1);
}

/// What attention adds to its scores for the position of a key.
struct BiasSpec {
  PositionBias::Kind kind = PositionBias::Kind::none;
  Split heads{};
  float alibi_maximum = 0;
  Buckets buckets{};
  ParameterId table = no_parameter;  ///< [buckets, heads]

  /// Of one head's table by distance.
  [[nodiscard]] size_t entries() const { return kind == PositionBias::Kind::table ? 2 * buckets.distance + 1 : 0; }

  [[nodiscard]] size_t bucket_of_entry(size_t entry) const {
    return position_bucket(static_cast<std::ptrdiff_t>(entry - buckets.distance), buckets);
  }

  /// For the attention kernel. A bucketed bias spreads the head's column of `learned` into `by_distance`.
  [[nodiscard]] PositionBias of_head(size_t head, const float* learned, float* by_distance) const {
    const size_t count = head_count(heads);
    if (kind != PositionBias::Kind::table) {
      const float slope = alibi_slope(head, count, alibi_maximum);
      return {kind, kind == PositionBias::Kind::linear ? slope : static_cast<float>(BFloat16(slope))};
    }
    for (size_t entry = 0; entry < entries(); ++entry)
      by_distance[entry] = learned[bucket_of_entry(entry) * count + head];
    return {.kind = kind, .table = {by_distance, entries()}};
  }

  friend bool operator==(const BiasSpec&, const BiasSpec&) = default;
};

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
