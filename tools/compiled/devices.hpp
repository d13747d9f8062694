// Devices by name, for programs that may have been built without OpenCL's headers.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "tensorshard/runtime/options.hpp"

namespace compiled {

/// Sets the driver and the numbers of `device` from "cpu", "opencl", "opencl:1" or "opencl:0,1". Throws at once if
/// there is no such device, so that a wrong name does not cost a download.
void choose_device(std::string_view name, tensorshard::Device& device);

/// A list of objects. Throws `Unsupported`, with the cause, if there is none.
nlohmann::json describe_devices();

}  // namespace compiled
