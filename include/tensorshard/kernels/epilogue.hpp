// What happens to the sums of a finished tile.
#pragma once

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/kernels/kernels.hpp"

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

/// Applies scale, bias, activation and gate to one token's sums for `panels`, and writes its outputs.
template <class S>
void finish_outputs(const Product& product, const float* sums, Range panels, float* out) {
  const auto linear = [sums, first = panels.first * panel_rows, scale = product.scale,
                       bias = product.bias](size_t row) {
    auto x = S::load(sums + (row - first));
    if (scale != nullptr) x = S::mul(x, S::load(scale + row));
    return bias != nullptr ? S::add(x, S::load(bias + row)) : x;
  };
  const Activation activation = product.activation;
  const size_t fold = product.gated ? 2 : 1;
  out += panels.first / fold * panel_rows;
  for (size_t panel = panels.first; panel < panels.last; panel += fold) {
    for (size_t row = panel * panel_rows; row < (panel + 1) * panel_rows; row += S::lanes, out += S::lanes) {
      const auto x = activate<S>(activation, linear(row));
      S::store(out, fold == 2 ? S::mul(x, linear(row + panel_rows)) : x);
    }
  }
}

/// Row i of `sums` belongs to the token `tokens.first + i`. Unless the product is gated, they are its outputs already.
template <class S>
void finish_tile(const Product& product, Range tokens, Range panels, MatrixView<float> sums) {
  const bool changes = product.gated || product.scale != nullptr || product.bias != nullptr ||
                       product.activation != Activation::identity;
  for (const size_t token : indices(tokens)) {
    float* own = sums[token - tokens.first].data();
    if (const auto [weights, inputs] = product.outliers; weights != nullptr) {
      add_outliers<S>(weights, inputs + token * outlier_columns, panels, own);
    }
    if (changes) finish_outputs<S>(product, own, panels, product.out[token].data());
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
