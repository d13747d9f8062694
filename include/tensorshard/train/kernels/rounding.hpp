// Rounding floats to fewer bits, and back.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "tensorshard/kernels/integer_format.hpp"
#include "tensorshard/train/kernels/panels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

template <class S>
class Rounding final : public RoundingKernel {
 public:
  void widen(std::span<const BFloat16> row, float* out) const override { widen_row<S>(row, out); }
  void narrow(std::span<const float> row, BFloat16* out) const override {
    if constexpr (S::bf16_products) {
      for_vectors<S>(row.size(), [&](auto at) { at.store(out, at.load(row.data())); });
    } else {
      FloatFormat<S, BFloat16>::narrow(row, out);
    }
  }

  [[nodiscard]] Extremes extremes(std::span<const float> row) const override {
    auto low = S::set(row[0]), high = low;
    for_vectors<S>(row.size(), [&](auto at) {
      low = S::min(low, at.load(row.data(), row[0]));
      high = S::max(high, at.load(row.data(), row[0]));
    });
    return {-S::maximum(S::sub(S::set(0.0F), low)), S::maximum(high)};
  }

  void round_to_grid(std::span<const float> row, const Grid& grid, float* out) const override {
    const auto zero = S::set(grid.zero), step = S::set(grid.step);
    for_vectors<S>(row.size(), [&](auto at) {
      const auto code = clamp<S>(S::div(S::sub(at.load(row.data()), zero), step), grid.first_code, grid.last_code);
      at.store(out, S::add(S::pinned(S::mul(round_to_integer<S>(code), step)), zero));
    });
  }

  void round_to_format(MatrixView<float> rows, size_t bits) const override {
    (bits == 4 ? round_trip<4> : bits == 6 ? round_trip<6> : round_trip<8>)(rows);
  }

 private:
  template <unsigned Bits>
  static void round_trip(MatrixView<float> rows) {
    using Format = IntegerFormat<S, Bits>;
    std::vector<float> padded(panel_rows * rows.columns);
    std::vector<std::byte> panel(Format::panel_bytes(rows.columns));
    for_steps({0, rows.rows}, panel_rows, [&](Range few) {
      for (const size_t row : indices(few)) std::ranges::copy(rows[row], &padded[(row - few.first) * rows.columns]);
      Format::pack({padded.data(), panel_rows, rows.columns, rows.columns}, panel.data());
      for (const size_t row : indices(few)) Format::unpack_row(panel.data(), row - few.first, rows[row]);
    });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
