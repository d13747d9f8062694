// OpenCL's functions. They are loaded when first used, so that a program runs on a machine that has no driver.
#pragma once

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>
#include <dlfcn.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorshard/core/error.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr const char* driver_remedy = "install the driver of your GPU, or PoCL (Debian: pocl-opencl-icd)";

class Api {
  static void* open_library() {
    void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail<Unsupported>("OpenCL is not installed (", dlerror(), "): ", driver_remedy);
    return library;
  }

  [[nodiscard]] void* find(const char* name) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail<Unsupported>("libOpenCL.so.1 has no ", name, ": OpenCL 1.2 or later is needed");
    return function;
  }

  void* library_ = open_library();  // Never closed, for drivers keep threads of their own.

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define TENSORSHARD_LOAD(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
  TENSORSHARD_LOAD(clGetPlatformIDs);
  TENSORSHARD_LOAD(clGetDeviceIDs);
  TENSORSHARD_LOAD(clGetDeviceInfo);
  TENSORSHARD_LOAD(clCreateContext);
  TENSORSHARD_LOAD(clReleaseContext);
  TENSORSHARD_LOAD(clCreateProgramWithSource);
  TENSORSHARD_LOAD(clCreateProgramWithBinary);
  TENSORSHARD_LOAD(clBuildProgram);
  TENSORSHARD_LOAD(clGetProgramInfo);
  TENSORSHARD_LOAD(clGetProgramBuildInfo);
  TENSORSHARD_LOAD(clReleaseProgram);
  TENSORSHARD_LOAD(clCreateKernel);
  TENSORSHARD_LOAD(clGetKernelWorkGroupInfo);
  TENSORSHARD_LOAD(clSetKernelArg);
  TENSORSHARD_LOAD(clReleaseKernel);
  TENSORSHARD_LOAD(clCreateBuffer);
  TENSORSHARD_LOAD(clReleaseMemObject);
  TENSORSHARD_LOAD(clCreateCommandQueue);
  TENSORSHARD_LOAD(clReleaseCommandQueue);
  TENSORSHARD_LOAD(clEnqueueNDRangeKernel);
  TENSORSHARD_LOAD(clEnqueueWriteBuffer);
  TENSORSHARD_LOAD(clEnqueueReadBuffer);
  TENSORSHARD_LOAD(clEnqueueWriteBufferRect);
  TENSORSHARD_LOAD(clEnqueueReadBufferRect);
  TENSORSHARD_LOAD(clEnqueueCopyBuffer);
  TENSORSHARD_LOAD(clFinish);
#undef TENSORSHARD_LOAD
};

/// Throws `Unsupported` if there is no library. Tests replace some of the functions.
inline Api& api() {
  static Api functions;
  return functions;
}

template <auto Release>
struct Releaser {
  template <class Object>
  void operator()(Object* object) const {
    (api().*Release)(object);
  }
};

template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using DeviceMemory = Owned<cl_mem, &Api::clReleaseMemObject>;
using CompiledProgram = Owned<cl_program, &Api::clReleaseProgram>;

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_status(cl_int status, const std::string& action) {
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_INVALID_BUFFER_SIZE) {
    fail<OutOfMemory>("the device has too little memory to ", action, " (OpenCL error ", status,
                      "): if other programs use it too, allow less device memory, or a smaller cache");
  }
  fail<Error>("the device failed to ", action, " (OpenCL error ", status,
              status == CL_OUT_OF_RESOURCES     ? ", out of resources)"
              : status == CL_OUT_OF_HOST_MEMORY ? ", out of host memory)"
                                                : ")");
}

/// `action` ends the sentence "the device failed to".
template <class... Parts>
void check(cl_int status, const Parts&... action) {
  if (status != CL_SUCCESS) throw_status(status, concat(action...));
}

/// Calls one of the functions that end with a size, a place for a text, and a place for its size.
template <class Function, class... Arguments>
std::string query_text(Function function, Arguments... arguments) {
  size_t size = 0;
  check(function(arguments..., 0, nullptr, &size), "answer a query");
  std::string text(size, '\0');
  check(function(arguments..., size, text.data(), nullptr), "answer a query");
  return text.c_str();
}

template <class Answer, class Function, class... Arguments>
Answer query(Function function, Arguments... arguments) {
  Answer answer{};
  check(function(arguments..., sizeof answer, &answer, nullptr), "answer a query");
  return answer;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
