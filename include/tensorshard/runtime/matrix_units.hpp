// Starting the CPU's matrix unit for all the dtypes of a model.
#pragma once

#include <string>

#include "tensorshard/kernels/matrix_unit.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

[[gnu::cold]] inline void start_matrix_units(const Kernels& kernels, const Options& options) {
  std::string warning;
  const auto start = [&](const Kernels& each) {
    if (warning.empty()) warning = unit_warning(start_matrix_unit(each));
  };
  start(kernels);
  for (const MatrixDtype& each : options.matrix_dtypes) start(*each.kernels);
  if (options.draft.kernels != nullptr) start(*options.draft.kernels);  // A copy gives no warnings of its own.
  if (!warning.empty() && options.on_warning) options.on_warning(warning);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
