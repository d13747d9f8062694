// Giving some matrices another dtype than the rest of the model.
#pragma once

#include <string>
#include <utility>

#include "tensorshard/kernels/stored_dtype.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/simd/default.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// For `Options::matrix_dtypes`. `names` are whole components of a tensor's name, such as "down_proj" or "layers.0".
template <class Dtype, class Simd = simd::Default>
MatrixDtype matrix_dtype(std::string names) {
  return {std::move(names), &detail::kernels_of<Dtype, Simd>()};
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
