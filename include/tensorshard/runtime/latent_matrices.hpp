// Latent attention publishes one matrix that expands the latent to each head's key and value. The graph has two, and
// applies the keys' to the queries instead, so there each head's block is transposed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/rearranged.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class LatentMatrices {
 public:
  explicit LatentMatrices(const Architecture& model)
      : heads_(model.heads),
        rank_(model.latent.rank),
        key_(model.head_size - model.latent.rotary),
        value_(model.latent.value_size) {}

  [[gnu::cold]] void take_apart(NamedTensors& tensors) const {
    for (const std::string& layer : layers_with(tensors, both)) {
      if (tensors.contains(concat(layer, keys))) continue;
      const TensorPointer stored = take(tensors, concat(layer, both), {heads_ * (key_ + value_), rank_});
      tensors[concat(layer, keys)] = make_tensor<TransposedBlocks>(rows_of_each(stored, heads_, {0, key_}), heads_);
      tensors[concat(layer, values)] = rows_of_each(stored, heads_, {key_, key_ + value_});
    }
  }

  [[gnu::cold]] void put_together(NamedTensors& tensors) const {
    for (const std::string& layer : layers_with(tensors, keys)) {
      const TensorList parts = in_one_type(
          {make_tensor<TransposedBlocks>(take(tensors, concat(layer, keys), {heads_ * rank_, key_}), heads_),
           take(tensors, concat(layer, values), {heads_ * value_, rank_})});
      tensors[concat(layer, both)] = join(concat(layer, both), parts, 0, heads_);
    }
  }

 private:
  static constexpr std::string_view both = ".kv_b_proj.weight", keys = ".k_b_proj.weight", values = ".v_b_proj.weight";

  /// What precedes `end` in each name that has it.
  [[nodiscard, gnu::cold]] std::vector<std::string> layers_with(const NamedTensors& tensors,
                                                                std::string_view end) const {
    std::vector<std::string> layers;
    for (const auto& [name, tensor] : tensors) {
      if (rank_ > 0 && name.ends_with(end)) layers.push_back(name.substr(0, name.size() - end.size()));
    }
    return layers;
  }

  [[gnu::cold]] static TensorPointer take(NamedTensors& tensors, const std::string& name,
                                          const std::vector<size_t>& shape) {
    TensorPointer tensor = take_tensor(tensors, name);
    if (const TensorInfo& info = tensor->info(); info.shape != shape) {
      fail<FileError>(info.file, " does not fit the model's config: ", name, " has the shape ", shape_text(info.shape),
                      ", not ", shape_text(shape));
    }
    return tensor;
  }

  size_t heads_, rank_, key_, value_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
