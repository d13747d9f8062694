// Choosing the codes and scales of quantised weights.
#pragma once

#include <array>
#include <limits>
#include <span>

#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// Weights and activations are quantised in groups of this many columns, fixed by absolute column.
inline constexpr size_t quantized_group = 64;

/// Fits `weight = scale * code + offset` to one group of `S::lanes` rows at once, a row per lane. Codes run from 0 to
/// 2^Bits - 1, and scale and offset are float16. Eight bits are symmetric: their offset is -128 * scale.
template <class S, unsigned Bits>
class GroupFit {
  using Floats = typename S::Floats;

 public:
  static constexpr bool symmetric = Bits == 8;
  static constexpr float top_code = (1U << Bits) - 1;

  explicit GroupFit(std::span<const Floats> columns) : columns_(columns) {
    Floats low = columns[0], high = columns[0];
    for (const Floats weights : columns) {
      low = S::min(low, weights);
      high = S::max(high, weights);
      total_ = S::add(total_, weights);
    }
    if constexpr (symmetric) {
      const Floats peak = S::max(S::abs(low), S::abs(high));
      for (const float reach : {127.0F, 126.0F, 125.0F, 127.5F}) consider(refit(grid(S::div(peak, S::set(reach)))));
    } else {
      // Clipping the extremes makes the grid finer for all the rest. Try each end pulled in by a part of a step.
      const Floats step = S::div(S::sub(high, low), S::set(top_code));
      for (const float raise : {0.0F, 0.45F, 0.9F}) {
        for (const float lower : {0.0F, 0.45F, 0.9F}) {
          const Floats scale = S::mul(step, S::set((top_code - raise - lower) / top_code));
          consider(refit(refit({scale, S::fma(step, S::set(raise), low)})));
        }
      }
    }
  }

  [[nodiscard]] Floats scale() const { return best_.scale; }
  [[nodiscard]] Floats offset() const { return best_.offset; }

  /// Calls `body(column, codes)`.
  template <class Body>
  void for_codes(const Body& body) const {
    for_codes(best_, body);
  }

 private:
  struct Grid {
    Floats scale;
    Floats offset;
  };

  static Grid grid(Floats symmetric_scale) { return {symmetric_scale, S::mul(symmetric_scale, S::set(-128.0F))}; }

  static Floats to_float16(Floats x) {
    std::array<Float16, S::lanes> halves;
    S::store(halves.data(), x);
    return S::load(halves.data());
  }

  template <class Body>
  [[gnu::always_inline]] void for_codes(Grid grid, const Body& body) const {
    const Floats zero = S::set(0.0F);
    const Floats inverse = S::if_less(zero, grid.scale, S::div(S::set(1.0F), grid.scale), zero);
    for (size_t column = 0; column < columns_.size(); ++column) {
      const Floats steps = S::mul(S::sub(columns_[column], grid.offset), inverse);
      body(column, round_to_integer<S>(clamp<S>(steps, 0, top_code)));
    }
  }

  /// The least-squares grid for the codes that `start` gives. A group of equal weights keeps `start`.
  [[nodiscard]] Grid refit(Grid start) const {
    const Floats zero = S::set(0.0F);
    Floats codes = zero, squares = zero, products = zero;
    for_codes(start, [&](size_t column, Floats code) TENSORSHARD_INLINE {
      if constexpr (symmetric) code = S::sub(code, S::set(128.0F));
      codes = S::add(codes, code);
      squares = S::fma(code, code, squares);
      products = S::fma(code, columns_[column], products);
    });
    if constexpr (symmetric) return grid(S::if_less(zero, squares, S::div(products, squares), start.scale));

    const Floats count = S::set(static_cast<float>(columns_.size()));
    const Floats spread = S::sub(S::mul(count, squares), S::mul(codes, codes));
    const Floats slope = S::div(S::sub(S::mul(count, products), S::mul(codes, total_)), spread);
    const Floats scale = S::if_less(zero, spread, slope, start.scale);
    return {scale, S::div(S::sub(total_, S::mul(scale, codes)), count)};
  }

  /// Keeps `candidate`, as it would be stored, in the lanes where its squared error is the least so far.
  void consider(Grid candidate) {
    const Floats scale = to_float16(candidate.scale);
    candidate = symmetric ? grid(scale) : Grid{scale, to_float16(candidate.offset)};
    Floats error = S::set(0.0F);
    for_codes(candidate, [&](size_t column, Floats code) TENSORSHARD_INLINE {
      const Floats miss = S::sub(S::fma(code, candidate.scale, candidate.offset), columns_[column]);
      error = S::fma(miss, miss, error);
    });
    best_ = {S::if_less(error, least_error_, candidate.scale, best_.scale),
             S::if_less(error, least_error_, candidate.offset, best_.offset)};
    least_error_ = S::if_less(error, least_error_, error, least_error_);
  }

  std::span<const Floats> columns_;
  Floats total_ = S::set(0.0F);
  // Weights that are not finite leave the scale NaN, which the check of the logits then reports.
  Grid best_ = grid(S::set(std::numeric_limits<float>::quiet_NaN()));
  Floats least_error_ = S::set(std::numeric_limits<float>::infinity());
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
