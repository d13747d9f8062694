// Comparing saved weights with a sample's.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "checkpoint/helpers.hpp"
#include "support/samples.hpp"

namespace convert_support {

/// Of each tensor by itself, relative to its norm. A rotated group of 64 is nearly Gaussian and spans about 4.7
/// standard deviations, so a plain min-max grid costs 4.7 / 15 / sqrt(12) = 0.09 with 4 bits, and a symmetric one 0.006
/// with 8. The samples are exact in bfloat16 and float16.
inline void check_weights(const tensorshard::detail::Checkpoint& checkpoint, const support::Sample& model,
                          std::string_view dtype) {
  const double bound = dtype == "int4" ? 0.095 : dtype == "int8" ? 0.007 : 0;
  for (const auto& entry : model.tensors) {
    const support::SampleTensor& tensor = entry.second;
    REQUIRE(checkpoint.info(entry.first).shape == tensor.shape);
    const std::vector<float> values = checkpoint_support::values_of(checkpoint, entry.first);
    double difference = 0, length = 0;
    for (size_t index = 0; index < values.size(); ++index) {
      difference += std::pow(values[index] - tensor.values[index], 2);
      length += std::pow(tensor.values[index], 2);
    }
    CHECK_MESSAGE(std::sqrt(difference) <= bound * std::sqrt(length), entry.first);
  }
}

}  // namespace convert_support
