// Choosing the codes and scales of quantised weights.
#pragma once

#include <array>

#include "tensorshard/kernels/hadamard.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S>
typename S::Floats to_float16(typename S::Floats x) {
  std::array<Float16, S::lanes> halves;
  S::store(halves.data(), x);
  return S::load(halves.data());
}

/// Fits `weight = scale * code + offset` to one group of `S::lanes` rows at once, a row per lane. Codes run from 0 to
/// 2^Bits - 1, and scale and offset are float16. Eight bits are symmetric: their offset is -128 * scale.
///
/// Each candidate grid gives codes, and least squares gives the best grid for those codes. The least error wins.
template <class S, unsigned Bits>
class GroupFit {
  using Floats = typename S::Floats;

 public:
  using Columns = std::array<Floats, quantized_group>;
  static constexpr bool symmetric = Bits == 8;

  explicit GroupFit(const Columns& columns) : columns_(columns) {
    Floats low = columns[0], high = columns[0];
    for (const Floats weights : columns) {
      low = S::min(low, weights);
      high = S::max(high, weights);
      total_ = S::add(total_, weights);
    }
    if constexpr (symmetric) {
      const Floats peak = S::max(S::abs(low), S::abs(high));
      for (const float reach : {127.0F, 127.4F, 126.6F, 126.2F, 125.8F}) consider(centred(S::div(peak, S::set(reach))));
    } else {
      // Clipping the extremes makes the grid finer for all the rest, so try each end pulled in by a part of a step.
      constexpr std::array pulls{0.0F, 0.25F, 0.5F, 0.8F, 1.15F, -0.3F};
      const Floats step = S::div(S::sub(high, low), S::set(top_code));
      for (const float raise : pulls) {
        for (const float lower : pulls) {
          consider({S::mul(step, S::set((top_code - raise - lower) / top_code)), S::fma(step, S::set(raise), low)});
        }
      }
      consider(best_);
    }
    // total - total is NaN if a weight is not finite. The check of the logits will then report it.
    const Floats scale = to_float16<S>(S::add(best_.scale, S::sub(total_, total_)));
    best_ = symmetric ? centred(scale) : Grid{scale, to_float16<S>(best_.offset)};
  }

  [[nodiscard]] Floats scale() const { return best_.scale; }
  [[nodiscard]] Floats offset() const { return best_.offset; }

  /// Calls `body(column, codes)`.
  template <class Body>
  void for_codes(const Body& body) const {
    for_codes(best_, body);
  }

 private:
  static constexpr float top_code = (1U << Bits) - 1;
  static constexpr float middle_code = 1U << (Bits - 1);

  struct Grid {
    Floats scale;
    Floats offset;
  };

  static Grid centred(Floats scale) { return {scale, S::mul(scale, S::set(-middle_code))}; }

  template <class Body>
  [[gnu::always_inline]] void for_codes(Grid grid, const Body& body) const {
    const Floats zero = S::set(0.0F);
    const Floats inverse = S::if_less(zero, grid.scale, S::div(S::set(1.0F), grid.scale), zero);
    const Floats start = S::mul(S::sub(zero, grid.offset), inverse);
    for (size_t column = 0; column < quantized_group; ++column) {
      body(column, round_to_integer<S>(clamp<S>(S::fma(columns_[column], inverse, start), 0, top_code)));
    }
  }

  void consider(Grid candidate) {
    const Floats zero = S::set(0.0F), share = S::set(1.0F / quantized_group);
    Floats codes = zero, squares = zero, products = zero;
    for_codes(candidate, [&](size_t column, Floats code) TENSORSHARD_INLINE {
      code = S::sub(code, S::set(middle_code));
      codes = S::add(codes, code);
      squares = S::fma(code, code, squares);
      products = S::fma(code, columns_[column], products);
    });
    const Floats mean_code = S::mul(codes, share);
    if constexpr (!symmetric) {
      squares = S::sub(squares, S::mul(mean_code, codes));
      products = S::sub(products, S::mul(mean_code, total_));
    }
    const Floats scale = S::if_less(zero, squares, S::div(products, squares), zero);
    const Floats offset = S::sub(S::mul(total_, share), S::mul(scale, S::add(mean_code, S::set(middle_code))));

    // The squared error is a constant minus `explained`, so the largest wins.
    const Floats explained = S::mul(scale, products);
    best_ = {S::if_less(explained_, explained, scale, best_.scale),
             S::if_less(explained_, explained, offset, best_.offset)};
    explained_ = S::max(explained_, explained);
  }

  const Columns& columns_;
  Floats total_ = S::set(0.0F);
  Grid best_{S::set(0.0F), S::set(0.0F)};
  Floats explained_ = S::set(-1.0F);
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
