// Error feedback within one group, with a row in each vector lane.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <limits>

#include "tensorshard/calibrate/kernel.hpp"
#include "tensorshard/kernels/group_record.hpp"
#include "tensorshard/kernels/quantize_weights.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

template <class S>
class Rounding final : public RoundingKernel {
 public:
  void rotate(std::span<float> row) const override {
    for (size_t first = 0; first < row.size(); first += quantized_group)
      GroupRotation<S>::apply(&row[first], &row[first]);
  }

  void round(unsigned bits, const GroupTask& task) const override {
    for (size_t top = 0; top < panel_rows; top += S::lanes) {
      (bits == 4 ? round_rows<4> : bits == 6 ? round_rows<6> : round_rows<8>)(task, top);
    }
  }

 private:
  using Floats = typename S::Floats;
  using Columns = std::array<Floats, quantized_group>;
  using Lanes = std::array<float, S::lanes>;

  struct Grid {
    Floats scale;
    Floats offset;
  };

  template <unsigned Bits>
  static void round_rows(const GroupTask& task, size_t top) {
    Columns weights, codes;
    for (size_t column = 0; column < quantized_group; ++column) {
      Lanes values;
      for (size_t lane = 0; lane < S::lanes; ++lane) values[lane] = task.weights[top + lane][column];
      weights[column] = S::load(values.data());
    }
    const Grid grid = best_grid<Bits>(weights, task.factor);
    float* const losses = task.losses + top;
    S::store(losses, S::add(S::load(losses), feed_back(weights, task.factor, grid, (1U << Bits) - 1, codes)));

    Lanes scales, offsets;
    std::array<Lanes, quantized_group> by_column;
    S::store(scales.data(), grid.scale);
    S::store(offsets.data(), grid.offset);
    for (size_t column = 0; column < quantized_group; ++column) S::store(by_column[column].data(), codes[column]);
    for (size_t lane = 0; lane < S::lanes; ++lane) {
      std::array<std::uint8_t, quantized_group> own;
      for (size_t column = 0; column < quantized_group; ++column) {
        own[column] = std::bit_cast<std::uint32_t>(by_column[column][lane] + integer_shifter) & 0xFFU;
        task.rounded[top + lane][column] = scales[lane] * by_column[column][lane] + offsets[lane];
      }
      GroupRecord<Bits>::encode(scales[lane], offsets[lane], own, task.records[top + lane].data());
    }
  }

  /// Feedback moves the weights, so the grid that fits them best is only a start. Those near it are tried in full.
  template <unsigned Bits>
  static Grid best_grid(const Columns& weights, MatrixView<const float> factor) {
    using Fit = GroupFit<S, Bits>;
    constexpr float top_code = (1U << Bits) - 1;
    const Fit fit(weights);
    Grid best{fit.scale(), fit.offset()};
    Floats least = S::set(std::numeric_limits<float>::infinity());
    Columns codes;
    for (const float extra_steps : {0.0F, 0.9F, 1.9F, -0.9F}) {
      const Floats scale = to_float16<S>(S::mul(fit.scale(), S::set(1 + extra_steps / top_code)));
      for (const float shift : {0.0F, 0.33F, -0.33F}) {
        const Floats moved = to_float16<S>(S::fma(fit.scale(), S::set(shift - extra_steps / 2), fit.offset()));
        const Grid grid{scale, Fit::symmetric ? S::mul(scale, S::set(-128.0F)) : moved};
        const Floats loss = feed_back(weights, factor, grid, top_code, codes);
        best = {S::if_less(loss, least, grid.scale, best.scale), S::if_less(loss, least, grid.offset, best.offset)};
        least = S::if_less(loss, least, loss, least);
        if (Fit::symmetric) break;
      }
    }
    return best;
  }

  /// Rounds from the last column to the first, and lets those that remain make up for each error. Returns the loss.
  [[gnu::noinline]] static Floats feed_back(const Columns& weights, MatrixView<const float> factor, Grid grid,
                                            float top_code, Columns& codes) {
    const Floats zero = S::set(0.0F);
    const Floats inverse = S::if_less(zero, grid.scale, S::div(S::set(1.0F), grid.scale), zero);
    Columns targets = weights;
    Floats loss = zero;
    for (size_t column = quantized_group; column-- > 0;) {
      const float* const shares = factor[column].data();
      const Floats steps = S::mul(S::sub(targets[column], grid.offset), inverse);
      codes[column] = round_to_integer<S>(clamp<S>(steps, 0, top_code));
      const Floats value = S::fma(codes[column], grid.scale, grid.offset);
      const Floats miss = S::sub(targets[column], value), error = S::sub(weights[column], value);
      loss = S::fma(S::mul(miss, miss), S::set(shares[column]), loss);
#pragma GCC unroll 4
      for (size_t other = 0; other < column; ++other)
        targets[other] = S::fma(error, S::set(shares[other]), targets[other]);
    }
    return loss;
  }
};

template <class Simd>
const RoundingKernel& rounding_of() {
  if constexpr (std::same_as<Simd, Dispatched>) {
    return dispatched_rounding();
  } else {
    return kernel_instance<Rounding<typename Simd::Vectors>>;
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
