// Reading a rank's slices and packing them, a few panels at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/memory.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// One thread's share of the work. It packs the panels that it will later multiply, so it touches their pages first.
class Loader {
 public:
  Loader(const TensorSource& source, size_t thread, size_t threads)
      : source_(source), thread_(thread), threads_(threads) {}

  void load_floats(const LoadList& list) const {
    for (const size_t index : indices(even_part(list.floats.size(), threads_, thread_))) {
      const auto& [tensor, slice, out] = list.floats[index];
      source_.read(tensor, slice, {out, slice.rows.size(), slice.columns.size(), slice.columns.size()});
    }
  }

  /// Comes after all threads have loaded their floats. Calls `advance` with the bytes that it has newly filled.
  void load_matrices(const LoadList& list, FunctionRef<void(size_t bytes)> advance) {
    for (const MatrixLoad& matrix : list.matrices) {
      if (matrix.input_gain != nullptr) choose_outliers(matrix);
      const Range mine = even_part(matrix.part_panels, threads_, thread_);
      const size_t slab = slab_panels(matrix);
      for (size_t first = mine.first; first < mine.last; first += slab) {
        const Range panels{first, std::min(first + slab, mine.last)};
        for (size_t part = 0; part < matrix.parts.size(); ++part) load_slab(matrix, part, panels);
        advance(matrix.bytes() / matrix.part_panels * panels.size());
      }
    }
  }

 private:
  /// As float32, a slab should stay in L2. A transposed one is wider, for there a row is a read call of its own.
  [[nodiscard]] size_t slab_panels(const MatrixLoad& matrix) const {
    if (!matrix.parts[0].empty() && source_.transposed(matrix.parts[0][0].weight)) return 16;
    return std::max<size_t>(1, 2048 / std::max<size_t>(matrix.columns.size(), 1));
  }

  void load_slab(const MatrixLoad& matrix, size_t part, Range panels) {
    const Range rows = scaled(panels, panel_rows);
    const size_t depth = matrix.columns.size();
    const size_t stride = spread_pitch(depth * sizeof(float)) / sizeof(float);
    slab_.resize(std::max(slab_.size(), rows.size() * stride));
    biases_.assign(rows.size(), 0.0F);
    const MatrixView<float> slab{slab_.data(), rows.size(), depth, stride};

    size_t filled = 0;
    const auto pad_to = [&](size_t row) {
      std::fill(slab_.data() + filled * stride, slab_.data() + row * stride, 0.0F);
    };
    for (const RowRun& run : matrix.parts[part]) {
      const Range present = intersect(rows, shifted({0, run.rows.size()}, run.place));
      if (present.empty()) continue;
      const Range from = shifted({present.first - run.place, present.last - run.place}, run.rows.first);
      const Range to{present.first - rows.first, present.last - rows.first};
      pad_to(to.first);
      read_rows(run.weight, {from, matrix.columns}, slab.block(to, {0, depth}));
      if (run.bias != no_tensor) source_.read(run.bias, {from, {0, 1}}, {&biases_[to.first], to.size(), 1, 1});
      filled = to.last;
    }
    pad_to(rows.size());

    for (size_t index = 0; index < panels.size(); ++index) {
      const size_t place = (panels.first + index) * matrix.parts.size() + part;
      const MatrixView<const float> panel = slab.block(scaled({index, index + 1}, panel_rows), {0, depth});
      matrix.kernel->pack(panel, matrix.weights + place * matrix.kernel->panel_bytes(depth));
      if (matrix.bias != nullptr)
        std::copy_n(&biases_[index * panel_rows], panel_rows, matrix.bias + place * panel_rows);
      if (matrix.row_lengths != nullptr) measure_rows(panel, matrix.row_lengths + place * panel_rows);
      if (matrix.input_gain != nullptr)
        copy_outliers(panel, matrix.outlier_weights + place * outlier_columns * panel_rows);
    }
  }

  /// `slice` is of the matrix as [out, in], however it is stored.
  void read_rows(TensorId tensor, Block slice, MatrixView<float> out) {
    if (!source_.transposed(tensor)) return source_.read(tensor, slice, out);
    turned_.resize(out.rows * out.columns);
    source_.read(tensor, {slice.columns, slice.rows}, {turned_.data(), out.columns, out.rows, out.rows});
    for (size_t column = 0; column < out.columns; ++column) {
      for (size_t row = 0; row < out.rows; ++row) out[row][column] = turned_[column * out.rows + row];
    }
  }

  void choose_outliers(const MatrixLoad& matrix) {
    std::vector<float> gains(matrix.input_gain, matrix.input_gain + matrix.columns.size());
    for (float& gain : gains) gain = std::abs(gain);
    for (std::uint32_t& feature : outliers_) {
      feature = static_cast<std::uint32_t>(std::max_element(gains.begin(), gains.end()) - gains.begin());
      gains[feature] = -1;
    }
    if (thread_ == 0) std::copy(outliers_.begin(), outliers_.end(), matrix.outlier_features);
  }

  void copy_outliers(MatrixView<const float> panel, Float16* out) const {
    for (const std::uint32_t feature : outliers_) {
      for (size_t row = 0; row < panel_rows; ++row) *out++ = Float16(panel[row][feature]);
    }
  }

  static void measure_rows(MatrixView<const float> rows, float* lengths) {
    for (size_t row = 0; row < rows.rows; ++row) {
      double squares = 0;
      for (const double weight : rows[row]) squares += weight * weight;
      lengths[row] = static_cast<float>(std::sqrt(squares));
    }
  }

  const TensorSource& source_;
  size_t thread_;
  size_t threads_;
  std::vector<float> slab_;
  std::vector<float> turned_;
  std::vector<float> biases_;
  std::array<std::uint32_t, outlier_columns> outliers_{};
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
