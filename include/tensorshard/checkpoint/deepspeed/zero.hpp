// The float32 masters and moments in ZeRO's optimizer files, which hold them flat and dealt out to data-parallel ranks.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/torch/torch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct ZeroParameter {
  std::string name;
  std::vector<size_t> shape;
  size_t elements = 1;

  ZeroParameter(std::string_view parameter_name, PythonValue sizes) : name(parameter_name), shape(sizes.axes()) {
    for (const size_t extent : shape) {
      if (__builtin_mul_overflow(elements, extent, &elements) || elements >> 40U != 0) sizes.expected("a real shape");
    }
  }
};

/// The optimizer's groups, each with its parameters in the order in which they are flattened.
using ParameterGroups = std::vector<std::vector<ZeroParameter>>;

inline ParameterGroups parameter_groups(PythonValue shapes) {
  ParameterGroups groups;
  size_t count = 0;
  for (const PythonValue& group : shapes.is(PythonValue::Kind::mapping) ? std::vector{shapes} : shapes.items()) {
    groups.emplace_back();
    for (const auto& [name, shape] : group.entries()) {
      require_at_most(++count, max_tensors, shapes.file(), "tensors");
      groups.back().emplace_back(name, shape);
    }
  }
  return groups;
}

/// A parameter whose elements are cut into equal runs, one in each of some flat vectors, all at the same offset.
class UnflattenedTensor final : public Tensor {
 public:
  UnflattenedTensor(const ZeroParameter& parameter, std::shared_ptr<const TensorList> vectors, size_t offset)
      : Tensor({vectors->front()->info().type, parameter.shape, vectors->front()->info().file}),
        vectors_(std::move(vectors)),
        offset_(offset),
        run_(divide_up(parameter.elements, vectors_->size())) {
    require_alike(parameter.name, *vectors_, 0);
    for (const TensorPointer& vector : *vectors_) {
      if (vector->info().shape.size() == 1 && offset + run_ <= vector->info().rows()) continue;
      fail<FileError>(vector->info().file, " holds too few values for tensor ", parameter.name);
    }
  }

  void read(Block slice, Destination out) const override {
    const size_t columns = info().columns();
    if (slice.columns.size() == columns && out.stride == columns) return read_flat(scaled(slice.rows, columns), out);
    for (const size_t row : indices(slice.rows)) {
      read_flat(shifted(slice.columns, row * columns), out.at(row - slice.rows.first, 0, info().type));
    }
  }

 private:
  void read_flat(Range elements, Destination out) const {
    out.stride = 1;
    for (size_t at = elements.first; at < elements.last;) {
      const size_t count = std::min(run_ - at % run_, elements.last - at);
      (*vectors_)[at / run_]->read({shifted({0, count}, offset_ + at % run_), {0, 1}},
                                   out.at(at - elements.first, 0, info().type));
      at += count;
    }
  }

  std::shared_ptr<const TensorList> vectors_;
  size_t offset_;
  size_t run_;
};

inline TensorPointer unflatten(const ZeroParameter& parameter, TensorList vectors, size_t offset = 0) {
  return make_tensor<UnflattenedTensor>(parameter, std::make_shared<TensorList>(std::move(vectors)), offset);
}

/// What one data-parallel rank saved.
struct ZeroPartition {
  size_t stage = 0;                 ///< 0 for the bf16 optimizer, which records none.
  TensorList vectors;               ///< One for each group or, in stage 3, for each sub-group.
  std::vector<size_t> rank_counts;  ///< How many ranks share each group: fewer for experts.
  /// With "parameter_alignment" in stages 1 and 2: the unused values after each parameter of each group.
  std::vector<std::vector<size_t>> paddings;
  std::filesystem::path path;

  /// The masters, or else the `moment` of Adam that is laid out like them. There are no vectors if it was not saved.
  explicit ZeroPartition(std::filesystem::path file_path, std::string_view moment = "") : path(std::move(file_path)) {
    const TorchFile file(path);
    const PythonValue state = file.root()["optimizer_state_dict"];
    const PythonValue recorded = state["zero_stage"];
    stage = (recorded.is(PythonValue::Kind::call) ? recorded.at(0) : recorded).size_or(0);  // An enum, or once an int.
    const PythonValue groups = state[stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups"];
    if (!groups.at(0)) groups.expected("the master weights");
    const PythonValue counts = state["partition_count"];
    for (const PythonValue& group : groups.items()) {
      rank_counts.push_back((counts.is(PythonValue::Kind::sequence) ? counts.at(vectors.size()) : counts).size());
      if (rank_counts.back() == 0) counts.expected("a count of ranks");
      vectors.push_back(file.tensor(group));
    }
    for (const PythonValue& group : state["param_alignment_paddings"].items()) {
      for (const size_t padding : paddings.emplace_back(group.sizes())) {
        if (padding >> 40U != 0) group.expected("a real padding");
      }
    }
    const PythonValue inner = state[stage == 3 ? "optimizer_state_dict" : "base_optimizer_state"];
    for (size_t index = 0; !moment.empty() && index < vectors.size(); ++index) {
      const PythonValue saved = (inner["state"] ? inner["state"] : inner).numbered(index)[moment];
      if (saved) {
        vectors[index] = file.tensor(saved);
      } else {
        vectors.clear();
      }
    }
  }

  [[nodiscard]] size_t rank_count() const { return *std::max_element(rank_counts.begin(), rank_counts.end()); }
};

[[noreturn]] inline void fail_element_count(const Tensor& flat, size_t needed, size_t present) {
  fail<FileError>(flat.info().file, " does not belong with the model states beside it: its parameters need ", needed,
                  " values, but ", present, " are stored");
}

/// Stage 3 cuts every parameter by itself, padded to a multiple of the rank count.
inline NamedTensors stage3_masters(const ParameterGroups& groups, const std::vector<ZeroPartition>& ranks) {
  const auto vectors = std::make_shared<TensorList>();
  for (const ZeroPartition& rank : ranks) vectors->push_back(join("fp32_flat_groups", rank.vectors, 0));
  NamedTensors masters;
  size_t offset = 0;
  for (const std::vector<ZeroParameter>& group : groups) {
    for (const ZeroParameter& parameter : group) {
      masters[parameter.name] = make_tensor<UnflattenedTensor>(parameter, vectors, offset);
      offset += divide_up(parameter.elements, ranks.size());
    }
  }
  for (const TensorPointer& vector : *vectors) {
    if (vector->info().rows() != offset) fail_element_count(*vector, offset, vector->info().rows());
  }
  return masters;
}

/// "<layer>.deepspeed_experts.<number>.<rest>", where the optimizer counts each rank's experts from 0.
struct ExpertName {
  std::string_view layer;  ///< Empty if the parameter is not an expert's.
  size_t number = 0;
  std::string_view rest;

  explicit ExpertName(std::string_view name) {
    constexpr std::string_view marker = "deepspeed_moe.experts.deepspeed_experts.";
    const size_t start = name.find(marker);
    if (start == std::string_view::npos) return;
    layer = name.substr(0, start + marker.size());
    const char* end = name.data() + name.size();
    rest = {std::from_chars(layer.data() + layer.size(), end, number).ptr, end};
  }
};

/// The unused values after each parameter of a group, on which all ranks must agree.
inline std::vector<size_t> paddings_of(const ParameterGroups& groups, size_t group,
                                       const std::vector<ZeroPartition>& ranks) {
  const ZeroPartition& first = ranks.front();
  for (const ZeroPartition& rank : ranks) {
    if (rank.paddings != first.paddings) fail<FileError>(rank.path, " and ", first.path, " are from different saves");
  }
  if (first.paddings.empty()) return std::vector<size_t>(groups[group].size());
  if (first.paddings.size() == groups.size() && first.paddings[group].size() == groups[group].size()) {
    return first.paddings[group];
  }
  fail<FileError>(first.path, " does not belong with the model states beside it: it aligns other parameters");
}

/// Stages 1 and 2 and the bf16 optimizer lay a group's parameters end to end, or aligned, pad the whole to a multiple
/// of twice the rank count, and cut that. A group of experts exists once for each expert-parallel rank, and is cut
/// among the ranks that hold the same experts: every nth, or with `experts_adjacent` a run of them.
inline NamedTensors grouped_masters(const ParameterGroups& groups, const std::vector<ZeroPartition>& ranks,
                                    bool experts_adjacent) {
  std::map<std::string_view, size_t> local_experts;  // In each layer.
  for (const std::vector<ZeroParameter>& group : groups) {
    for (const ZeroParameter& parameter : group) {
      const ExpertName expert(parameter.name);
      local_experts[expert.layer] = std::max(local_experts[expert.layer], expert.number + 1);
    }
  }
  for (const ZeroPartition& rank : ranks) {
    if (rank.vectors.size() == groups.size()) continue;
    fail<FileError>(rank.path, " has ", rank.vectors.size(), " parameter groups, but the model has ", groups.size());
  }

  NamedTensors masters;
  for (size_t group = 0; group < groups.size(); ++group) {
    const size_t sharers = ranks.front().rank_counts[group];
    const std::vector<size_t> paddings = paddings_of(groups, group, ranks);
    const size_t expert_ranks = ranks.size() / sharers;
    for (size_t expert_rank = 0; expert_rank < expert_ranks; ++expert_rank) {
      TensorList parts;
      for (size_t i = 0; i < sharers; ++i) {
        const size_t rank = experts_adjacent ? expert_rank * sharers + i : i * expert_ranks + expert_rank;
        parts.push_back(ranks[rank].vectors[group]);
      }
      const TensorPointer flat = join("single_partition_of_fp32_groups", parts, 0);
      size_t offset = 0;
      for (size_t index = 0; index < paddings.size(); ++index) {
        const ZeroParameter& parameter = groups[group][index];
        const ExpertName expert(parameter.name);
        if (expert.layer.empty() && expert_ranks > 1) {
          fail<Unsupported>(ranks.front().path, ": ", parameter.name, " is expert-parallel, but not by deepspeed.moe");
        }
        const size_t number = expert_rank * local_experts[expert.layer] + expert.number;
        masters[expert.layer.empty() ? parameter.name : concat(expert.layer, number, expert.rest)] =
            unflatten(parameter, {flat}, std::exchange(offset, offset + parameter.elements + paddings[index]));
      }
      const size_t present = flat->info().rows();
      if (round_up(offset, 2 * sharers) != round_up(present, 2 * sharers)) fail_element_count(*flat, offset, present);
    }
  }
  return masters;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
