// One rank's weights on its device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "tensorshard/device/step_needs.hpp"
#include "tensorshard/runtime/offload/chunks.hpp"
#include "tensorshard/runtime/packer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

class DeviceWeights {
 public:
  /// Without a queue it serves only to be measured.
  [[gnu::cold]] DeviceWeights(const ModelPlan& plan, size_t rank, Queue* queue)
      : matrices(plan.graph.table.matrices.size()),
        floats(plan.graph.table.parameters.size()),
        biases(plan.graph.biases.size()),
        plan_(plan),
        rank_(rank),
        queue_(queue) {
    std::vector<bool> listed(floats.size());
    for_device_steps(plan, [&](const Step& step) {
      for (const Stack& stack : stacks_of(step, plan.graph)) add(stack);
      for (const ParameterId id : floats_of(step, plan.graph)) listed[id] = true;
    });
    for (ParameterId id = 0; id < floats.size(); ++id) {
      if (!listed[id]) continue;
      own_floats_.push_back(id);
      vector_bytes += elements_of(id) * sizeof(float);
    }
  }

  /// One thread's share. The host's kernels pack each slab, so that both quantise alike, and then it is laid out anew.
  [[gnu::cold]] void load_matrices(const LoadList& list, const TensorSource& source, size_t thread, size_t threads,
                                   FunctionRef<void(size_t bytes)> advance) {
    std::vector<std::byte> packed, rows, laid_out;
    for (const Stack& stack : stacks_) {
      const DeviceMatrix& matrix = matrices[stack.first];
      const size_t depth = matrix.columns.size(), panel_bytes = matrix.format->panel_bytes(depth);
      const Range members = own_members(stack, plan_, rank_);
      if (matrix.bytes() == 0) continue;
      rows.resize(panel_rows * matrix.format->encoded_row_bytes(depth));
      for (const size_t member : indices(members)) {
        const MatrixLoad& load = list.matrices[stack[member]];
        const size_t slab = std::max<size_t>(1, chunk_bytes / 2 / load.step_bytes());
        for_steps(even_part(load.part_panels, threads, thread), slab, [&](Range folds) {
          const Range panels = scaled(folds, matrix.fold);
          Spill spill;
          packed.resize(folds.size() * load.step_bytes());
          laid_out.resize(panels.size() * panel_bytes);
          Packer(source, &spill).pack(load, folds, packed.data());
          for (size_t panel = 0; panel < panels.size(); ++panel) {
            load.kernel->unpack_encoded(&packed[panel * load.kernel->panel_bytes(depth)], depth, rows.data());
            matrix.format->lay_out(rows.data(), depth, &laid_out[panel * panel_bytes]);
          }
          write(matrix, (member - members.first) * matrix.bytes() + panels.first * panel_bytes, laid_out);
          advance(laid_out.size());
        });
      }
    }
  }

  [[gnu::cold]] void load_vectors(const RankWeights& host) {
    for (const ParameterId id : own_floats_) floats[id] = queue_->copy_of(host.floats[id], elements_of(id));
    for (const Stack& stack : stacks_) load_vectors(stack, host);
    for (size_t index = 0; index < biases.size(); ++index) {
      std::vector<float> values;
      for (const PositionBias& head : host.biases[index]) {
        if (head.table.empty()) values.push_back(head.slope);
        values.insert(values.end(), head.table.begin(), head.table.end());
      }
      biases[index] = queue_->copy_of(values.data(), values.size());
    }
  }

  /// Null for `no_parameter`.
  [[nodiscard]] cl_mem find(ParameterId id) const { return id < floats.size() ? floats[id].get() : nullptr; }

  std::vector<DeviceMatrix> matrices;  ///< By the first `MatrixId` of each stack.
  std::vector<DeviceMemory> floats;    ///< By `ParameterId`.
  std::vector<DeviceMemory> biases;    ///< For each of `Graph::biases`.
  std::uint64_t matrix_bytes = 0, vector_bytes = 0;

 private:
  [[nodiscard]] size_t elements_of(ParameterId id) const {
    const Parameter& parameter = plan_.graph.table.parameters[id];
    return parameter.rows() * parameter.columns();
  }

  void add(const Stack& stack) {
    DeviceMatrix& matrix = matrices[stack.first];
    if (matrix.format != nullptr) return;  // Layers may share their weights.
    stacks_.push_back(stack);
    matrix = shape_of(stack, plan_, rank_);
    const size_t members = own_members(stack, plan_, rank_).size(), rows = members * matrix.panels * panel_rows;
    if (queue_ != nullptr) matrix.weights = queue_->allocate(members * matrix.bytes());
    matrix_bytes += members * matrix.bytes();

    const MatrixSpec& spec = plan_.graph.table.matrices[stack.first];
    if (spec.parts[0][0].bias != no_parameter) vector_bytes += rows * sizeof(float);
    if (spec.head) vector_bytes += rows * (sizeof(float) + outlier_columns * sizeof(Float16));
  }

  void write(const DeviceMatrix& matrix, size_t offset, std::span<const std::byte> bytes) {
    const std::lock_guard lock(writing_);
    queue_->write_now(matrix.weights.get(), offset, bytes);
  }

  void load_vectors(const Stack& stack, const RankWeights& host) {
    const Range members = own_members(stack, plan_, rank_);
    if (members.empty()) return;
    DeviceMatrix& matrix = matrices[stack.first];
    const Linear& first = host.matrices[stack[members.first]];
    const size_t rows = first.panels * panel_rows;
    matrix.scale = queue_->copy_of(first.scale, rows);
    matrix.outlier_features = queue_->copy_of(first.outlier_features, outlier_columns);
    matrix.outlier_weights = queue_->copy_of(first.outlier_weights, rows * outlier_columns);
    if (first.bias == nullptr) return;
    std::vector<float> all;
    for (const size_t member : indices(members)) {
      const float* own = host.matrices[stack[member]].bias;
      all.insert(all.end(), own, own + rows);
    }
    matrix.bias = queue_->copy_of(all.data(), all.size());
  }

  const ModelPlan& plan_;
  size_t rank_;
  Queue* queue_;
  std::vector<Stack> stacks_;
  std::vector<ParameterId> own_floats_;
  std::mutex writing_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
