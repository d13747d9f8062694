// Running a model, or a part of it, on an OpenCL device. It needs OpenCL's headers, and loads the driver when a model
// first asks for it.
#pragma once

#include <utility>
#include <vector>

#include "tensorshard/device/accelerator.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// For `Options::device`. The ranks of a host take the devices with `numbers` in turn; without any, all that are like
/// the best one. Set the result's other fields afterwards.
inline Device opencl(std::vector<size_t> numbers = {}) {
  static constexpr detail::ocl::OpenClDriver driver;
  return {&driver, std::move(numbers)};
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
