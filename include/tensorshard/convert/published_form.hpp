// From the tensors that the graph names back to those that transformers loads.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/runtime/expert_stacks.hpp"
#include "tensorshard/runtime/latent_matrices.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class TensorOfCheckpoint final : public Tensor {
 public:
  TensorOfCheckpoint(std::shared_ptr<const Checkpoint> checkpoint, std::string name)
      : Tensor(checkpoint->info(name)), checkpoint_(std::move(checkpoint)), name_(std::move(name)) {}

  void read(Block slice, Destination out) const override {
    const size_t rows = slice.rows.size(), width = info().columns(), bytes = out.element_bytes(info().type);
    if (!out.as_stored)
      return checkpoint_->read(name_, slice,
                               {reinterpret_cast<float*>(out.data), rows, slice.columns.size(), out.stride});
    if (slice.columns.size() == width && out.stride == width)
      return checkpoint_->read_stored(name_, slice.rows, out.data);
    std::vector<std::byte> whole(rows * width * bytes);
    checkpoint_->read_stored(name_, slice.rows, whole.data());
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(out.at(row, 0, info().type).data, &whole[(row * width + slice.columns.first) * bytes],
                  slice.columns.size() * bytes);
    }
  }

 private:
  std::shared_ptr<const Checkpoint> checkpoint_;
  std::string name_;
};

/// `weights` are decoded. Those of a model that is of none of the `families` stay as they are.
[[gnu::cold]] inline std::unique_ptr<Checkpoint> in_published_form(std::unique_ptr<Checkpoint> weights,
                                                                   const std::vector<Family>& families,
                                                                   const Config& config,
                                                                   const WarningCallback& on_warning) {
  std::optional<Architecture> model;
  try {
    model.emplace(recognize(families, config));
  } catch (const Error& error) {
    const auto may_differ = [](const auto& entry) {
      return entry.first.find(".0.up_proj.") != std::string::npos ||
             entry.first.find(".k_b_proj.") != std::string::npos;
    };
    if (std::ranges::any_of(weights->tensors(), may_differ))
      report(on_warning,
             concat("tensors that were taken apart, such as stacked experts, stay so, since ", error.what()));
    return weights;
  }
  if (model->names.expert_stack == ExpertStack::none && model->latent.rank == 0) return weights;
  const std::shared_ptr<const Checkpoint> source = std::move(weights);
  NamedTensors tensors;
  for (const auto& entry : source->tensors())
    tensors[entry.first] = make_tensor<TensorOfCheckpoint>(source, entry.first);
  ExpertStacks(*model).put_together(tensors);
  LatentMatrices(*model).put_together(tensors);
  return std::make_unique<TensorTable>(std::move(tensors), source->file_count());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
