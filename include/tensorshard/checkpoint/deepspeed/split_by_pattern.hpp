// Joining the pieces of tensor ranks by the "universal_checkpoint_info" of a training checkpoint.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/deepspeed/pattern.hpp"
#include "tensorshard/checkpoint/torch/python_value.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// For copies that drifted apart in training, as BLOOM-176B's norms did.
class MeanTensor final : public ComputedTensor {
 public:
  MeanTensor(std::string_view name, TensorList copies)
      : ComputedTensor(copies.front()->info()), copies_(std::move(copies)) {
    require_alike(name, copies_);
  }

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    copies_.front()->read(slice, Destination::floats(out));
    std::vector<float> values(out.rows * out.columns);
    const MatrixView<float> other{values.data(), out.rows, out.columns, out.columns};
    for (size_t copy = 1; copy < copies_.size(); ++copy) {
      copies_[copy]->read(slice, Destination::floats(other));
      const auto divisor = static_cast<float>(copy + 1 == copies_.size() ? copies_.size() : 1);
      for (size_t row = 0; row < out.rows; ++row) {
        for (size_t i = 0; i < out.columns; ++i) out[row][i] = (out[row][i] + other[row][i]) / divisor;
      }
    }
  }

  TensorList copies_;
};

class SplitPatterns {
 public:
  explicit SplitPatterns(PythonValue info) : info_(info) {}

  /// Some checkpoints have the dictionary with nothing but a version in it.
  [[nodiscard]] bool empty() const {
    for (const auto& [key, value] : info_.entries()) {
      if (value.at(0)) return false;
    }
    return true;
  }

  /// Null if no pattern names the tensor, which for a parameter means that it is split on axis 0.
  [[nodiscard]] TensorPointer join_if_named(std::string_view name, const TensorList& pieces) {
    for (const auto& [pattern, reason] : info_["autotp_unsupported_parameter_patterns"].entries()) {
      if (!matcher_.matches(pattern, name)) continue;
      fail<Unsupported>(pieces.front()->info().file, ": the split of ", name, " cannot be undone: ", reason.text());
    }
    if (names("tp_replicated_parameter_patterns", name)) return make_tensor<ReplicatedTensor>(name, pieces);
    if (names("parameter_to_average_patterns", name)) return make_tensor<MeanTensor>(name, pieces);
    if (names("parameter_with_2_sub_params_cat_dim_0", name)) return join(name, pieces, 0, 2);
    for (const PythonValue& fused : info_["parameter_with_sub_params"].items()) {
      if (const PythonValue pattern = first_match(fused["patterns"], name)) {
        return join_fused(name, pieces, fused, info_["sub_param_shard_widths"][pattern.text()]);
      }
    }
    return names("parameter_with_row_parallelism_patterns", name) ? join(name, pieces, 1) : nullptr;
  }

  /// Drops the rows that were added to make a vocabulary divisible.
  [[nodiscard]] TensorPointer unpadded(std::string_view name, const TensorPointer& whole) {
    return names("vocabulary_parameter_patterns", name) ? first_rows(whole, info_["original_vocab_size"].size())
                                                        : whole;
  }

 private:
  PythonValue first_match(PythonValue patterns, std::string_view name) {
    size_t index = 0;
    while (patterns.at(index) && !matcher_.matches(patterns.at(index).text(), name)) ++index;
    return patterns.at(index);
  }

  [[nodiscard]] bool names(std::string_view list, std::string_view name) {
    return static_cast<bool>(first_match(info_[list], name));
  }

  /// Version 0.4 records every rank's width of every section. Before it, splits were even, and the shape gave either
  /// the sizes of the sections or their number.
  static TensorPointer join_fused(std::string_view name, const TensorList& pieces, PythonValue fused,
                                  PythonValue recorded_widths) {
    const size_t axis = fused["partition_dim"].size();
    const PythonValue sections = fused["shape"].at(axis);
    if (fused["shape"].at(2)) {
      fail<Unsupported>(pieces.front()->info().file, ": tensor ", name, " is split as a view of three or more axes; ",
                        "convert the checkpoint with DeepSpeed's ds_to_universal.py first");
    }
    SectionWidths widths;
    if (recorded_widths) {
      for (const PythonValue& section : recorded_widths.items()) widths.push_back(section.sizes());
    } else if (sections.is(PythonValue::Kind::sequence)) {
      for (const size_t size : sections.sizes()) widths.emplace_back(pieces.size(), size / pieces.size());
    } else {
      if (sections.size() == 0 || sections.size() > 1024) sections.expected("from 1 to 1024 sections");
      return join(name, pieces, axis, sections.size());
    }
    return join(name, pieces, axis, widths);
  }

  PythonValue info_;
  PatternMatcher matcher_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
