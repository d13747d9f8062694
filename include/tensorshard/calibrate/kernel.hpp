// The kernel of calibration, with the SIMD policy erased.
#pragma once

#include <array>
#include <span>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

/// The bits of a code, in each encoding that calibration chooses from.
inline constexpr std::array code_widths{4U, 6U, 8U};

/// One group of `panel_rows` rows, after its rotation.
struct GroupTask {
  MatrixView<const float> weights;
  /// U and D, where U D U^T weighs the group's errors and U is unit lower triangular. D lies on the diagonal.
  MatrixView<const float> factor;
  MatrixView<float> rounded;      ///< Gets what the codes stand for. It may be `weights`.
  MatrixView<std::byte> records;  ///< Gets a `GroupRecord` for each row.
  float* losses = nullptr;        ///< Each row's weighted squared error is added to these.
};

class RoundingKernel {
 public:
  /// Rotates each group of a row of whole groups.
  virtual void rotate(std::span<float> row) const = 0;
  virtual void round(unsigned bits, const GroupTask& task) const = 0;

 protected:
  ~RoundingKernel() = default;
};

/// That of the instruction set that `tensorshard::compiled` has chosen.
const RoundingKernel& dispatched_rounding();

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
