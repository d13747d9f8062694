// How a model is calibrated.
#pragma once

#include <cstdint>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct CalibrationOptions {
  std::uint64_t size = 0;  ///< The most bytes that the weights may take on one rank; 0 for those of plain `int4`.
  size_t tokens = 16384;   ///< How many to take from the text, or to sample.
  size_t context = 512;    ///< The longest window of them, unless the model's limit is less.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
