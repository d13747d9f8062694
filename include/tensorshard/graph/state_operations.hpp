// The operations that carry something along a sequence, other than keys and values.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "tensorshard/cache/kinds.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// One head at one token.
struct ScanStep {
  size_t head = 0;  ///< Counted over all ranks.
  size_t position = 0;
  std::span<const std::span<const float>> inputs;  ///< The head's features of each; all of one that is whole.
  std::span<float> state;                          ///< Zero at position 0.
  std::span<float> output;                         ///< Zero at each call.
};

/// Must depend on nothing but its argument. Many threads call it at once.
using Recurrence = std::function<void(const ScanStep&)>;

namespace detail::op {

/// Each feature becomes its values at the last `taps` positions, oldest first. Those before the start are zero.
struct Recent {
  size_t taps;
  CacheId cache;
};

/// Runs a recurrence along each sequence, for each head by itself.
struct Scan {
  static constexpr size_t max_inputs = 8;

  size_t recurrence;  ///< One of `Graph::recurrences`.
  CacheId cache;

  [[nodiscard]] static std::string_view name() { return "a scan"; }
};

}  // namespace detail::op

}}  // namespace tensorshard::TENSORSHARD_TARGET
