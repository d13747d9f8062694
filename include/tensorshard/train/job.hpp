// What all ranks of a run are given.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string_view>
#include <vector>

#include "tensorshard/layers/family.hpp"
#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

struct TrainingJob {
  const std::vector<Family>& families;
  const Kernels& kernels;
  const detail::Kernels& dtype;
  std::filesystem::path model;
  Dataset data;
  std::filesystem::path output;
  const TrainOptions& options;

  [[nodiscard]] TrainData training_data() const {
    return {data, options.sources, options.labels, options.type_ids, options.scores};
  }

  [[nodiscard]] size_t steps() const {
    if (options.steps > 0) return options.steps;
    const double sequences = (options.epochs > 0 ? options.epochs : 1) * static_cast<double>(data.size());
    return divide_up(std::max<size_t>(static_cast<size_t>(std::llround(sequences)), 1), options.batch);
  }

  /// Of the learnt weights. Adapters are small, and compression rounds the masters themselves.
  [[nodiscard]] size_t weight_bytes() const {
    return dtype.dtype == "f32" || options.lora.wanted() || !options.compression.empty() ? sizeof(float)
                                                                                         : sizeof(BFloat16);
  }
};

inline void check_dtype(std::string_view dtype, const TrainOptions& options) {
  if (dtype == "f32" || dtype == "bf16" || options.lora.wanted()) return;
  fail<InvalidArgument>("training all weights takes the dtype f32 or bf16, not ", dtype, ", which needs a LoRA rank");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
