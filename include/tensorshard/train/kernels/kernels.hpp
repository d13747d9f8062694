// The kernels of training, with the SIMD policy erased. Each call runs on one thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// One side of a matrix product: float32 or bfloat16, read as stored or transposed.
struct Factor {
  const std::byte* data = nullptr;
  size_t rows = 0;  ///< Rows and columns are counted after any transposition.
  size_t columns = 0;
  size_t stride = 0;
  size_t element_bytes = sizeof(float);
  bool transposed = false;

  template <class T>
  static Factor of(MatrixView<T> matrix) {
    return {reinterpret_cast<const std::byte*>(matrix.data), matrix.rows, matrix.columns, matrix.stride, sizeof(T)};
  }

  [[nodiscard]] Factor transpose() const { return {data, columns, rows, stride, element_bytes, !transposed}; }

  [[nodiscard]] Factor block(Range row_range, Range column_range) const {
    const size_t start =
        transposed ? column_range.first * stride + row_range.first : row_range.first * stride + column_range.first;
    return {data + start * element_bytes, row_range.size(), column_range.size(), stride, element_bytes, transposed};
  }

  /// The matrix as it is in memory, without the transposition.
  template <class T>
  [[nodiscard]] MatrixView<const T> stored() const {
    return {reinterpret_cast<const T*>(data), transposed ? columns : rows, transposed ? rows : columns, stride};
  }
};

/// Where a result goes. The first writer of a gradient overwrites it, which saves a pass to clear it.
struct Target {
  MatrixView<float> matrix;
  bool add = false;

  /// The matrix, zeroed first unless `add`: for a writer that can only accumulate.
  [[nodiscard]] MatrixView<float> cleared() const {
    for (size_t row = 0; !add && row < matrix.rows; ++row) std::ranges::fill(matrix[row], 0.0F);
    return matrix;
  }
};

class ProductKernel {
 public:
  /// A result is best cut at multiples of this many columns.
  [[nodiscard]] virtual size_t column_grain() const = 0;
  [[nodiscard]] virtual size_t scratch_bytes() const = 0;
  /// out = a b, or out += a b. Each output is summed in one order, whatever block it is part of. `a` may be bfloat16
  /// only if the products are, and then a zero must follow each stored row of odd length.
  virtual void multiply(const Factor& a, const Factor& b, const Target& out, std::byte* scratch) const = 0;

  /// That of the matrices of inference whose panels are the same as these products'.
  [[nodiscard]] virtual std::string_view encoding() const = 0;
  /// Writes the rows of such a panel as they are encoded, so that a column of `rows` is 32 bits of them.
  virtual void unpack(const std::byte* panel, MatrixView<float> rows) const = 0;

 protected:
  ~ProductKernel() = default;
};

struct Extremes {
  float low = 0, high = 0;
};

/// The values zero + step * code, for whole codes from the first to the last.
struct Grid {
  float zero, step, first_code, last_code;
};

class RoundingKernel {
 public:
  virtual void widen(std::span<const BFloat16> row, float* out) const = 0;
  virtual void narrow(std::span<const float> row, BFloat16* out) const = 0;
  /// `row` must not be empty.
  [[nodiscard]] virtual Extremes extremes(std::span<const float> row) const = 0;
  /// Ties go to the even code. `out` may be `row`.
  virtual void round_to_grid(std::span<const float> row, const Grid& grid, float* out) const = 0;
  /// To what inference's integer format of 4, 6 or 8 bits holds for them.
  virtual void round_to_format(MatrixView<float> rows, size_t bits) const = 0;

 protected:
  ~RoundingKernel() = default;
};

/// Functions of single rows. A `_backward` turns the gradient of the output into that of the input.
class DerivativeKernel {
 public:
  /// out = f(row), or with `gated` f(first half) * second half.
  virtual void activate(Activation function, bool gated, const float* row, std::span<float> out) const = 0;
  /// Replaces `row` with its gradient.
  virtual void activate_backward(Activation function, bool gated, float* row,
                                 std::span<const float> gradient) const = 0;

  /// In place. Also adds the row's share of the gradients of the gain and the bias.
  virtual void normalize_backward(const float* row, const NormWeights& norm, std::span<float> gradient, float* gain_sum,
                                  float* bias_sum) const = 0;

  /// row = total * softmax(scale * row). Returns the logarithm of the denominator.
  virtual float softmax(std::span<float> row, float scale, float total) const = 0;
  /// Replaces the gradient of the probabilities with that of the scores.
  virtual void softmax_backward(const float* probabilities, float scale, std::span<float> gradient) const = 0;

 protected:
  ~DerivativeKernel() = default;
};

/// One step of Adam: p = keep * p - rate * first_scale * m / (second_scale * sqrt(v) + epsilon).
struct AdamStep {
  float beta1, first_gain;   ///< m = beta1 * m + first_gain * g
  float beta2, second_gain;  ///< v = beta2 * v + second_gain * g * g
  float first_scale, second_scale, epsilon;
  float rate, keep;
  float limit;  ///< Bounds the quotient while the variance is frozen.
};

/// Arrays of `count` elements.
struct AdamArrays {
  size_t count;
  const float* gradient;
  float* first;
  float* second;
  float* master;
  BFloat16* rounded;  ///< If not null, receives the new masters.
};

/// Signs are packed in words of this many: 1 for not negative, and the first element of each byte in its top bit.
inline constexpr size_t word_signs = 16;
constexpr size_t sign_bytes(size_t count) { return divide_up(count, word_signs) * (word_signs / 8); }

class UpdateKernel {
 public:
  virtual void adam(const AdamStep& step, const AdamArrays& arrays) const = 0;
  /// Only m = beta1 * m + first_gain * g.
  virtual void add_momentum(const AdamStep& step, const AdamArrays& arrays) const = 0;
  /// Only the step of p. Where v is zero, so is m.
  virtual void frozen_adam(const AdamStep& step, const AdamArrays& arrays) const = 0;

  /// Packs the signs of `values`, and leaves in them the compression error, values - scale * signs.
  virtual void take_signs(std::span<float> values, float scale, std::byte* signs) const = 0;
  /// values = scale * signs, or values += scale * signs.
  virtual void put_signs(const std::byte* signs, float scale, std::span<float> values, bool add) const = 0;

 protected:
  ~UpdateKernel() = default;
};

struct Kernels {
  const ProductKernel& products;
  const ProductKernel* bf16_products;  ///< Null unless the CPU has them.
  const RoundingKernel& rounding;
  const RowKernel& rows;
  const DerivativeKernel& derivatives;
  const UpdateKernel& updates;
  std::string_view instruction_set;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
