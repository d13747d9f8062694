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

  /// In total, for a run that has taken `position` sequences in `done` steps, perhaps with another batch.
  [[nodiscard]] size_t steps(size_t done = 0, size_t position = 0) const {
    if (options.steps > 0) return options.steps;
    if (options.epochs == 0) return divide_up(data.size(), options.batch);
    const size_t sequences = std::max<size_t>(std::llround(options.epochs * static_cast<double>(data.size())), 1);
    return done + divide_up(sequences - std::min(sequences, position), options.batch);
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
