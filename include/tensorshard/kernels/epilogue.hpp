// What happens to the sums of a finished tile.
#pragma once

#include <array>
#include <type_traits>

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/kernels/interleaved.hpp"
#include "tensorshard/kernels/kernels.hpp"
#include "tensorshard/simd/unroll.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Adds the outlier columns to one token's sums for `panels`.
template <class S>
void add_outliers(const Float16* weights, const float* inputs, Range panels, float* sums) {
  for (const size_t panel : indices(panels)) {
    for (size_t row = 0; row < panel_rows; row += S::lanes, sums += S::lanes) {
      auto sum = S::load(sums);
#pragma GCC unroll 8
      for (size_t column = 0; column < outlier_columns; ++column) {
        sum = S::fma(S::load(weights + (panel * outlier_columns + column) * panel_rows + row), S::set(inputs[column]),
                     sum);
      }
      S::store(sums, sum);
    }
  }
}

/// Adds a term of low rank to `Panels` panels of sums, which lie `step` panels apart, as do their `weights`.
template <class S, size_t Panels>
void add_term(const float* weights, std::span<const float> inputs, size_t step, float* sums) {
  constexpr size_t vectors = panel_rows / S::lanes;
  const auto place = [&](size_t i, size_t depth) {
    return i / vectors * step * depth * panel_rows + i % vectors * S::lanes;
  };
  std::array<typename S::Floats, Panels * vectors> own;
  unroll<Panels * vectors>([&](auto i) TENSORSHARD_INLINE { own[i] = S::load(sums + place(i, 1)); });
  for (const float input : inputs) {
    unroll<Panels * vectors>([&](auto i) TENSORSHARD_INLINE {
      own[i] = S::fma(S::load(weights + place(i, inputs.size())), S::set(input), own[i]);
    });
    weights += panel_rows;
  }
  unroll<Panels * vectors>([&](auto i) TENSORSHARD_INLINE { S::store(sums + place(i, 1), own[i]); });
}

/// Adds an adapter's term to one token's sums for `panels`, which alternate between `fold` matrices.
template <class S>
[[gnu::noinline]] void add_adaptation(const Adaptation& adaptation, size_t fold, Range panels, float* sums) {
  constexpr size_t together = S::lanes < 8 ? 2 : 4;  // Enough sums to hide the latency of each.
  for (size_t part = 0; part < fold; ++part) {
    const std::span inputs(adaptation.inputs + part * adaptation.rank, adaptation.rank);
    for (size_t panel = panels.first + part; panel < panels.last;) {
      const bool wide = panel + (together - 1) * fold < panels.last;
      (wide ? add_term<S, together> : add_term<S, 1>)(adaptation.up + panel * adaptation.rank * panel_rows, inputs,
                                                      fold, sums + (panel - panels.first) * panel_rows);
      panel += wide ? together * fold : fold;
    }
  }
}

/// Applies scale, bias, activation and gate to one token's sums for `panels`, and writes its outputs.
template <class S>
void finish_outputs(const Product& product, const float* scale, const float* bias, const float* sums, Range panels,
                    float* out) {
  const Range rows = scaled(panels, panel_rows);
  const auto linear = [=]<class V>(std::type_identity<V> /*vectors*/, size_t row) TENSORSHARD_INLINE {
    auto x = V::load(sums + (row - rows.first));
    if (scale != nullptr) x = V::mul(x, V::load(scale + row));
    return bias != nullptr ? V::add(x, V::load(bias + row)) : x;
  };
  constexpr std::type_identity<S> single;
  const Activation activation = product.activation;
  if (!product.gated) {
    using Wide = Interleaved<S, 4>;
    size_t row = rows.first;
    for (; row + Wide::lanes <= rows.last; row += Wide::lanes)
      Wide::store(out + row, activate<Wide>(activation, linear(std::type_identity<Wide>(), row)));
    for (; row < rows.last; row += S::lanes) S::store(out + row, activate<S>(activation, linear(single, row)));
    return;
  }
  const GateClamp clamp = product.clamp;
  out += rows.first / 2;
  for (size_t first = rows.first; first < rows.last; first += 2 * panel_rows) {
    for (size_t row = first; row < first + panel_rows; row += S::lanes, out += S::lanes) {
      const auto gate = linear(single, row), up = linear(single, row + panel_rows);
      S::store(out, clamp.limit > 0 ? clamped_gate<S>(gate, up, clamp) : S::mul(activate<S>(activation, gate), up));
    }
  }
}

/// Row i of `sums` belongs to the token `tokens.first + i`. Unless the product is gated, they are its outputs already.
template <class S>
void finish_tile(const Product& product, Range tokens, Range panels, MatrixView<float> sums) {
  const bool activates = product.gated || product.activation != Activation::identity;
  const float *scale = product.scale, *bias = product.bias;
  for (const size_t token : indices(tokens)) {
    float* own = sums[token - tokens.first].data();
    if (const auto [weights, inputs] = product.outliers; weights != nullptr) {
      add_outliers<S>(weights, inputs + token * outlier_columns, panels, own);
    }
    if (product.adaptations != nullptr) {
      const Adaptation& adaptation = product.adaptations[token];
      if (adaptation.rank > 0) add_adaptation<S>(adaptation, product.gated ? 2 : 1, panels, own);
      scale = adaptation.scale;
      bias = adaptation.bias;
    }
    if (activates || scale != nullptr || bias != nullptr)
      finish_outputs<S>(product, scale, bias, own, panels, product.out[token].data());
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
