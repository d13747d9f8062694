// Filling a rank's part of an adapter.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "tensorshard/checkpoint/adapter/low_rank.hpp"
#include "tensorshard/runtime/adapters/binding.hpp"
#include "tensorshard/runtime/adapters/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One thread's share of the work. The memory starts as zeros, and the model's own weights have been loaded.
class AdapterLoader {
 public:
  AdapterLoader(const ParameterTable& table, const TensorSource& source, const BoundAdapter& adapter,
                const RankWeights& model, size_t thread, size_t threads)
      : table_(table), source_(source), adapter_(adapter), model_(model), thread_(thread), threads_(threads) {}

  [[gnu::cold]] void load(const AdapterLayout& layout) {
    for (const auto& [id, values] : layout.floats) {
      if (takes_task()) load_floats(id, values);
    }
    for (const AdaptedSlice& slice : layout.matrices) {
      if (slice.change.format != nullptr) load_panels(slice, &BoundAdapter::of_multiplied);
      if (slice.change.rank > 0 && takes_task()) load_terms(slice);
      if (slice.bias != nullptr && takes_task()) load_biases(slice);
    }
    if (layout.embedding.change.format != nullptr) load_panels(layout.embedding, &BoundAdapter::of);
    if (layout.embedding.change.rank > 0 && takes_task()) load_embedding_term(layout.embedding);
  }

 private:
  using ChangeOf = const TensorChange& (BoundAdapter::*)(ParameterId) const;

  bool takes_task() { return tasks_++ % threads_ == thread_; }
  [[nodiscard]] const Checkpoint& tensors() const { return *adapter_.file.weights; }

  /// Whole rows of a parameter as [out, in], before LoRA: the saved ones, or else the model's.
  void read(ParameterId id, const TensorChange& change, Range rows, MatrixView<float> out) const {
    const Block block{rows, {0, out.columns}};
    if (change.saved.empty()) return source_.read_rows(id, block, out);
    std::vector<Parameter> saved{table_.parameters[id]};
    saved[0].name = change.saved;
    TensorSource(&tensors(), saved, "", adapter_.file.folder).read_rows(0, block, out);
  }

  /// Where a row of one part lies among the rows of all the panels.
  static size_t interleaved(const Linear& linear, size_t part, size_t row) {
    return (row / panel_rows * linear.fold() + part) * panel_rows + row % panel_rows;
  }

  [[gnu::cold]] void load_floats(ParameterId id, float* values) const {
    const TensorChange& change = adapter_.of(id);
    const Parameter& parameter = table_.parameters[id];
    const MatrixView<float> all{values, parameter.rows(), parameter.columns(), parameter.columns()};
    const auto weights = [&](Range rows, MatrixView<float> out) { read(id, change, rows, out); };
    weights({0, all.rows}, all);
    if (change.lora)
      FoldedMatrix(tensors(), *change.lora, change.lora->of_embedding, weights).apply({0, all.rows}, all);
  }

  [[gnu::cold]] void load_panels(const AdaptedSlice& slice, ChangeOf change_of) const {
    const MatrixSpec& spec = table_.matrices[slice.matrix];
    const Linear& linear = model_.matrices[slice.matrix];
    const MatmulKernel& kernel = *slice.change.format;
    const size_t width = spec.split.inputs.width;
    const bool is_head = slice.outlier_weights != nullptr;
    std::vector<float> values(panel_rows * width);
    const MatrixView<float> rows{values.data(), panel_rows, width, width};
    for (const size_t panel : indices(even_part(slice.columns.empty() ? 0 : linear.panels, threads_, thread_))) {
      std::ranges::fill(values, 0.0F);
      const Range wanted = shifted({0, panel_rows}, linear.rows.first + panel / linear.fold() * panel_rows);
      for_runs(spec.parts[panel % linear.fold()], intersect(wanted, linear.rows),
               [&](const RowRun& run, Range from, Range to) {
                 read(run.weight, (adapter_.*change_of)(run.weight), from, rows.block(to, {0, width}));
               });
      kernel.pack(rows.block({0, panel_rows}, slice.columns),
                  slice.weights + panel * kernel.panel_bytes(slice.columns.size()));
      for (size_t row = 0; is_head && row < panel_rows; ++row) {
        for (size_t column = 0; linear.outlier_features != nullptr && column < outlier_columns; ++column) {
          slice.outlier_weights[(panel * outlier_columns + column) * panel_rows + row] =
              Float16(rows[row][linear.outlier_features[column]]);
        }
        if (spec.head && spec.head->normalized)
          slice.scale[panel * panel_rows + row] = spec.head->scale / length_of(rows[row]);
      }
    }
  }

  static float length_of(std::span<const float> row) {
    double squares = 0;
    for (const double weight : row) squares += weight * weight;
    return std::max(static_cast<float>(std::sqrt(squares)), 1e-12F);
  }

  /// The modules of a part lie side by side in its rank, and each has zeros in the rows of the others.
  [[gnu::cold]] void load_terms(const AdaptedSlice& slice) const {
    const MatrixSpec& spec = table_.matrices[slice.matrix];
    const Linear& linear = model_.matrices[slice.matrix];
    if (slice.scale != nullptr) std::fill_n(slice.scale, linear.panels * panel_rows, spec.head ? spec.head->scale : 1);
    for (size_t part = 0; part < spec.parts.size(); ++part) {
      size_t offset = 0;
      for (const RowRun& module : modules_of(spec.parts[part])) {
        const TensorChange& change = adapter_.of_multiplied(module.weight);
        if (!change.lora) continue;
        const LowRank term(tensors(), *change.lora, /*transposed=*/false);
        for (size_t inner = 0; inner < change.lora->rank; ++inner) {
          std::copy_n(term.right()[inner].data() + linear.inputs.first, linear.inputs.size(),
                      slice.down + (part * slice.change.rank + offset + inner) * linear.inputs.size());
        }
        for_runs(spec.parts[part], linear.rows, [&](const RowRun& run, Range from, Range to) {
          if (run.weight != module.weight) return;
          const std::vector<float> factors =
              term.dora_factors(from, [&](Range rows, MatrixView<float> out) { read(run.weight, change, rows, out); });
          for (size_t index = 0; index < from.size(); ++index) {
            const size_t row = interleaved(linear, part, to.first + index);
            float* up = slice.up + (row / panel_rows * slice.change.rank + offset) * panel_rows + row % panel_rows;
            for (const float weight : term.left()[from.first + index]) *std::exchange(up, up + panel_rows) = weight;
            if (!factors.empty()) slice.scale[row] *= factors[index];
          }
        });
        offset += change.lora->rank;
      }
    }
  }

  [[gnu::cold]] void load_biases(const AdaptedSlice& slice) const {
    const MatrixSpec& spec = table_.matrices[slice.matrix];
    const Linear& linear = model_.matrices[slice.matrix];
    for (size_t part = 0; part < spec.parts.size(); ++part) {
      for_runs(spec.parts[part], linear.rows, [&](const RowRun& run, Range from, Range to) {
        std::vector<float> biases(from.size());
        read(run.bias, adapter_.of(run.bias), from, {biases.data(), from.size(), 1, 1});
        for (const size_t row : indices(to)) slice.bias[interleaved(linear, part, row)] = biases[row - to.first];
      });
    }
  }

  [[gnu::cold]] void load_embedding_term(const AdaptedSlice& slice) const {
    const ParameterId id = table_.matrices[0].parts[0][0].weight;
    const TensorChange& change = adapter_.of(id);
    const Range ids = model_.matrices[0].rows;
    if (!change.lora) return;
    const LowRank term(tensors(), *change.lora, /*transposed=*/true);
    const size_t rank = slice.change.rank, width = term.right().columns;
    std::copy_n(term.left().data + ids.first * rank, ids.size() * rank, slice.up);
    for (size_t inner = 0; inner < rank; ++inner) std::ranges::copy(term.right()[inner], slice.down + inner * width);
    std::ranges::copy(
        term.dora_factors({0, width}, [&](Range rows, MatrixView<float> out) { read(id, change, rows, out); }),
        slice.scale);
  }

  const ParameterTable& table_;
  const TensorSource& source_;
  const BoundAdapter& adapter_;
  const RankWeights& model_;
  size_t thread_, threads_;
  size_t tasks_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
