// Products with a frozen matrix: inference's own on the way there, and with its unpacked rows on the way back.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "tensorshard/train/operations/context.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The rows of one input, which matrices of one format take in the same form.
class PackedProducts {
 public:
  explicit PackedProducts(const Context& context) : context_(context) {}

  /// out = x Wᵀ + bias. `bias` is null, or may be read to the end of its last panel.
  void multiply(MatrixView<const float> x, const PackedMatrix& matrix, const float* bias, MatrixView<float> out) {
    prepare(x, matrix);
    MatrixPool& pool = context_.tape.pool;
    const bool ragged = matrix.rows % panel_rows != 0;
    const Matrix padded = ragged ? pool.take(x.rows, matrix.panel_count() * panel_rows) : Matrix{out};
    const Matrix scratch =
        pool.take(context_.team.size(), divide_up(matrix.kernel->scratch_bytes(x.columns), sizeof(float)));
    const size_t grain = context_.kernels.products.column_grain();
    context_.team.split_blocks(x.rows, padded.columns, grain, 1, [&](Block block, size_t thread) {
      const size_t first = block.rows.first;
      matrix.kernel->multiply(
          {.weights = matrix.panels,
           .depth = matrix.depth,
           .inputs = {reinterpret_cast<const std::byte*>(operands_[first].data()), operands_.stride * sizeof(float),
                      block.rows.size()},
           .out = padded.block(block.rows, {0, padded.columns}),
           .bias = bias,
           .outliers = matrix.outliers.empty() ? Outliers{}
                                               : Outliers{matrix.outliers.data(), &outliers_[first * outlier_columns]},
           .scratch = reinterpret_cast<std::byte*>(scratch[thread].data())},
          {block.columns.first / panel_rows, block.columns.last / panel_rows});
    });
    if (!ragged) return;
    context_.team.for_rows(x.rows,
                           [&](size_t row) { std::copy_n(padded[row].begin(), out.columns, out[row].begin()); });
  }

  /// dx = dy W, or dx += dy W.
  static void pass_back(const Context& context, ParameterId weight, const Factor& dy, Target dx) {
    constexpr size_t slab_rows = 768;
    const PackedMatrix& matrix = *context.views[weight].packed;
    const ProductKernel& products = context.team.products(context.narrows(weight));
    const bool as_encoded = matrix.kernel->encoding() == products.encoding();
    const size_t element_bytes = as_encoded && context.narrows(weight) ? sizeof(BFloat16) : sizeof(float);
    const Matrix slab = context.tape.pool.take(std::min(slab_rows, matrix.rows),
                                               divide_up(matrix.depth * element_bytes, sizeof(float)));
    for_steps({0, matrix.rows}, slab_rows, [&](Range rows) {
      context.team.split(rows.size(), panel_rows, [&](Range part) {
        for_steps(part, panel_rows, [&](Range few) {
          const size_t first = rows.first + few.first;
          const MatrixView<float> out = slab.block(few, {0, slab.columns});
          as_encoded ? products.unpack(matrix.panel_of(first), out) : matrix.unpack_with_outliers(first, out);
        });
      });
      const Factor unpacked{reinterpret_cast<const std::byte*>(slab.data), rows.size(), matrix.depth,
                            slab.stride * sizeof(float) / element_bytes, element_bytes};
      context.multiply(weight, dy.block({0, dy.rows}, rows), unpacked, dx);
      dx.add = true;
    });
  }

 private:
  void prepare(MatrixView<const float> x, const PackedMatrix& matrix) {
    if (matrix.kernel == kernel_ && x.data == source_) return;
    kernel_ = matrix.kernel;
    source_ = x.data;
    operands_ = context_.tape.pool.take(x.rows, divide_up(kernel_->operand_bytes(x.columns), sizeof(float)));
    outliers_.resize(matrix.outliers.empty() ? 0 : x.rows * outlier_columns);
    context_.team.split(x.rows, 1, [&](Range rows) {
      std::vector<float> rest;
      for (const size_t row : indices(rows)) {
        if (!outliers_.empty()) rest.assign(x[row].begin(), x[row].end());
        for (size_t column = 0; !outliers_.empty() && column < outlier_columns; ++column)
          outliers_[row * outlier_columns + column] = std::exchange(rest[matrix.outlier_features[column]], 0.0F);
        kernel_->prepare(outliers_.empty() ? x[row] : rest, {0, x.columns},
                         reinterpret_cast<std::byte*>(operands_[row].data()));
      }
    });
  }

  const Context& context_;
  const MatmulKernel* kernel_ = nullptr;
  const float* source_ = nullptr;
  Matrix operands_{};
  std::vector<float> outliers_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
