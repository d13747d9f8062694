// Defines what train/train.hpp declares.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "tensorshard/train/launch.hpp"
#include "tensorshard/train/train.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

TENSORSHARD_ENTRY size_t start_job(const std::vector<Family>& families, const Kernels& kernels,
                                   const detail::Kernels& dtype, const std::filesystem::path& model,
                                   std::span<const std::vector<TokenId>> data, const std::filesystem::path& output,
                                   const TrainOptions& options, Exchange* world) {
  return launch({families, kernels, dtype, model, data, output, options}, world);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
