// Fake quantisation, with the grids and schedules of DeepSpeed's compression library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "tensorshard/core/random.hpp"
#include "tensorshard/graph/parameters.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

struct WeightQuantizer {
  enum class Scheme : std::uint8_t { symmetric, asymmetric, own };

  Scheme scheme = Scheme::symmetric;
  size_t first_step = 0;
  size_t start_bits = 0;
  size_t target_bits = 0;
  /// A bit is lost after so many steps, after twice and four times as many and so on, but at most one in a step.
  std::optional<size_t> period{};
  size_t groups = 1;
  bool stochastic = false;
  ParameterId outlier_gain = no_parameter;  ///< For a head in our own format.

  /// Those of the step that follows `done` others, or 0 if it is not quantised yet.
  [[nodiscard]] size_t bits_after(size_t done) const {
    if (done < first_step) return 0;
    if (!period) return target_bits;
    // DeepSpeed rounds after each update that follows the offset, and at an offset of 0 also before the first.
    const size_t roundings = done - first_step + (first_step == 0 ? 1 : 0);
    size_t bits = start_bits;
    for (size_t due = *period, lost = 0; bits > target_bits && std::max(due, ++lost) <= roundings; due *= 2) --bits;
    return roundings > 0 ? bits : 0;
  }
};

struct InputQuantizer {
  size_t first_step = 0;
  size_t bits = 8;
  bool symmetric = true;
  bool running = false;  ///< One range for all tokens, a running mean over the passes, rather than one for each token.
};

/// Nothing if the range is so narrow that there is nothing to round.
inline std::optional<Grid> grid_for(Extremes range, size_t bits, bool symmetric) {
  const float codes = std::ldexp(1.0F, static_cast<int>(bits));
  const float step = (symmetric ? 2 * std::max(std::abs(range.low), range.high) : range.high - range.low) / codes;
  if (!std::isnormal(step)) return std::nullopt;
  if (symmetric) return Grid{0, step, -codes / 2, codes / 2 - 1};
  return Grid{std::nearbyint(range.low / step) * step, step, 0, codes - 1};
}

/// Signs times one magnitude. With two bits, what is below 0.7 of the mean magnitude becomes zero.
inline void round_to_signs(std::span<float> group, size_t bits) {
  const auto mean_above = [&](float threshold) {
    double sum = 0, count = 0;
    for (const float value : group) {
      if (!(std::abs(value) > threshold)) continue;
      sum += std::abs(value);
      ++count;
    }
    return static_cast<float>(sum / std::max(count, 1.0));
  };
  const float mean = mean_above(-1), threshold = bits == 2 ? 0.7F * mean : 0;
  const float magnitude = bits == 2 ? mean_above(threshold) : mean;
  for (float& value : group) value = std::abs(value) > threshold ? std::copysign(magnitude, value) : 0;
}

/// `key` seeds stochastic rounding.
inline void round_group(std::span<float> group, const WeightQuantizer& quantizer, size_t bits, std::uint64_t key,
                        const RoundingKernel& kernel) {
  if (bits <= 2) return round_to_signs(group, bits);
  const auto grid = grid_for(kernel.extremes(group), bits, quantizer.scheme == WeightQuantizer::Scheme::symmetric);
  if (!grid) return;
  for (size_t index = 0; quantizer.stochastic && index < group.size(); ++index)
    group[index] += static_cast<float>(random_fraction(key, index) - 0.5) * grid->step;
  kernel.round_to_grid(group, *grid, group.data());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
