// Activations, norms and the softmax, backwards.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <span>

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

template <class S>
class Derivatives final : public DerivativeKernel {
 public:
  void activate(Activation function, bool gated, const float* row, std::span<float> out) const override {
    for_vectors<S>(out.size(), [&](auto at) {
      const Floats y = detail::activate<S>(function, at.load(row));
      at.store(out.data(), gated ? S::mul(y, at.load(row + out.size())) : y);
    });
  }

  void activate_backward(Activation function, bool gated, float* row, std::span<const float> gradient) const override {
    float* const up = row + gradient.size();
    for_vectors<S>(gradient.size(), [&](auto at) {
      const Floats dy = at.load(gradient.data());
      const auto [value, slope] = with_slope(function, at.load(row));
      at.store(row, S::mul(slope, gated ? S::mul(dy, at.load(up)) : dy));
      if (gated) at.store(up, S::mul(dy, value));
    });
  }

  /// With n the normalised row and d = gain * gradient, the result is (d - n mean(d n) - mean(d)) / deviation.
  /// The last mean is LayerNorm's alone.
  void normalize_backward(const float* row, const NormWeights& norm, std::span<float> gradient, float* gain_sum,
                          float* bias_sum) const override {
    const size_t count = gradient.size();
    const auto mean_of = [&](Floats sums) { return S::sum(sums) / static_cast<float>(count); };
    const auto scaled_gradient = [&, gain = norm.gain](auto at) {
      return gain != nullptr ? S::mul(at.load(gradient.data()), at.load(gain)) : at.load(gradient.data());
    };
    Floats total = S::set(0.0F), squares = total, products = total, gradients = total;
    if (norm.centred) for_vectors<S>(count, [&](auto at) { total = S::add(total, at.load(row)); });
    const float mean = mean_of(total);
    for_vectors<S>(count, [&](auto at) {
      const Floats x = S::sub(at.load(row, mean), S::set(mean)), d = scaled_gradient(at);
      squares = S::fma(x, x, squares);
      products = S::fma(x, d, products);
      gradients = S::add(gradients, d);
    });
    const float factor = 1 / std::sqrt(mean_of(squares) + norm.epsilon);
    const Floats along = S::set(-factor * mean_of(products)), shift = S::set(norm.centred ? mean_of(gradients) : 0);

    for_vectors<S>(count, [&](auto at) {
      const Floats n = S::mul(S::sub(at.load(row), S::set(mean)), S::set(factor)), dy = at.load(gradient.data());
      at.store(gain_sum, S::fma(dy, n, at.load(gain_sum)));
      at.store(bias_sum, S::add(dy, at.load(bias_sum)));
      at.store(gradient.data(), S::mul(S::fma(n, along, S::sub(scaled_gradient(at), shift)), S::set(factor)));
    });
  }

  float softmax(std::span<float> row, float scale, float total) const override {
    constexpr float lowest = std::numeric_limits<float>::lowest();
    float* const values = row.data();
    if (scale != 1)
      for_vectors<S>(row.size(), [&](auto at) { at.store(values, S::mul(at.load(values), S::set(scale))); });
    Floats peaks = S::set(lowest), sums = S::set(0.0F);
    for_vectors<S>(row.size(), [&](auto at) { peaks = S::max(peaks, at.load(values, lowest)); });
    const float peak = S::maximum(peaks);
    for_vectors<S>(row.size(), [&](auto at) {
      const Floats weights = exp<S>(S::sub(at.load(values, lowest), S::set(peak)));
      sums = S::add(sums, weights);
      at.store(values, weights);
    });
    const float sum = S::sum(sums);
    const Floats factor = S::set(total / sum);
    for_vectors<S>(row.size(), [&](auto at) { at.store(values, S::mul(at.load(values), factor)); });
    return peak + std::log(sum);
  }

  void softmax_backward(const float* probabilities, float scale, std::span<float> gradient) const override {
    float* const values = gradient.data();
    Floats products = S::set(0.0F);
    for_vectors<S>(gradient.size(),
                   [&](auto at) { products = S::fma(at.load(probabilities), at.load(values), products); });
    const Floats mean = S::set(S::sum(products));
    for_vectors<S>(gradient.size(), [&](auto at) {
      at.store(values, S::mul(S::mul(at.load(probabilities), S::set(scale)), S::sub(at.load(values), mean)));
    });
  }

 private:
  using Floats = typename S::Floats;

  struct Tangent {
    Floats value;
    Floats slope;
  };

  /// The value and derivative of x * sigmoid(z(x)). `x_dz` is x dz/dx.
  [[gnu::always_inline]] static Tangent sigmoid_tangent(Floats x, Floats z, Floats x_dz) {
    const Floats one = S::set(1.0F), sigmoid = times_sigmoid<S>(one, z);
    return {S::mul(x, sigmoid), S::mul(sigmoid, S::fma(x_dz, S::sub(one, sigmoid), one))};
  }

  [[gnu::always_inline]] static Tangent with_slope(Activation function, Floats x) {
    constexpr float inverse_root = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;  // 1 / sqrt(2 pi)
    const Floats zero = S::set(0.0F), one = S::set(1.0F), square = S::mul(x, x);
    switch (function) {
      case Activation::identity:
        break;
      case Activation::relu:
        return {S::max(zero, x), S::if_less(zero, x, one, zero)};
      case Activation::relu_squared:
        return {S::mul(S::max(zero, x), x), S::max(zero, S::add(x, x))};
      case Activation::sigmoid: {
        const Floats value = times_sigmoid<S>(one, x);
        return {value, S::mul(value, S::sub(one, value))};
      }
      case Activation::tanh: {
        const Floats value = soft_cap<S>(x, 1);
        return {value, S::sub(one, S::mul(value, value))};
      }
      case Activation::silu:
        return sigmoid_tangent(x, x, x);
      case Activation::gelu_tanh: {
        constexpr float linear = 4 * inverse_root, cubic = 0.044715F * linear;
        return sigmoid_tangent(x, S::mul(x, horner<S>(square, cubic, linear)),
                               S::mul(x, horner<S>(square, 3 * cubic, linear)));
      }
      case Activation::gelu_erf: {
        const Floats value = gelu_erf<S>(x);
        const Floats distribution = S::if_less(square, S::set(1e-20F), S::set(0.5F), S::div(value, x));
        const Floats density = S::mul(exp<S>(S::mul(square, S::set(-0.5F))), S::set(inverse_root));
        return {value, S::fma(x, density, distribution)};
      }
    }
    return {x, one};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
