// Where a rank's part of an adapter lies in memory. All of it is resident, and all but saved matrices is float32.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/execute/weights.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A rank's slice of what an adapter brings for one matrix. The pointers are as in `Linear`, or null.
struct AdaptedSlice {
  MatrixId matrix = 0;
  MatrixChange change{};
  Range columns{};
  std::byte* weights = nullptr;
  Float16* outlier_weights = nullptr;
  float *down = nullptr, *up = nullptr, *scale = nullptr, *bias = nullptr;
};

/// Without `memory`, only the size means anything.
class AdapterLayout {
 public:
  [[gnu::cold]] AdapterLayout(const ModelPlan& plan, size_t adapter, size_t rank, std::byte* memory = nullptr)
      : plan_(plan.adapters[adapter]), memory_(memory) {
    const ParameterTable& table = plan.graph.table;
    for (const ParameterId id : plan_.floats)
      floats.emplace_back(id, take<float>(table.parameters[id].rows() * table.parameters[id].columns()));
    for (MatrixId id = 0; id < table.matrices.size(); ++id) {
      const MatrixSpec& spec = table.matrices[id];
      const Block slice = slice_of(spec.split, plan.partition, rank);
      if (id == 0) embedding = lay_out(id, spec, plan_.embedding, slice, /*looked_up=*/true);
      if (plan_.matrices[id].any()) matrices.push_back(lay_out(id, spec, plan_.matrices[id], slice, false));
    }
  }

  /// The rank's weights as the adapter's tokens see them.
  [[nodiscard, gnu::cold]] AdaptedWeights over(const RankWeights& model) const {
    AdaptedWeights weights{model, {}};
    for (const auto& [id, values] : floats) weights.floats[id] = values;
    for (const AdaptedSlice& slice : matrices) apply(slice, weights.matrices[slice.matrix]);
    weights.embedding = (plan_.embeds_with_head ? weights.matrices : model.matrices)[0];
    weights.embedding.scale = nullptr;  // A tied head's.
    apply(embedding, weights.embedding);
    return weights;
  }

  std::vector<std::pair<ParameterId, float*>> floats;
  std::vector<AdaptedSlice> matrices;
  AdaptedSlice embedding;
  size_t bytes = 0;

 private:
  template <class T>
  T* take(size_t count) {
    const size_t start = std::exchange(bytes, bytes + round_up(count * sizeof(T), cache_line_bytes));
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  [[gnu::cold]] AdaptedSlice lay_out(MatrixId id, const MatrixSpec& spec, const MatrixChange& change, Block block,
                                     bool looked_up) {
    const size_t panels = spec.parts.size() * divide_up(block.rows.size(), panel_rows);
    AdaptedSlice slice{id, change};
    if (change.format != nullptr) {
      slice.columns = stored_columns(*change.format, block.columns, spec.split.inputs.width);
      slice.weights = take<std::byte>(panels * change.format->panel_bytes(slice.columns.size()));
      if (spec.head && !looked_up) slice.outlier_weights = take<Float16>(panels * outlier_columns * panel_rows);
    }
    slice.down = take<float>(spec.parts.size() * change.rank * block.columns.size());
    slice.up = take<float>(panels * panel_rows * change.rank);
    if (change.scales) slice.scale = take<float>(looked_up ? block.columns.size() : panels * panel_rows);
    if (change.biases && block.columns.contains(0)) slice.bias = take<float>(panels * panel_rows);
    return slice;
  }

  static void apply(const AdaptedSlice& slice, Linear& linear) {
    linear.adapted = true;
    linear.rank = slice.change.rank;
    linear.down = slice.down;
    linear.up = slice.up;
    if (slice.scale != nullptr) linear.scale = slice.scale;
    if (slice.bias != nullptr) linear.bias = slice.bias;
    if (slice.change.format == nullptr) return;
    linear.replaced = true;
    linear.kernel = slice.change.format;
    linear.weights = slice.weights;
    linear.columns = slice.columns;
    linear.streamed.reset();
    if (linear.outlier_weights != nullptr) linear.outlier_weights = slice.outlier_weights;
  }

  const AdapterPlan& plan_;
  std::byte* memory_;
};

/// Of all the adapters, on one rank.
[[gnu::cold]] inline size_t adapter_bytes(const ModelPlan& plan, size_t rank) {
  size_t bytes = 0;
  for (size_t adapter = 0; adapter < plan.adapters.size(); ++adapter) bytes += AdapterLayout(plan, adapter, rank).bytes;
  return bytes;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
