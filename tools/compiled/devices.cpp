#include "compiled/devices.hpp"

#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#ifdef TENSORSHARD_WITH_OPENCL
#include "tensorshard/device/opencl.hpp"
#endif

namespace compiled {
namespace {

/// Null unless `name` is one of OpenCL's.
std::optional<std::vector<size_t>> opencl_numbers(std::string_view name) {
  constexpr std::string_view prefix = "opencl";
  if (!name.starts_with(prefix)) return std::nullopt;
  std::vector<size_t> numbers;
  for (const char *next = name.data() + prefix.size(), *end = name.data() + name.size(); next != end;) {
    if (*next != (numbers.empty() ? ':' : ',')) return std::nullopt;
    const auto [rest, error] = std::from_chars(next + 1, end, numbers.emplace_back());
    if (error != std::errc{}) return std::nullopt;
    next = rest;
  }
  return numbers;
}

#ifdef TENSORSHARD_WITH_OPENCL

namespace ocl = tensorshard::detail::ocl;

const tensorshard::detail::DeviceDriver* opencl_driver(const std::vector<size_t>& numbers) {
  ocl::choose_devices(ocl::list_devices(), numbers);
  return tensorshard::opencl().driver;
}

nlohmann::json opencl_devices() {
  nlohmann::json list;
  for (const ocl::DeviceInfo& device : ocl::list_devices()) {
    const bool usable = device.lacks.empty();
    list.push_back({{"device", tensorshard::detail::concat("opencl:", device.number)},
                    {"name", device.name},
                    {"kind", device.kind()},
                    {"version", device.version},
                    {"compute_units", device.compute_units},
                    {"memory_bytes", device.memory},
                    {"largest_buffer_bytes", device.largest_buffer},
                    {"dtypes", usable ? nlohmann::json{"f32", "bf16", "f16", "int8", "int4"} : nlohmann::json::array()},
                    {"lacks", usable ? nlohmann::json() : nlohmann::json(device.lacks)}});
  }
  return list;
}

#else

[[noreturn]] void refuse_opencl() {
  tensorshard::detail::fail<tensorshard::Unsupported>(
      "OpenCL is not built in: install its headers (Debian: opencl-c-headers), and build again");
}

const tensorshard::detail::DeviceDriver* opencl_driver(const std::vector<size_t>& /*numbers*/) { refuse_opencl(); }
nlohmann::json opencl_devices() { refuse_opencl(); }

#endif

}  // namespace

void choose_device(std::string_view name, tensorshard::Device& device) {
  if (name == "cpu") return;
  const std::optional<std::vector<size_t>> numbers = opencl_numbers(name);
  if (!numbers) {
    tensorshard::detail::fail<tensorshard::InvalidArgument>(
        "\"", name, "\" is not a device: give cpu, opencl, opencl:N, or a list such as opencl:0,1");
  }
  device.driver = opencl_driver(*numbers);
  device.numbers = *numbers;
}

nlohmann::json describe_devices() { return opencl_devices(); }

}  // namespace compiled
