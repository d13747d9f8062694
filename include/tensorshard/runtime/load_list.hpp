// What one rank must read, and where it goes: the parameter table, cut by its split rules. Making it takes no I/O.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/graph/graph.hpp"
#include "tensorshard/runtime/execute/weights.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A final norm may blow a few features up to hundreds of times the rest. Through quantised or bfloat16 columns they
/// would drown the logits in noise, so such a head keeps them apart.
inline bool keeps_outliers(const MatmulKernel& format, size_t width) {
  return format.encoding() != "F32" && width >= outlier_columns;
}

/// A rank's slice of a `MatrixSpec`, which may be empty.
struct MatrixLoad {
  const MatmulKernel* kernel = nullptr;
  std::vector<std::vector<RowRun>> parts;  ///< One matrix, or gate and up, whose panels then alternate.
  size_t part_panels = 0;
  Range columns;
  MatrixUse use = MatrixUse::every_pass;
  std::optional<size_t> layer{};
  std::byte* weights = nullptr;  ///< Null if it is not resident.
  float* bias = nullptr;

  // A head may have a scale for each row. These stay apart from the weights, which a tied embedding also reads.
  HeadSpec spec{};
  float* row_scales = nullptr;
  // With `spec.input_gain`, it lists the columns that this gain amplifies most, and copies them in float16.
  std::uint32_t* outlier_features = nullptr;
  Float16* outlier_weights = nullptr;
  bool on_host = true;  ///< As in `MatrixSpec`.

  [[nodiscard]] bool has_extras() const { return spec.normalized || spec.input_gain != no_parameter; }
  /// Of one panel of each part.
  [[nodiscard]] size_t step_bytes() const { return parts.size() * kernel->panel_bytes(columns.size()); }
  /// In the host's memory, or on its disk.
  [[nodiscard]] size_t bytes() const { return on_host ? part_panels * step_bytes() : 0; }
};

/// Weights are laid out in `memory` in the order in which they are used. If that is null, only their size and the
/// slices mean anything. Matrices get no room there if they are flagged in `streamed`.
class LoadList {
 public:
  LoadList() = default;

  [[gnu::cold]] LoadList(const Graph& graph, const Partition& partition, size_t rank, std::byte* memory = nullptr,
                         const std::vector<bool>& streamed = {})
      : memory_(memory) {
    const std::vector<Parameter>& parameters = graph.table.parameters;
    weights.floats.resize(parameters.size());
    for (ParameterId id = 0; id < parameters.size(); ++id) {
      if (parameters[id].role != Parameter::Role::floats) continue;
      floats.push_back(id);
      weights.floats[id] = take<float>(parameters[id].rows() * parameters[id].columns());
    }
    bias_tables_.resize(graph.biases.size());
    for (size_t index = 0; index < graph.biases.size(); ++index) {
      const BiasSpec& bias = graph.biases[index];
      bias_tables_[index] = take<float>(heads_of(bias.heads, partition, rank).size() * bias.entries());
    }
    for (const MatrixSpec& spec : graph.table.matrices) {
      add_matrix(spec, slice_of(spec.split, partition, rank), !streamed.empty() && streamed[matrices.size()]);
    }
  }

  /// Once the floats have been read.
  [[gnu::cold]] void derive_biases(const Graph& graph, const Partition& partition, size_t rank) {
    for (size_t index = 0; index < graph.biases.size(); ++index) {
      const BiasSpec& bias = graph.biases[index];
      const Range heads = heads_of(bias.heads, partition, rank);
      float* const tables = bias_tables_[index];
      std::vector<PositionBias>& of_heads = weights.biases.emplace_back();
      for (const size_t head : indices(heads)) {
        of_heads.push_back(
            bias.of_head(head, weights.find(bias.table), tables + (head - heads.first) * bias.entries()));
      }
    }
  }

  std::vector<MatrixLoad> matrices;  ///< By `MatrixId`.
  std::vector<ParameterId> floats;   ///< Those that stay float32.
  RankWeights weights;
  size_t bytes = 0;

 private:
  template <class T>
  T* take(size_t count) {
    const size_t start = std::exchange(bytes, bytes + round_up(count * sizeof(T), cache_line_bytes));
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  [[gnu::cold]] void add_matrix(const MatrixSpec& spec, Block slice, bool streamed) {
    const auto [rows, inputs] = slice;
    MatrixLoad load{.kernel = spec.format,
                    .parts = {},
                    .part_panels = divide_up(rows.size(), panel_rows),
                    .columns = stored_columns(*spec.format, inputs, spec.split.inputs.width),
                    .use = spec.use,
                    .layer = spec.layer,
                    .on_host = spec.on_host};
    // Partial sums are added up, so only one of them may have the bias.
    const bool biased = spec.parts[0][0].bias != no_parameter && inputs.contains(0);
    for (const std::vector<RowRun>& part : spec.parts) {
      std::vector<RowRun>& runs = load.parts.emplace_back();
      for_runs(part, rows, [&](const RowRun& run, Range from, Range to) {
        runs.push_back({run.weight, biased ? run.bias : no_parameter, from, to.first});
      });
    }
    const size_t panels = load.parts.size() * load.part_panels;
    if (!streamed && spec.on_host) load.weights = take<std::byte>(load.bytes());
    if (biased) load.bias = take<float>(panels * panel_rows);
    if (spec.head) add_head(*spec.head, spec.split.inputs.width, load);

    Linear linear{spec.format,
                  load.weights,
                  panels,
                  rows,
                  inputs,
                  load.columns,
                  load.bias,
                  load.row_scales,
                  spec.activation,
                  spec.gated(),
                  load.outlier_features,
                  load.outlier_weights,
                  spec.clamp};
    if (streamed) linear.streamed = matrices.size();
    weights.matrices.push_back(linear);
    matrices.push_back(std::move(load));
  }

  void add_head(const HeadSpec& head, size_t width, MatrixLoad& load) {
    load.spec = head;
    if (head.normalized || head.scale != 1) load.row_scales = take<float>(load.part_panels * panel_rows);
    if (!keeps_outliers(*load.kernel, width)) load.spec.input_gain = no_parameter;
    if (load.spec.input_gain == no_parameter) return;
    load.outlier_features = take<std::uint32_t>(outlier_columns);
    load.outlier_weights = take<Float16>(load.part_panels * outlier_columns * panel_rows);
  }

  std::byte* memory_ = nullptr;
  std::vector<float*> bias_tables_;  // For each bias, those of the rank's heads by distance.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
