// The machine's OpenCL devices, and which of them each rank takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorshard/core/range.hpp"
#include "tensorshard/device/driver/api.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

// What the kernels need.
inline constexpr size_t largest_work_group = 256;
inline constexpr size_t local_memory_bytes = 32768;

struct DeviceInfo {
  cl_device_id id = nullptr;
  size_t number = 0;  ///< Counted through all platforms.
  std::string name;
  std::string version;  ///< Of OpenCL and of the driver.
  cl_device_type type = 0;
  bool own_memory = false;  ///< Rather than the host's.
  size_t compute_units = 0;
  std::uint64_t memory = 0;
  std::uint64_t largest_buffer = 0;
  std::string lacks{};  ///< Empty if it can run the kernels.

  [[nodiscard]] bool is_gpu() const { return (type & CL_DEVICE_TYPE_GPU) != 0; }
  [[nodiscard]] bool is_cpu() const { return (type & CL_DEVICE_TYPE_CPU) != 0; }
  [[nodiscard]] std::string_view kind() const { return is_gpu() ? "GPU" : is_cpu() ? "CPU" : "accelerator"; }
  /// Whether the two give the same bits.
  [[nodiscard]] bool is_like(const DeviceInfo& other) const { return name == other.name && version == other.version; }
};

inline std::string what_device_lacks(cl_device_id id) {
  const auto ask = api().clGetDeviceInfo;
  const std::string version = query_text(ask, id, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) return "OpenCL 1.2";
  if (query<cl_bool>(ask, id, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) return "a compiler";
  if (query<cl_bool>(ask, id, CL_DEVICE_ENDIAN_LITTLE) == CL_FALSE) return "little-endian memory";
  if (query<size_t>(ask, id, CL_DEVICE_MAX_WORK_GROUP_SIZE) < largest_work_group)
    return concat("work-groups of ", largest_work_group);
  if (query<cl_ulong>(ask, id, CL_DEVICE_LOCAL_MEM_SIZE) < local_memory_bytes)
    return concat(local_memory_bytes >> 10U, " KiB of local memory");
  return "";
}

/// One that fails must not hide the others.
inline DeviceInfo describe_device(cl_device_id id, size_t number) try {
  const auto ask = api().clGetDeviceInfo;
  return {.id = id,
          .number = number,
          .name = printable(query_text(ask, id, CL_DEVICE_NAME)),
          .version = printable(
              concat(query_text(ask, id, CL_DEVICE_VERSION), ", driver ", query_text(ask, id, CL_DRIVER_VERSION))),
          .type = query<cl_device_type>(ask, id, CL_DEVICE_TYPE),
          .own_memory = query<cl_bool>(ask, id, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_FALSE,
          .compute_units = query<cl_uint>(ask, id, CL_DEVICE_MAX_COMPUTE_UNITS),
          .memory = query<cl_ulong>(ask, id, CL_DEVICE_GLOBAL_MEM_SIZE),
          .largest_buffer = query<cl_ulong>(ask, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
          .lacks = what_device_lacks(id)};
} catch (const Error& error) {
  return {.id = id,
          .number = number,
          .name = "unknown",
          .version = "",
          .lacks = concat("a working driver: ", error.what())};
}

/// Throws `Unsupported` if there is none. A platform whose hardware is absent has no devices, and says so by an error.
[[gnu::cold]] inline std::vector<DeviceInfo> list_devices() {
  cl_uint count = 0;
  if (api().clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS) count = 0;
  std::vector<cl_platform_id> platforms(count);
  if (count > 0) check(api().clGetPlatformIDs(count, platforms.data(), nullptr), "list its platforms");

  std::vector<DeviceInfo> devices;
  for (cl_platform_id platform : platforms) {
    if (api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS || count == 0) continue;
    std::vector<cl_device_id> ids(count);
    check(api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, ids.data(), nullptr), "list itself");
    for (cl_device_id id : ids) devices.push_back(describe_device(id, devices.size()));
  }
  if (devices.empty()) fail<Unsupported>("no OpenCL driver offers a device: ", driver_remedy);
  return devices;
}

/// Those that the ranks of a host take in turn: the ones with `numbers`, or else all that are like the best.
[[gnu::cold]] inline std::vector<DeviceInfo> choose_devices(std::span<const DeviceInfo> all,
                                                            std::span<const size_t> numbers) {
  std::vector<DeviceInfo> chosen;
  for (const size_t number : numbers) {
    if (number >= all.size())
      fail<InvalidArgument>("there is no OpenCL device ", number, ": the last is ", all.size() - 1);
    chosen.push_back(all[number]);
  }
  if (numbers.empty()) {
    const DeviceInfo& best = *std::ranges::max_element(all, {}, [](const DeviceInfo& each) {
      return std::tuple(each.lacks.empty(), each.is_gpu(), !each.is_cpu(), each.own_memory, each.memory);
    });
    for (const DeviceInfo& each : all) {
      if (each.is_like(best)) chosen.push_back(each);
    }
  }
  for (const DeviceInfo& each : chosen) {
    if (!each.lacks.empty()) fail<Unsupported>("OpenCL device ", each.number, ", ", each.name, ", lacks ", each.lacks);
    if (each.is_like(chosen[0])) continue;
    fail<InvalidArgument>("OpenCL devices ", chosen[0].number, " and ", each.number, " (", chosen[0].name, " and ",
                          each.name, ") would round differently: ranks need devices of one kind, on one driver");
  }
  return chosen;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
