// Activation functions on vectors.
#pragma once

#include <numbers>

#include "tensorshard/kernels/kernels.hpp"
#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// x * sigmoid(z)
template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats times_sigmoid(Floats x, Floats z) {
  const Floats exponent = S::min(S::set(126.0F), S::mul(z, S::set(-std::numbers::log2e_v<float>)));
  return S::div(x, S::add(S::set(1.0F), exp2<S>(exponent)));
}

/// x/2 * (1 + tanh(u)) is x * sigmoid(2u).
template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats gelu_tanh(Floats x) {
  constexpr float twice_root = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return times_sigmoid<S>(x, S::mul(x, horner<S>(S::mul(x, x), 0.044715F * twice_root, twice_root)));
}

/// erfc by Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats gelu_erf(Floats x) {
  const Floats t = S::div(S::set(1.0F), horner<S>(S::abs(x), 0.3275911F / std::numbers::sqrt2_v<float>, 1.0F));
  const Floats series = horner<S>(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F);
  const Floats tail = S::mul(S::mul(series, S::set(0.5F)), exp<S>(S::mul(S::mul(x, x), S::set(-0.5F))));
  return S::mul(x, S::if_less(x, S::set(0.0F), tail, S::sub(S::set(1.0F), tail)));
}

template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats clamped_gate(Floats gate, Floats up, GateClamp form) {
  gate = S::min(S::set(form.limit), gate);
  return S::mul(times_sigmoid<S>(gate, S::mul(gate, S::set(form.sharpness))),
                S::add(clamp<S>(up, -form.limit, form.limit), S::set(1.0F)));
}

/// cap * tanh(x / cap). Near zero, where 2 sigmoid(2u) - 1 would cancel, tanh(u) / u is its Taylor series.
template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats soft_cap(Floats x, float cap) {
  const Floats u = S::mul(x, S::set(1 / cap)), square = S::mul(u, u);
  const Floats near = S::mul(x, horner<S>(square, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F));
  const Floats far = S::sub(times_sigmoid<S>(S::set(2 * cap), S::add(u, u)), S::set(cap));
  return S::if_less(S::set(0.04F), square, far, near);
}

template <class S, class Floats = typename S::Floats>
[[gnu::always_inline]] inline Floats activate(Activation activation, Floats x) {
  switch (activation) {
    case Activation::identity:
      break;
    case Activation::relu:
      return S::max(S::set(0.0F), x);
    case Activation::silu:
      return times_sigmoid<S>(x, x);
    case Activation::gelu_tanh:
      return gelu_tanh<S>(x);
    case Activation::gelu_erf:
      return gelu_erf<S>(x);
    case Activation::relu_squared:
      return S::mul(S::max(S::set(0.0F), x), x);
    case Activation::tanh:
      return soft_cap<S>(x, 1);
    case Activation::sigmoid:
      return times_sigmoid<S>(S::set(1.0F), x);
  }
  return x;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
