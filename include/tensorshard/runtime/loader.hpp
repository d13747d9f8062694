// Filling a rank's weights from its load list.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/runtime/head_extras.hpp"
#include "tensorshard/runtime/offload/disk_stream.hpp"
#include "tensorshard/runtime/packer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One thread's share of the work. It packs the panels that it will later multiply, so it touches their pages first.
class Loader {
 public:
  /// `advance` is called with the bytes of panels that have newly been filled.
  Loader(const TensorSource& source, Spill& spill, size_t thread, size_t threads,
         FunctionRef<void(size_t bytes)> advance)
      : source_(source), packer_(source, &spill), thread_(thread), threads_(threads), advance_(advance) {}

  /// The matrices that are not resident go to `stream`.
  void load(const LoadList& list, const DiskStream* stream) {
    for (const size_t index : indices(even_part(list.floats.size(), threads_, thread_))) {
      source_.read_whole(list.floats[index], list.weights.floats[list.floats[index]]);
    }
    for (const MatrixLoad& matrix : list.matrices) {
      const Range mine = even_part(matrix.part_panels, threads_, thread_);
      if (matrix.weights != nullptr) load_panels(matrix, mine);
      if (matrix.bias != nullptr) load_biases(matrix, mine);
      if (matrix.row_scales != nullptr)
        std::fill_n(matrix.row_scales + mine.first * panel_rows, mine.size() * panel_rows, matrix.spec.scale);
      if (matrix.has_extras() && matrix.part_panels > 0) load_extras(matrix, mine);
    }
    if (stream != nullptr) write_chunks(list, *stream);
  }

 private:
  void load_panels(const MatrixLoad& matrix, Range mine) {
    const size_t step_bytes = matrix.step_bytes();
    for_steps(mine, std::max<size_t>(1, chunk_bytes / std::max<size_t>(step_bytes, 1)), [&](Range panels) {
      packer_.pack(matrix, panels, matrix.weights + panels.first * step_bytes);
      advance_(panels.size() * step_bytes);
    });
  }

  void write_chunks(const LoadList& list, const DiskStream& stream) {
    const ChunkTable& table = stream.table();
    const Buffer staging(table.largest());
    for (size_t index = thread_; index < table.chunks.size(); index += threads_) {
      const Chunk& chunk = table.chunks[index];
      const MatrixLoad& matrix = list.matrices[chunk.matrix];
      const Range panels{chunk.panels.first / matrix.parts.size(), chunk.panels.last / matrix.parts.size()};
      packer_.pack(matrix, panels, staging.data());
      stream.write(chunk, staging.data());
      advance_(panels.size() * matrix.step_bytes());
    }
  }

  void load_biases(const MatrixLoad& matrix, Range panels) const {
    for (size_t part = 0; part < matrix.parts.size(); ++part) {
      std::vector<float> biases(panels.size() * panel_rows);
      for_runs(matrix.parts[part], scaled(panels, panel_rows), [&](const RowRun& run, Range from, Range to) {
        if (run.bias != no_parameter) source_.read(run.bias, {from, {0, 1}}, {&biases[to.first], to.size(), 1, 1});
      });
      for (const size_t panel : indices(panels)) {
        std::copy_n(&biases[(panel - panels.first) * panel_rows], panel_rows,
                    matrix.bias + (panel * matrix.parts.size() + part) * panel_rows);
      }
    }
  }

  void load_extras(const MatrixLoad& head, Range mine) const {
    const HeadExtras extras(source_, head);
    if (thread_ == 0 && head.outlier_features != nullptr) std::ranges::copy(extras.features(), head.outlier_features);
    for_runs(head.parts[0], scaled(mine, panel_rows), [&](const RowRun&, Range rows, Range) {
      const size_t first = mine.first * panel_rows;
      if (head.spec.normalized) {
        const std::span scales(head.row_scales + first, rows.size());
        extras.read_lengths(rows, scales.data());
        for (float& scale : scales) scale = head.spec.scale / std::max(scale, 1e-12F);
      }
      if (head.outlier_weights == nullptr) return;
      std::vector<Float16> outliers(rows.size() * outlier_columns);
      extras.read_outliers(rows, outliers.data());
      for (size_t index = 0; index < outliers.size(); ++index) {
        const size_t row = first + index / outlier_columns, column = index % outlier_columns;
        head.outlier_weights[(row / panel_rows * outlier_columns + column) * panel_rows + row % panel_rows] =
            outliers[index];
      }
    });
  }

  const TensorSource& source_;
  Packer packer_;
  size_t thread_;
  size_t threads_;
  FunctionRef<void(size_t)> advance_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
