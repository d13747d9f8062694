// A tensor in a file, with any strides. It is read with pread, because mapped pages would count as the process's
// memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct TensorLayout {
  std::shared_ptr<const File> file;
  std::uint64_t offset = 0;  ///< In bytes, of the first element.
  ScalarType type = ScalarType::f32;
  std::vector<size_t> shape{};
  std::vector<size_t> strides{};  ///< In elements.

  static TensorLayout dense(std::shared_ptr<const File> file, std::uint64_t offset, ScalarType type,
                            std::vector<size_t> shape) {
    std::vector<size_t> strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
    return {std::move(file), offset, type, std::move(shape), std::move(strides)};
  }

  [[nodiscard]] bool is_dense() const { return strides == dense(file, offset, type, shape).strides; }

  /// Bytes from the first element to the end of the last. Once this has returned, no size or offset overflows.
  [[nodiscard]] std::uint64_t checked_span(std::string_view name) const {
    constexpr size_t limit = size_t{1} << 56U;
    const auto times = [&](size_t a, size_t b) {
      if (b != 0 && a > limit / b) fail<FileError>(file->path(), ": ", name, " is too large: ", shape_text(shape));
      return a * b;
    };
    size_t elements = 1;
    size_t span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const size_t extent = std::max<size_t>(shape[axis], 1);
      elements = times(elements, extent);
      span = times(span + times(extent - 1, strides[axis]), 1);
    }
    return std::find(shape.begin(), shape.end(), 0) == shape.end() ? span * traits_of(type).bytes : 0;
  }
};

class StoredTensor final : public Tensor {
 public:
  /// The layout has been checked against its file.
  explicit StoredTensor(TensorLayout layout)
      : Tensor({layout.type, layout.shape, layout.file->path()}), layout_(std::move(layout)) {
    // Trailing axes that advance evenly act as one. In a dense tensor, that is all but the first.
    for (even_from_ = layout_.shape.size(); even_from_ > 1; --even_from_) {
      const size_t extent = layout_.shape[even_from_ - 1];
      const size_t stride = layout_.strides[even_from_ - 1];
      if (extent == 1) continue;
      if (even_columns_ == 1) column_stride_ = stride;
      if (stride != column_stride_ * even_columns_) break;
      even_columns_ *= extent;
    }
  }

  [[nodiscard]] const TensorLayout& layout() const { return layout_; }

  void read(Block slice, Destination out) const override {
    const Axis rows{slice.rows.size(), layout_.shape.empty() ? 1 : layout_.strides[0], out.stride};
    for (size_t column = slice.columns.first; column < slice.columns.last;) {
      const Axis columns{std::min(even_columns_ - column % even_columns_, slice.columns.last - column), column_stride_,
                         1};
      const size_t first = slice.rows.first * rows.in_step + position_of(column);
      const Destination corner = out.at(0, column - slice.columns.first, layout_.type);
      if (columns.count == 1 || (rows.count > 1 && rows.in_step < columns.in_step)) {
        read_grid(first, columns, rows, corner);
      } else {
        read_grid(first, rows, columns, corner);
      }
      column += columns.count;
    }
  }

 private:
  static constexpr size_t buffer_bytes = 64 << 10;  ///< Stays in the second-level cache, and fits any thread's stack.
  static constexpr size_t gap_bytes = 8 << 10;  ///< Reading through a gap of this size is cheaper than a system call.

  /// Steps are in elements.
  struct Axis {
    size_t count;
    size_t in_step;
    size_t out_step;
  };

  [[nodiscard]] size_t position_of(size_t column) const {
    size_t position = column % even_columns_ * column_stride_;
    column /= even_columns_;
    for (size_t axis = even_from_; axis > 1; --axis) {
      position += column % layout_.shape[axis - 1] * layout_.strides[axis - 1];
      column /= layout_.shape[axis - 1];
    }
    return position;
  }

  /// Reads `lines`, each of the elements `along`, which lie closer together in the file than the lines do.
  void read_grid(size_t first, Axis lines, Axis along, Destination out) const {
    const size_t bytes = traits_of(layout_.type).bytes;
    if (lines.in_step == along.count * along.in_step && lines.out_step == along.count * along.out_step) {
      along.count *= std::exchange(lines.count, 1);
    }
    const bool unchanged = out.as_stored || layout_.type == ScalarType::f32;
    if (unchanged && lines.count == 1 && along.in_step == 1 && along.out_step == 1) {
      return layout_.file->read(layout_.offset + first * bytes, {out.data, along.count * bytes});
    }

    alignas(64) std::array<std::byte, buffer_bytes> buffer;
    const auto fitting = [&](size_t span, size_t step) {  // How many runs of `span`, `step` apart, make one read.
      return step > span + gap_bytes / bytes ? 1 : (buffer_bytes / bytes - span) / std::max<size_t>(step, 1) + 1;
    };
    const size_t width = std::min(along.count, fitting(1, along.in_step));
    const size_t height = fitting((width - 1) * along.in_step + 1, lines.in_step);
    for (size_t line = 0; line < lines.count; line += height) {
      const size_t line_count = std::min(height, lines.count - line);
      for (size_t element = 0; element < along.count; element += width) {
        const Axis run{std::min(width, along.count - element), along.in_step, along.out_step};
        const size_t start = first + line * lines.in_step + element * along.in_step;
        const size_t span = (line_count - 1) * lines.in_step + (run.count - 1) * run.in_step + 1;
        layout_.file->read(layout_.offset + start * bytes, {buffer.data(), span * bytes});
        for (size_t i = 0; i < line_count; ++i) {
          const size_t target = (line + i) * lines.out_step + element * along.out_step;
          deliver(buffer.data() + i * lines.in_step * bytes, run, out.at(0, target, layout_.type));
        }
      }
    }
  }

  void deliver(const std::byte* in, Axis run, Destination out) const {
    const ScalarTraits& traits = traits_of(layout_.type);
    const size_t together = run.in_step == 1 && run.out_step == 1 ? run.count : 1;
    for (size_t i = 0; i < run.count; i += together) {
      const std::byte* from = in + i * run.in_step * traits.bytes;
      std::byte* to = out.at(0, i * run.out_step, traits.type).data;
      if (out.as_stored) {
        std::memcpy(to, from, together * traits.bytes);
      } else {
        traits.widen(from, together, reinterpret_cast<float*>(to));
      }
    }
  }

  TensorLayout layout_;
  size_t even_from_ = 0;      ///< The first of the trailing axes that act as one,
  size_t even_columns_ = 1;   ///< their joint extent,
  size_t column_stride_ = 1;  ///< and their stride.
};

inline TensorPointer stored_tensor(TensorLayout layout) { return make_tensor<StoredTensor>(std::move(layout)); }

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
