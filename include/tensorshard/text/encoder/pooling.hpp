// From the states of a text's tokens to one vector.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

enum class PoolingMode : std::uint8_t { first, max, mean, root_mean, weighted_mean, last };

struct PoolingName {
  PoolingMode mode;
  std::string_view name, flag;  ///< In the newer configs, and in the older.
};

/// In the order in which the older configs join them.
inline constexpr std::array<PoolingName, 6> pooling_names{
    {{PoolingMode::first, "cls", "pooling_mode_cls_token"},
     {PoolingMode::max, "max", "pooling_mode_max_tokens"},
     {PoolingMode::mean, "mean", "pooling_mode_mean_tokens"},
     {PoolingMode::root_mean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
     {PoolingMode::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
     {PoolingMode::last, "lasttoken", "pooling_mode_lasttoken"}}};

/// Blocks of a fixed size, copied first, become vector instructions even at -O2.
inline void add_scaled(std::span<float> sums, const float* values, float factor) {
  std::array<float, 8> block{};
  size_t at = 0;
  for (; at + block.size() <= sums.size(); at += block.size()) {
    std::copy_n(values + at, block.size(), block.begin());
    for (size_t lane = 0; lane < block.size(); ++lane) sums[at + lane] += factor * block[lane];
  }
  for (; at < sums.size(); ++at) sums[at] += factor * values[at];
}

/// Appends the pooled `tokens` of `states`. There is at least one.
inline void append_pooled(PoolingMode mode, MatrixView<const float> states, Range tokens, std::vector<float>& vector) {
  using enum PoolingMode;
  vector.resize(vector.size() + states.columns);
  const std::span<float> out = std::span(vector).last(states.columns);
  if (mode == first || mode == last || mode == max) {
    std::ranges::copy(states[mode == last ? tokens.last - 1 : tokens.first], out.begin());
    for (const size_t token : indices(mode == max ? tokens : Range()))
      std::ranges::transform(out, states[token], out.begin(), std::ranges::max);
    return;
  }
  double total = 0;
  for (const size_t token : indices(tokens)) {
    const float weight = mode == weighted_mean ? static_cast<float>(token + 1) : 1;
    add_scaled(out, states[token].data(), weight);
    total += weight;
  }
  const auto divisor = static_cast<float>(mode == root_mean ? std::sqrt(total) : total);
  for (float& value : out) value /= divisor;
}

inline void make_unit(std::span<float> vector) {
  double squares = 0;
  for (const double value : vector) squares += value * value;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& value : vector) value = static_cast<float>(value / length);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence
