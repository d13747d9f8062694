// The operations that carry something along a sequence, other than keys and values.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "tensorshard/cache/kinds.hpp"
#include "tensorshard/graph/parameters.hpp"
#include "tensorshard/kernels/recurrence_kernel.hpp"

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

/// A causal convolution of each channel of a scan's first few inputs.
struct Convolution {
  using Channels = std::array<size_t, 3>;

  size_t taps = 0;
  Activation activation = Activation::identity;
  size_t inputs = 0;
  Channels first_channels{};  ///< Where each input's lie in `weight` and `bias`.
  CacheId first_cache = 0;    ///< Each input has an entry, for its last `taps - 1` rows.
  ParameterId weight = no_parameter;
  ParameterId bias = no_parameter;
};

/// Runs a recurrence along each sequence, for each head by itself.
struct Scan {
  enum class Kind : std::uint8_t {
    custom,       ///< A user's function, called for each token.
    convolution,  ///< Nothing else.
    delta_net,    ///< Takes queries, keys and values, which it convolves in place, and then steps and strengths.
    mamba,        ///< The same, without strengths.
  };
  static constexpr size_t max_inputs = 8;

  Kind kind = Kind::custom;
  size_t recurrence = 0;  ///< One of `Graph::recurrences`.
  CacheId cache = 0;      ///< The heads' states.
  Convolution convolution{};
  ParameterId log_rate = no_parameter;  ///< These three have a value for each head. See `StateRule`.
  ParameterId step_bias = no_parameter;
  ParameterId skip = no_parameter;
  StepLimits limits{};

  [[nodiscard]] std::string_view name() const {
    constexpr std::array<std::string_view, 4> names{"a scan", "a short convolution", "a gated DeltaNet",
                                                    "a Mamba-2 mixer"};
    return names[static_cast<size_t>(kind)];
  }
};

}  // namespace detail::op

}}  // namespace tensorshard::TENSORSHARD_TARGET
