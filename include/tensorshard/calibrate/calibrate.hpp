// Quantising a model with the help of text. Needs Eigen. docs/calibration.md is the manual.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "tensorshard/calibrate/calibrator.hpp"
#include "tensorshard/calibrate/rounding.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// As `shard<int4>`, but with the codes, and the bits of each matrix, that change the predictions for `text` least.
/// Without text, it takes the model's own samples.
template <class... Families>
ShardReport calibrate(const std::filesystem::path& folder, const std::filesystem::path& output,
                      std::span<const std::vector<TokenId>> text = {}, const CalibrationOptions& calibration = {},
                      const Options& options = {}) {
  static_assert(sizeof...(Families) > 0, "name the families to choose from, or models::All");
  return detail::calibration::calibrate_model(
      {folder, text, detail::families_of<AnyOf<Families...>>(), detail::kernels_of<int4, simd::Default>(),
       detail::training::kernels_of<simd::Default>(), detail::calibration::rounding_of<simd::Default>(), options,
       calibration},
      output);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
