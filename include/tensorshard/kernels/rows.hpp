// Norms, rotary embedding and the other operations on single rows.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "tensorshard/kernels/activation.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `scores` are those of the query at `position` for `keys`.
template <class S>
void add_position_bias(const PositionBias& bias, size_t position, float scale, Range keys, float* scores) {
  using Floats = typename S::Floats;
  if (bias.kind == PositionBias::Kind::table) {
    for (const size_t key : indices(keys)) *scores++ += bias.table[bias.entry(key, position)];
    return;
  }
  for_vectors<S>(keys.size(), [&](auto at) {
    const size_t key = keys.first + at.first;
    if (bias.kind == PositionBias::Kind::linear) {
      const Floats distances =
          S::add(S::iota(), S::set(static_cast<float>(static_cast<std::ptrdiff_t>(key - position))));
      at.store(scores, S::fma(distances, S::set(bias.slope), at.load(scores)));
    } else {
      const auto rounded = [](Floats x) { return S::from_bits(S::template shift_left<16>(bf16_bits<S>(x))); };
      const Floats positions = rounded(S::add(S::iota(), S::set(static_cast<float>(key))));
      at.store(scores, S::fma(rounded(S::mul(positions, S::set(bias.slope))), S::set(scale), at.load(scores)));
    }
  });
}

template <class S>
class RowOperations final : public RowKernel {
 public:
  void normalize(std::span<const float> row, const NormWeights& norm, float* out) const override {
    const auto count = static_cast<float>(row.size());
    Floats total = S::set(0.0F);
    if (norm.centred) for_vectors<S>(row.size(), [&](auto at) { total = S::add(total, at.load(row.data())); });
    const float mean = S::sum(total) / count;

    Floats squares = S::set(0.0F);
    for_vectors<S>(row.size(), [&](auto at) {
      const Floats x = S::sub(at.load(row.data(), mean), S::set(mean));
      squares = S::fma(x, x, squares);
    });
    const Floats factor = S::set(1.0F / std::sqrt(S::sum(squares) / count + norm.epsilon));

    for_vectors<S>(row.size(), [&, gain = norm.gain, bias = norm.bias](auto at) {
      Floats x = S::mul(S::sub(at.load(row.data()), S::set(mean)), factor);
      if (gain != nullptr) x = S::mul(x, at.load(gain));
      at.store(out, bias != nullptr ? S::add(x, at.load(bias)) : x);
    });
  }

  void add(std::span<float> row, const float* addend, float factor) const override {
    for_vectors<S>(row.size(), [&](auto at) {
      at.store(row.data(), S::fma(at.load(addend), S::set(factor), at.load(row.data())));
    });
  }

  void scale(std::span<float> row, float factor) const override {
    for_vectors<S>(row.size(), [&](auto at) { at.store(row.data(), S::mul(at.load(row.data()), S::set(factor))); });
  }

  void multiply(std::span<float> row, const float* factors) const override {
    for_vectors<S>(row.size(), [&](auto at) { at.store(row.data(), S::mul(at.load(row.data()), at.load(factors))); });
  }

  void activate(std::span<float> row, Activation activation) const override {
    for_vectors<S>(row.size(),
                   [&](auto at) { at.store(row.data(), detail::activate<S>(activation, at.load(row.data()))); });
  }

  void soft_cap(std::span<float> row, float cap) const override {
    for_vectors<S>(row.size(), [&](auto at) { at.store(row.data(), detail::soft_cap<S>(at.load(row.data()), cap)); });
  }

  [[nodiscard]] float dot(std::span<const float> a, const float* b) const override {
    Floats total = S::set(0.0F);
    for_vectors<S>(a.size(), [&](auto at) { total = S::fma(at.load(a.data()), at.load(b), total); });
    return S::sum(total);
  }

  void dots(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out) const override {
    constexpr size_t together = 3;  // 12 sums and 4 operands fill 16 registers.
    size_t row = 0;
    for (; row + together <= a.rows; row += together) dots_of<together>(a, row, b, out);
    for (; row < a.rows; ++row) dots_of<1>(a, row, b, out);
  }

  void rotate(float* head, std::span<const float> cosines, const float* sines) const override {
    float* upper = head + cosines.size();
    for_vectors<S>(cosines.size(), [&](auto at) {
      const Floats x = at.load(head), y = at.load(upper), cosine = at.load(cosines.data()), sine = at.load(sines);
      at.store(head, S::sub(S::mul(x, cosine), S::mul(y, sine)));
      at.store(upper, S::add(S::mul(y, cosine), S::mul(x, sine)));
    });
  }

  void add_position_bias(const PositionBias& bias, size_t position, float scale, Range keys,
                         float* scores) const override {
    detail::add_position_bias<S>(bias, position, scale, keys, scores);
  }

  [[nodiscard]] float log_sum_exp(std::span<const float> row) const override {
    constexpr float lowest = std::numeric_limits<float>::lowest();
    Floats peaks = S::set(lowest), total = S::set(0.0F);
    for_vectors<S>(row.size(), [&](auto at) { peaks = S::max(peaks, at.load(row.data(), lowest)); });
    const float peak = S::maximum(peaks);
    for_vectors<S>(row.size(),
                   [&](auto at) { total = S::add(total, exp<S>(S::sub(at.load(row.data(), lowest), S::set(peak)))); });
    return peak + std::log(S::sum(total));
  }

  [[nodiscard]] bool all_finite(std::span<const float> row) const override {
    // x - x is zero unless x is infinite or NaN.
    auto seen = S::set_int(0);
    for_vectors<S>(row.size(), [&](auto at) {
      const Floats x = at.load(row.data());
      seen = S::bit_or(seen, S::bits(S::sub(x, x)));
    });
    return S::sum(S::from_bits(seen)) == 0.0F;
  }

 private:
  using Floats = typename S::Floats;

  /// For `Rows` rows of `a` from `first` on. The last row of `b` fills what is left of a tile.
  template <size_t Rows>
  static void dots_of(MatrixView<const float> a, size_t first, MatrixView<const float> b, MatrixView<float> out) {
    constexpr size_t width = 4;
    for (size_t column = 0; column < b.rows; column += width) {
      const auto place = [&](size_t index) { return std::min(column + index, b.rows - 1); };
      std::array<Floats, Rows * width> sums;
      unroll<Rows * width>([&](auto i) TENSORSHARD_INLINE { sums[i] = S::set(0.0F); });
      for_vectors<S>(a.columns, [&](auto at) TENSORSHARD_INLINE {
        unroll<Rows * width>([&](auto i) TENSORSHARD_INLINE {
          sums[i] = S::fma(at.load(a[first + i % Rows].data()), at.load(b[place(i / Rows)].data()), sums[i]);
        });
      });
      unroll<Rows * width>([&](auto i)
                               TENSORSHARD_INLINE { out[first + i % Rows][place(i / Rows)] = S::sum(sums[i]); });
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
