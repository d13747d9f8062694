// The arithmetic of LoRA and DoRA on weights, a few rows at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "tensorshard/checkpoint/adapter/adapter_file.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Reads whole rows of a matrix.
using ReadRows = FunctionRef<void(Range rows, MatrixView<float> out)>;

/// One module's scale * BA, as the product of `left` and `right`. A row's bits do not depend on the rows read with it.
class LowRank {
 public:
  /// If `transposed`, the matrix is [inputs, outputs], like an embedding.
  [[gnu::cold]] LowRank(const Checkpoint& adapter, const Lora& lora, bool transposed)
      : transposed_(transposed),
        rank_(lora.rank),
        rows_(transposed ? lora.inputs : lora.outputs),
        columns_(transposed ? lora.outputs : lora.inputs),
        left_(rows_ * rank_),
        right_(rank_ * round_up(columns_, block)) {
    const auto read = [&](const std::string& name, MatrixView<float> out) {
      if (!transposed) return adapter.read(name, {{0, out.rows}, {0, out.columns}}, out);
      std::vector<float> values(out.rows * out.columns);
      const MatrixView<float> stored{values.data(), out.columns, out.rows, out.rows};
      adapter.read(name, {{0, stored.rows}, {0, stored.columns}}, stored);
      transpose(stored, out);
    };
    read(transposed ? lora.a : lora.b, {left_.data(), rows_, rank_, rank_});
    read(transposed ? lora.b : lora.a, {right_.data(), rank_, columns_, right().stride});
    for (float& value : left_) value *= lora.scale;
    if (lora.magnitudes.empty()) return;
    magnitudes_.resize(lora.outputs);
    adapter.read(lora.magnitudes, {{0, lora.outputs}, {0, 1}}, {magnitudes_.data(), lora.outputs, 1, 1});
  }

  [[nodiscard]] MatrixView<const float> left() const { return {left_.data(), rows_, rank_, rank_}; }
  [[nodiscard]] MatrixView<const float> right() const {
    return {right_.data(), rank_, columns_, round_up(columns_, block)};
  }

  /// Adds `rows` of the product to `out`.
  void add_to(Range rows, MatrixView<float> out) const {
    for (size_t row = 0; row < out.rows; ++row) {
      const std::span<const float> factors = left()[rows.first + row];
      for (size_t first = 0; first < columns_; first += block) {
        std::array<float, block> sums{};
        for (size_t inner = 0; inner < rank_; ++inner) {
          const float* terms = right()[inner].data() + first;
#pragma GCC unroll 32
          for (size_t column = 0; column < block; ++column) sums[column] += factors[inner] * terms[column];
        }
        for (size_t column = first; column < std::min(first + block, columns_); ++column)
          out[row][column] += sums[column - first];
      }
    }
  }

  /// What DoRA multiplies each of `outputs` by, once the product is added to the weights that `read` gives.
  /// Empty without DoRA.
  [[nodiscard]] std::vector<float> dora_factors(Range outputs, ReadRows read) const {
    if (magnitudes_.empty()) return {};
    std::vector<double> squares(transposed_ ? columns_ : rows_);
    std::vector<float> values(slab_rows * columns_);
    for_steps(transposed_ ? Range{0, rows_} : outputs, slab_rows, [&](Range rows) {
      const MatrixView<float> slab{values.data(), rows.size(), columns_, columns_};
      read(rows, slab);
      add_to(rows, slab);
      for (const size_t row : indices(rows)) {
        size_t column = 0;
        for (const double weight : slab[row - rows.first]) squares[transposed_ ? column++ : row] += weight * weight;
      }
    });
    std::vector<float> factors;
    for (const size_t output : indices(outputs))
      factors.push_back(static_cast<float>(magnitudes_[output] / std::max(std::sqrt(squares[output]), 1e-30)));
    return factors;
  }

 private:
  static constexpr size_t block = 32;  // Columns whose sums stay in registers.
  static constexpr size_t slab_rows = 256;

  bool transposed_;
  size_t rank_, rows_, columns_;
  std::vector<float> left_, right_, magnitudes_;
};

/// A matrix with a module's LoRA or DoRA folded in.
class FoldedMatrix {
 public:
  /// DoRA reads all the weights once here.
  [[gnu::cold]] FoldedMatrix(const Checkpoint& adapter, const Lora& lora, bool transposed, ReadRows weights)
      : update_(adapter, lora, transposed),
        transposed_(transposed),
        factors_(update_.dora_factors({0, lora.outputs}, weights)) {}

  /// `values` holds `rows` of the weights, and afterwards those of the result.
  void apply(Range rows, MatrixView<float> values) const {
    update_.add_to(rows, values);
    for (size_t row = 0; !factors_.empty() && row < values.rows; ++row) {
      for (size_t column = 0; column < values.columns; ++column)
        values[row][column] *= factors_[transposed_ ? column : rows.first + row];
    }
  }

 private:
  LowRank update_;
  bool transposed_;
  std::vector<float> factors_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
