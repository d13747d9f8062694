// Which slices go into which file of a pre-sharded folder: for each rank, those that its load list reads.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/sharded/manifest.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class ShardPlan {
 public:
  /// Where a tensor of the manifest comes from.
  struct Origin {
    ParameterId tensor = no_parameter;
    const MatmulKernel* kernel = nullptr;  ///< Null for a tensor that is copied as it is,
    std::string_view role{};               ///< or for one that is this companion.
  };

  /// `details` is the manifest's.
  ShardPlan(const Graph& graph, const Partition& partition, const TensorSource& source, std::string details)
      : parameters_(graph.table.parameters), source_(source) {
    manifest.kind = presharded_kind;
    manifest.version = sharded_format_version;
    manifest.details = std::move(details);
    for (size_t rank = 0; rank < partition.ranks(); ++rank) {
      const LoadList list(graph, partition, rank);
      source.require(list);
      add_rank(list, manifest.files[rank_file_name(rank, partition.ranks())]);
    }
    add_common(manifest.files["common.safetensors"]);
  }

  Manifest manifest;
  std::map<std::string, Origin> origins;
  MatrixLoad head;  ///< Any rank's, if it has extras.

 private:
  /// Joins runs that touch, such as the heads of one matrix.
  static std::vector<Range> joined(std::vector<Range> runs) {
    std::ranges::sort(runs, {}, &Range::first);
    std::vector<Range> result;
    for (const Range run : runs) {
      if (result.empty() || result.back().last < run.first) result.push_back(run);
      result.back().last = std::max(result.back().last, run.last);
    }
    return result;
  }

  std::string add_companion(std::string_view role, std::vector<size_t> shape, ScalarType type) {
    std::string name = companion_name(source_.name(head.parts[0][0].weight), role);
    manifest.tensors[name] = {std::move(shape), Encoding::plain(type)};
    origins[name] = {.role = role};
    return name;
  }

  void add_rank(const LoadList& list, std::vector<Slice>& slices) {
    for (const MatrixLoad& matrix : list.matrices) {
      std::map<ParameterId, std::vector<Range>> runs_of;
      for (const std::vector<RowRun>& part : matrix.parts) {
        for (const RowRun& run : part) {
          if (!run.rows.empty() && !matrix.columns.empty()) runs_of[run.weight].push_back(run.rows);
        }
      }
      for (const auto& [tensor, runs] : runs_of) {
        const std::string name = source_.name(tensor);
        const Parameter& spec = parameters_[tensor];
        manifest.tensors[name] = {spec.shape, encoding_of(*matrix.kernel), spec.transposed};
        origins[name] = {tensor, matrix.kernel};
        for (const Range rows : joined(runs)) slices.push_back({name, {rows, matrix.columns}});
      }
      if (matrix.has_extras() && !runs_of.empty()) add_head(matrix, slices);
    }
  }

  void add_head(const MatrixLoad& matrix, std::vector<Slice>& slices) {
    head = matrix;
    const RowRun& run = head.parts[0][0];
    const size_t vocabulary = parameters_[run.weight].shape[0];
    if (head.spec.normalized) {
      slices.push_back({add_companion(lengths_role, {vocabulary}, ScalarType::f32), {run.rows, {0, 1}}});
    }
    if (head.spec.input_gain != no_parameter) {
      slices.push_back({add_companion(outliers_role, {vocabulary, outlier_columns}, ScalarType::f16),
                        {run.rows, {0, outlier_columns}}});
    }
  }

  /// Norms, biases, routers and position tables are small, and stay whole and in their own type.
  void add_common(std::vector<Slice>& slices) {
    const auto add_whole = [&](const std::string& name) { slices.push_back({name, manifest.tensors[name].whole()}); };
    for (ParameterId tensor = 0; tensor < parameters_.size(); ++tensor) {
      const std::string name = source_.name(tensor);
      const bool packed = manifest.tensors.contains(name) && manifest.tensors[name].encoding.packed;
      if (const size_t depth = source_.checkpoint()->packing(name).order.size(); packed && depth > 0) {
        const std::string order = companion_name(name, order_role);
        manifest.tensors[order] = {{depth}, Encoding::plain(ScalarType::u32)};
        origins[order] = {.tensor = tensor, .role = order_role};
        add_whole(order);
      }
      if (!origins.try_emplace(name, Origin{tensor}).second) continue;
      const TensorInfo& info = source_.checkpoint()->info(name);
      manifest.tensors[name] = {info.shape, Encoding::plain(info.type)};
      add_whole(name);
    }
    if (head.spec.input_gain != no_parameter)
      add_whole(add_companion(outlier_columns_role, {outlier_columns}, ScalarType::u32));
  }

  const std::vector<Parameter>& parameters_;
  const TensorSource& source_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
