// One rank's commands to its device. They run in order, and only `wait` waits for them.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/device/driver/context.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// Floats on the device, indexed by [row, head, column]. A stride of 0 repeats them. Kernels take it as a `VIEW`.
struct DeviceView {
  cl_mem memory = nullptr;
  size_t offset = 0;
  size_t row_stride = 0;
  size_t head_stride = 0;
  size_t column_stride = 1;

  /// The part that starts there.
  [[nodiscard]] DeviceView from(size_t row, size_t column = 0) const {
    return {memory, offset + row * row_stride + column * column_stride, row_stride, head_stride, column_stride};
  }
  [[nodiscard]] DeviceView in_heads_of(size_t size) const { return {memory, offset, row_stride, size, column_stride}; }
  /// Its first column, as every column.
  [[nodiscard]] DeviceView spread() const { return {memory, offset, row_stride, head_stride, 0}; }
};

/// As the argument of a kernel: so much memory for each work-group.
struct LocalBytes {
  size_t count;
};

struct DeviceKernel {
  const char* name = "";
  Owned<cl_kernel, &Api::clReleaseKernel> handle{};
  size_t items = 0;  ///< In a work-group.
};

/// How many work-groups there are along each axis.
using Grid = std::array<size_t, 3>;

/// The host's memory in a transfer must stay as it is until the next `wait`.
class Queue {
 public:
  explicit Queue(const DeviceInfo& device, WarningCallback warn = {})
      : context_(Context::of(device)), warn_(std::move(warn)), queue_(context_->queue()) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { drain(); }

  /// Drivers put off an allocation until its first use, so it is used at once: a lack of memory shows here.
  [[gnu::cold]] DeviceMemory allocate(size_t bytes) {
    const std::array<std::byte, sizeof(float)> zero{};
    bytes = std::max(bytes, zero.size());
    cl_int status = CL_SUCCESS;
    DeviceMemory memory(api().clCreateBuffer(context_->handle(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
    if (status == CL_SUCCESS) status = write_bytes(memory.get(), 0, zero, CL_TRUE);
    check(status, "hold ", bytes, " more bytes");
    return memory;
  }

  /// Null if `values` is.
  template <class T>
  [[gnu::cold]] DeviceMemory copy_of(const T* values, size_t count) {
    if (values == nullptr) return {};
    DeviceMemory memory = allocate(count * sizeof(T));
    write_now(memory.get(), 0, std::as_bytes(std::span(values, count)));
    return memory;
  }

  [[gnu::cold]] DeviceKernel kernel(const std::string& source, const char* name) {
    cl_int status = CL_SUCCESS;
    DeviceKernel kernel{name};
    kernel.handle.reset(api().clCreateKernel(context_->program(source, warn_), name, &status));
    check(status, "make the kernel ", name);
    kernel.items = query<Grid>(api().clGetKernelWorkGroupInfo, kernel.handle.get(), context_->device.id,
                               CL_KERNEL_COMPILE_WORK_GROUP_SIZE)[0];
    return kernel;
  }

  /// Whole numbers, flags and enums arrive as `uint`, and a `Range` as `uint2`.
  template <class... Arguments>
  void launch(const DeviceKernel& kernel, Grid groups, const Arguments&... arguments) {
    if (std::ranges::min(groups) == 0) return;
    Binder binder{kernel};
    (binder.add(arguments), ...);
    groups[0] *= kernel.items;
    const Grid group{kernel.items, 1, 1};
    enqueued(api().clEnqueueNDRangeKernel(queue_, kernel.handle.get(), 3, nullptr, groups.data(), group.data(), 0,
                                          nullptr, nullptr),
             "start the kernel ", kernel.name);
  }

  /// Returns once the bytes have been taken.
  void write_now(cl_mem memory, size_t offset, std::span<const std::byte> bytes) {
    check(write_bytes(memory, offset, bytes, CL_TRUE), "take ", bytes.size(), " bytes");
  }

  void write(cl_mem memory, std::span<const std::byte> bytes) {
    enqueued(write_bytes(memory, 0, bytes, CL_FALSE), "take ", bytes.size(), " bytes");
  }

  void read(cl_mem memory, std::span<std::byte> bytes) {
    enqueued(api().clEnqueueReadBuffer(queue_, memory, CL_FALSE, 0, bytes.size(), bytes.data(), 0, nullptr, nullptr),
             "return ", bytes.size(), " bytes");
  }

  void write(const DeviceView& to, MatrixView<const float> from) { transfer(api().clEnqueueWriteBufferRect, to, from); }
  void read(const DeviceView& from, MatrixView<float> to) { transfer(api().clEnqueueReadBufferRect, from, to); }

  void copy(cl_mem memory, Range bytes, size_t to) {
    if (bytes.empty()) return;
    enqueued(api().clEnqueueCopyBuffer(queue_, memory, memory, bytes.first, to, bytes.size(), 0, nullptr, nullptr),
             "copy ", bytes.size(), " bytes");
  }

  void wait() {
    if (std::exchange(busy_, false)) check(api().clFinish(queue_), "run its kernels");
  }

  /// After a failure, so that nothing writes to memory that is about to be freed.
  void drain() noexcept {
    if (std::exchange(busy_, false)) api().clFinish(queue_);
  }

 private:
  struct Binder {
    const DeviceKernel& kernel;
    cl_uint next = 0;

    void set(size_t size, const void* value) {
      check(api().clSetKernelArg(kernel.handle.get(), next++, size, value), "take the arguments of ", kernel.name);
    }
    template <class... Numbers>
    void set_words(Numbers... numbers) {
      const std::array words{static_cast<cl_uint>(numbers)...};
      set(sizeof words, words.data());
    }

    void add(cl_mem memory) { set(sizeof(cl_mem), static_cast<const void*>(&memory)); }
    void add(const DeviceMemory& memory) { add(memory.get()); }
    void add(LocalBytes bytes) { set(bytes.count, nullptr); }
    void add(float number) { set(sizeof number, &number); }
    void add(Range range) { set_words(range.first, range.last); }
    void add(const DeviceView& view) {
      add(view.memory);
      set_words(view.offset, view.row_stride, view.head_stride, view.column_stride);
    }
    template <class Number>
      requires std::is_integral_v<Number> || std::is_enum_v<Number>
    void add(Number number) {
      set_words(number);
    }
  };

  template <class... Parts>
  void enqueued(cl_int status, const Parts&... action) {
    busy_ = true;
    check(status, action...);
  }

  cl_int write_bytes(cl_mem memory, size_t offset, std::span<const std::byte> bytes, cl_bool blocking) {
    if (bytes.empty()) return CL_SUCCESS;
    return api().clEnqueueWriteBuffer(queue_, memory, blocking, offset, bytes.size(), bytes.data(), 0, nullptr,
                                      nullptr);
  }

  template <class Function, class Float>
  void transfer(Function enqueue, const DeviceView& view, MatrixView<Float> host) {
    if (host.rows == 0 || host.columns == 0) return;
    const Grid corner{view.offset % view.row_stride * sizeof(float), view.offset / view.row_stride, 0}, origin{};
    const Grid extent{host.columns * sizeof(float), host.rows, 1};
    enqueued(
        enqueue(queue_, view.memory, CL_FALSE, corner.data(), origin.data(), extent.data(),
                view.row_stride * sizeof(float), 0, host.stride * sizeof(float), 0, host.data, 0, nullptr, nullptr),
        "exchange activations with the host");
  }

  std::shared_ptr<Context> context_;
  WarningCallback warn_;
  cl_command_queue queue_;
  bool busy_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
