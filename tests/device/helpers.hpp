// The device of the tests, and a watch on what it is asked to do.
#pragma once

#include <doctest/doctest.h>

#include <atomic>
#include <string>
#include <vector>

#include "compiled/engine.hpp"
#include "support/bits.hpp"
#include "support/draws.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"
#include "support/skip.hpp"
#include "tensorshard/device/opencl.hpp"

namespace device_test {

namespace ts = tensorshard;
namespace td = ts::detail;
namespace ocl = td::ocl;
using std::size_t;
using support::Bits;
using support::bits_of;
using support::check_fails;
using support::Draws;
using support::sample;
using td::concat;
using ts::Range;
using ts::Rows;

/// If there is none, the test is reported as skipped.
inline bool has_device() {
  try {
    ocl::choose_devices(ocl::list_devices(), {});
    return true;
  } catch (const ts::Unsupported& error) {
    support::skip(error.what());
    return false;
  }
}

inline ocl::DeviceInfo best_device() { return ocl::choose_devices(ocl::list_devices(), {})[0]; }

/// It lasts, so that the programs are built once.
inline ocl::Queue& queue() {
  static auto& own = *new ocl::Queue(best_device());
  return own;
}

inline ts::Options on_device(ts::Options options = {.ranks = 1}) {
  queue();
  options.device.driver = ts::opencl().driver;
  if (options.threads == 0) options.threads = 1;
  return options;
}

inline ts::Engine open(const std::string& name, const ts::Options& options = on_device(),
                       std::string_view dtype = "f32") {
  return compiled::open_engine(support::sample_folder(name), dtype, options);
}

/// The logits at every position of a sample's ids.
inline Bits logits_of(ts::Engine engine, const support::Sample& model) {
  ts::Sequence sequence = engine.new_sequence(model.source);
  const size_t step = model.stepwise ? 1 : model.ids.size();
  Bits all;
  for (size_t first = 0; first < model.ids.size(); first += step) {
    const Bits some = bits_of(engine.forward(sequence, std::span(model.ids).subspan(first, step), Rows::all));
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

inline std::vector<float> floats_in(const Bits& bits) {
  std::vector<float> values;
  for (const auto& row : bits) {
    for (const std::uint32_t each : row) values.push_back(std::bit_cast<float>(each));
  }
  return values;
}

/// Against the sample's reference, in rising order.
inline std::vector<double> errors_of(const Bits& logits, const support::Sample& model) {
  return model.errors({floats_in(logits).data(), logits.size(), logits[0].size(), logits[0].size()});
}

/// Stands between the library and the driver for as long as it lives.
class Spy {
 public:
  Spy() : real_(ocl::api()) {
    active_ = this;
    ocl::api().clEnqueueNDRangeKernel = [](cl_command_queue queue, cl_kernel kernel, auto... rest) {
      std::array<char, 64> name{};
      static const auto describe =
          reinterpret_cast<decltype(&clGetKernelInfo)>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetKernelInfo"));
      describe(kernel, CL_KERNEL_FUNCTION_NAME, name.size(), name.data(), nullptr);
      if (!std::string_view(name.data()).starts_with("multiply"))
        return active_->real_.clEnqueueNDRangeKernel(queue, kernel, rest...);
      ++active_->products;
      if (active_->drops_products) return active_->product_status;
      return active_->real_.clEnqueueNDRangeKernel(queue, kernel, rest...);
    };
    ocl::api().clFinish = [](cl_command_queue queue) {
      ++active_->waits;
      const cl_int status = active_->real_.clFinish(queue);
      return active_->wait_status != CL_SUCCESS ? active_->wait_status : status;
    };
    ocl::api().clCreateBuffer = [](cl_context context, cl_mem_flags flags, size_t bytes, void* host, cl_int* status) {
      ++active_->allocations;
      if (bytes <= active_->largest_buffer) return active_->real_.clCreateBuffer(context, flags, bytes, host, status);
      *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
      return cl_mem{};
    };
    ocl::api().clCreateProgramWithSource = [](auto... arguments) {
      ++active_->compilations;
      return active_->real_.clCreateProgramWithSource(arguments...);
    };
  }
  Spy(const Spy&) = delete;
  Spy& operator=(const Spy&) = delete;
  ~Spy() { ocl::api() = real_; }

  std::atomic<size_t> products = 0, waits = 0, allocations = 0, compilations = 0;
  bool drops_products = false;
  cl_int product_status = CL_SUCCESS;  ///< Of those that are dropped.
  cl_int wait_status = CL_SUCCESS;
  size_t largest_buffer = ~size_t{0};

 private:
  static inline Spy* active_ = nullptr;
  ocl::Api real_;
};

}  // namespace device_test
