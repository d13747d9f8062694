// What the layers with a state ask of the kernels. Each task is a run of one sequence's tokens, and its bits do not
// depend on where the runs are cut, nor on which channels or columns go together.
#pragma once

#include <cstdint>
#include <limits>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr size_t most_taps = 16;

/// A causal convolution of each channel by itself.
struct ConvolutionTask {
  MatrixView<const float> weights;  ///< [channels, taps], the oldest tap first.
  const float* bias = nullptr;
  Activation activation = Activation::identity;
  MatrixView<const float> in{};      ///< [tokens, channels]
  MatrixView<float> out{};           ///< It may be `in`.
  MatrixView<const float> before{};  ///< [taps - 1, channels]: the inputs before the first. Without data they are zero.
  MatrixView<float> after{};         ///< The last inputs. It may be `before`.
};

/// How a head changes its state S, which is [key size, value size]. Both rules first take a step
/// t = softplus(step + bias), and let the state decay: S *= exp(-t * exp(log_rate)).
enum class StateRule : std::uint8_t {
  delta,  ///< With unit q and k: S += k x sigmoid(strength) (v - kS), and out = qS / sqrt(key size).
  mamba,  ///< S += k x tv, and out = qS + skip * v.
};

/// The columns of a state do not see each other. It is stored, and dealt to threads, in strips of so many.
inline constexpr size_t strip_columns = 32;

constexpr size_t state_floats(size_t key_size, size_t value_size) {
  return key_size * round_up(value_size, strip_columns);
}

struct StepLimits {
  float least = 0;
  float most = std::numeric_limits<float>::infinity();
};

/// Some consecutive strips of one head.
struct MatrixStateTask {
  StateRule rule = StateRule::delta;
  MatrixView<const float> queries{};  ///< [tokens, key size], like `keys`.
  MatrixView<const float> keys{};
  MatrixView<const float> values{};     ///< [tokens, columns], like `out`.
  MatrixView<const float> steps{};      ///< [tokens, 1], like `strengths`.
  MatrixView<const float> strengths{};  ///< For the delta rule.
  MatrixView<float> out{};
  float log_rate = 0;
  float step_bias = 0;
  StepLimits limits{};
  float skip = 0;
  const float* before = nullptr;  ///< The strips, in the kernel's own order. Null for zeros.
  float* after = nullptr;         ///< It may be `before`.
};

class RecurrenceKernel {
 public:
  virtual void convolve(const ConvolutionTask& task) const = 0;
  virtual void advance(const MatrixStateTask& task) const = 0;

 protected:
  ~RecurrenceKernel() = default;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
