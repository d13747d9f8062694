// Choosing a model that guesses tokens for another.
#pragma once

#include <filesystem>

#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/simd/default.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// For `Options::draft`: a copy of the model in `Dtype`, or with a `folder`, a smaller model with the same tokenizer.
template <class Dtype, class Simd = simd::Default>
Draft draft_model(const std::filesystem::path& folder = {}) {
  return {.kernels = &detail::kernels_of<Dtype, Simd>(), .folder = folder};
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
