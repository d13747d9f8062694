// A device's context, queue and compiled programs, which all the ranks and engines of a process share. A queue for
// each would gain little, since one kernel fills a device, and PoCL 3 aborts if two queues run the same kernel at once.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "tensorshard/device/driver/devices.hpp"
#include "tensorshard/device/driver/program_cache.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

class Context {
 public:
  [[gnu::cold]] static std::shared_ptr<Context> of(const DeviceInfo& device) {
    static std::mutex mutex;
    static std::map<cl_device_id, std::weak_ptr<Context>> open;
    const std::lock_guard lock(mutex);
    std::shared_ptr<Context> context = open[device.id].lock();
    if (!context) open[device.id] = context = std::make_shared<Context>(device);
    return context;
  }

  explicit Context(DeviceInfo own_device) : device(std::move(own_device)) {
    cl_int status = CL_SUCCESS;
    context_.reset(api().clCreateContext(nullptr, 1, &device.id, nullptr, nullptr, &status));
    check(status, "start");
    queue_.reset(api().clCreateCommandQueue(handle(), device.id, 0, &status));
    check(status, "open a queue");
  }

  [[nodiscard]] cl_context handle() const { return context_.get(); }
  [[nodiscard]] cl_command_queue queue() const { return queue_.get(); }

  [[gnu::cold]] cl_program program(const std::string& source, const WarningCallback& warn) {
    const std::lock_guard lock(mutex_);
    CompiledProgram& program = programs_[source];
    if (program) return program.get();
    const CachedProgram cached(concat(device.name, device.version, options, source));
    program = from_binary(cached.read());
    if (program) return program.get();
    program = from_source(source);
    const auto warn_once = [&](std::string_view text) {
      if (!std::exchange(has_warned_, true)) report(warn, text);
    };
    cached.write(binary_of(program.get()), warn_once);
    return program.get();
  }

  const DeviceInfo device;

 private:
  static constexpr const char* options = "-cl-std=CL1.2 -w";

  [[nodiscard]] cl_int build(cl_program program) const {
    return api().clBuildProgram(program, 1, &device.id, options, nullptr, nullptr);
  }

  /// Null if the driver does not take it.
  [[nodiscard]] CompiledProgram from_binary(const std::string& binary) const {
    if (binary.empty()) return {};
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    CompiledProgram program(api().clCreateProgramWithBinary(handle(), 1, &device.id, &size, &bytes, nullptr, nullptr));
    if (program && build(program.get()) != CL_SUCCESS) program.reset();
    return program;
  }

  [[nodiscard]] CompiledProgram from_source(const std::string& source) const {
    const char* text = source.c_str();
    cl_int status = CL_SUCCESS;
    CompiledProgram program(api().clCreateProgramWithSource(handle(), 1, &text, nullptr, &status));
    check(status, "read its kernels");
    status = build(program.get());
    if (status == CL_SUCCESS) return program;
    fail<Error>("the driver of ", device.name, " failed to compile the kernels (OpenCL error ", status,
                "): ", query_text(api().clGetProgramBuildInfo, program.get(), device.id, CL_PROGRAM_BUILD_LOG));
  }

  static std::string binary_of(cl_program program) {
    std::string binary(query<size_t>(api().clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
    char* place = binary.data();
    check(api().clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof place, static_cast<void*>(&place), nullptr),
          "hand over its compiled kernels");
    return binary;
  }

  Owned<cl_context, &Api::clReleaseContext> context_;
  Owned<cl_command_queue, &Api::clReleaseCommandQueue> queue_;
  std::mutex mutex_;
  std::map<std::string, CompiledProgram> programs_;  // By their source.
  bool has_warned_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
