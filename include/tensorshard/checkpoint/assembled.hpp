// Tensors that are put together from others as they are read.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/tensor.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

using TensorList = std::vector<TensorPointer>;

/// Fails unless the parts agree in type and in shape, `free_axis` aside.
inline void require_alike(std::string_view name, const TensorList& parts, size_t free_axis = SIZE_MAX) {
  const TensorInfo& first = parts.front()->info();
  for (const TensorPointer& part : parts) {
    const TensorInfo& other = part->info();
    bool alike = other.type == first.type && other.shape.size() == first.shape.size();
    for (size_t axis = 0; alike && axis < first.shape.size(); ++axis) {
      alike = axis == free_axis || other.shape[axis] == first.shape[axis];
    }
    if (alike) continue;
    fail<FileError>("the pieces of tensor ", name, " do not fit together: ", traits_of(first.type).torch_name, " ",
                    shape_text(first.shape), " in ", first.file, ", but ", traits_of(other.type).torch_name, " ",
                    shape_text(other.shape), " in ", other.file);
  }
}

/// Ranges of other tensors, end to end along axis 0 or 1.
class JoinedTensor final : public Tensor {
 public:
  struct Piece {
    TensorPointer tensor;
    Range range;  ///< Along the axis.
  };

  JoinedTensor(std::vector<Piece> pieces, size_t axis)
      : Tensor(joined_info(pieces, axis)), pieces_(std::move(pieces)), axis_(axis) {}

  void read(Block slice, Destination out) const override {
    Range& moving = axis_ == 0 ? slice.rows : slice.columns;
    const Range wanted = moving;
    const size_t inner = axis_ == 0 ? 1 : info().columns() / info().shape[1];  // Columns for each step along axis 1.
    size_t start = 0;
    for (const auto& [tensor, range] : pieces_) {
      const Range overlap = intersect(wanted, {start, start + range.size() * inner});
      if (!overlap.empty()) {
        moving = shifted({overlap.first - start, overlap.last - start}, range.first * inner);
        const size_t done = overlap.first - wanted.first;
        tensor->read(slice, axis_ == 0 ? out.at(done, 0, info().type) : out.at(0, done, info().type));
      }
      start += range.size() * inner;
    }
  }

 private:
  static TensorInfo joined_info(const std::vector<Piece>& pieces, size_t axis) {
    TensorInfo info = pieces.front().tensor->info();
    info.shape[axis] = 0;
    for (const Piece& piece : pieces) info.shape[axis] += piece.range.size();
    return info;
  }

  std::vector<Piece> pieces_;
  size_t axis_;
};

/// `widths[section][part]`: each part holds its piece of every section of a fused tensor, such as Q, K and V.
using SectionWidths = std::vector<std::vector<size_t>>;

inline size_t extent_of(std::string_view name, const Tensor& tensor, size_t axis) {
  const TensorInfo& info = tensor.info();
  if (axis > 1 || axis >= info.shape.size()) {
    fail<Unsupported>(info.file, ": tensor ", name, " of shape ", shape_text(info.shape), " cannot be joined on axis ",
                      axis);
  }
  return info.shape[axis];
}

/// The first section of every part, then the second, and so on.
inline TensorPointer join(std::string_view name, const TensorList& parts, size_t axis, const SectionWidths& widths) {
  require_alike(name, parts, axis);
  std::vector<JoinedTensor::Piece> pieces;
  std::vector<size_t> used(parts.size());
  bool fits = !widths.empty();
  for (const std::vector<size_t>& section : widths) {
    fits = fits && section.size() == parts.size();
    for (size_t part = 0; fits && part < parts.size(); ++part) {
      fits = section[part] <= extent_of(name, *parts[part], axis) - used[part];
      pieces.push_back({parts[part], {used[part], used[part] + section[part]}});
      used[part] += section[part];
    }
  }
  for (size_t part = 0; part < parts.size(); ++part) {
    if (fits && used[part] == extent_of(name, *parts[part], axis)) continue;
    fail<FileError>(parts[part]->info().file, ": the sections of tensor ", name, " do not add up to its shape ",
                    shape_text(parts[part]->info().shape));
  }
  return make_tensor<JoinedTensor>(std::move(pieces), axis);
}

/// For sections of equal size. With one section, this is concatenation.
inline TensorPointer join(std::string_view name, const TensorList& parts, size_t axis, size_t sections = 1) {
  std::vector<size_t> widths;
  for (const TensorPointer& part : parts) widths.push_back(extent_of(name, *part, axis) / sections);
  return join(name, parts, axis, SectionWidths(sections, widths));
}

/// At most the first `rows` rows.
[[gnu::cold]] inline TensorPointer first_rows(const TensorPointer& tensor, size_t rows) {
  if (tensor->info().shape.empty() || tensor->info().rows() <= rows) return tensor;
  return make_tensor<JoinedTensor>(std::vector<JoinedTensor::Piece>{{tensor, {0, rows}}}, 0);
}

/// Strides are in elements.
template <size_t Bytes>
void copy_transposed(const std::byte* in, size_t in_stride, size_t rows, size_t columns, Destination out) {
  for (size_t column = 0; column < columns; ++column) {
    std::byte* to = out.data + column * out.stride * Bytes;
#pragma GCC unroll 8
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(to + row * Bytes, in + (row * in_stride + column) * Bytes, Bytes);
  }
}

/// The rows of `block` become the columns of `out`. They are read in bands, of which a line of each row stays in the
/// first-level cache.
inline void read_transposed(const Tensor& source, Block block, Destination out) {
  constexpr std::array by_size{copy_transposed<1>, copy_transposed<2>, copy_transposed<4>, copy_transposed<8>};
  constexpr size_t band = 128;
  const ScalarType type = source.info().type;
  const size_t bytes = out.element_bytes(type), width = block.columns.size(),
               stride = spread_pitch(width * bytes) / bytes;
  std::vector<std::byte> stored(std::min(band, block.rows.size()) * stride * bytes);
  for_steps(block.rows, band, [&](Range rows) {
    source.read({rows, block.columns}, {stored.data(), stride, out.as_stored});
    by_size[std::bit_width(bytes) - 1](stored.data(), stride, rows.size(), width,
                                       out.at(0, rows.first - block.rows.first, type));
  });
}

/// A matrix whose shape is [in, out], and whose stored rows are those of `source`.
class Transposed final : public Tensor {
 public:
  explicit Transposed(TensorPointer source)
      : Tensor({source->info().type, {source->info().columns(), source->info().rows()}, source->info().file}),
        source_(std::move(source)) {}

  void read(Block slice, Destination out) const override {
    read_transposed(*source_, {slice.columns, slice.rows}, out);
  }

  [[nodiscard]] Packing packing() const override {
    Packing own = source_->packing();
    own.transposed = true;
    return own;
  }
  void read_encoded(Block block, std::byte* out) const override { source_->read_encoded(block, out); }
  void read_decoded(Block block, Destination out) const override { source_->read(block, out); }
  [[nodiscard]] TensorPointer packed_transpose() const override { return source_; }

 private:
  TensorPointer source_;
};

/// The copies that several ranks hold of one tensor. They are compared as they are read.
class ReplicatedTensor final : public Tensor {
 public:
  ReplicatedTensor(std::string_view name, TensorList copies)
      : Tensor(copies.front()->info()), name_(name), copies_(std::move(copies)) {
    require_alike(name_, copies_);
  }

  void read(Block slice, Destination out) const override {
    copies_.front()->read(slice, out);
    const size_t row_bytes = slice.columns.size() * out.element_bytes(info().type);
    std::vector<std::byte> other(slice.rows.size() * row_bytes);
    for (size_t copy = 1; copy < copies_.size(); ++copy) {
      copies_[copy]->read(slice, {other.data(), slice.columns.size(), out.as_stored});
      for (size_t row = 0; row < slice.rows.size(); ++row) {
        if (std::memcmp(out.at(row, 0, info().type).data, &other[row * row_bytes], row_bytes) == 0) continue;
        fail<FileError>("tensor ", name_, " should be the same on every rank, but differs between ", info().file,
                        " and ", copies_[copy]->info().file, ": are they from the same save?");
      }
    }
  }

 private:
  std::string name_;
  TensorList copies_;
};

/// The base of tensors that are computed, and so count as float32 whatever they are made from.
class ComputedTensor : public Tensor {
 public:
  explicit ComputedTensor(const TensorInfo& source) : Tensor({ScalarType::f32, source.shape, source.file}) {}

  void read(Block slice, Destination out) const final {
    compute(slice, {reinterpret_cast<float*>(out.data), slice.rows.size(), slice.columns.size(), out.stride});
  }

 private:
  virtual void compute(Block slice, MatrixView<float> out) const = 0;
};

/// A function of each element.
class MappedTensor final : public ComputedTensor {
 public:
  MappedTensor(TensorPointer source, float (*function)(float))
      : ComputedTensor(source->info()), source_(std::move(source)), function_(function) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    source_->read(slice, Destination::floats(out));
    for (size_t row = 0; row < out.rows; ++row) std::ranges::transform(out[row], out[row].begin(), function_);
  }

  TensorPointer source_;
  float (*function_)(float);
};

/// If their types differ, all become float32.
[[gnu::cold]] inline TensorList in_one_type(TensorList parts) {
  const auto differs = [first = parts[0]->info().type](const TensorPointer& part) {
    return part->info().type != first;
  };
  if (std::ranges::none_of(parts, differs)) return parts;
  for (TensorPointer& part : parts) part = make_tensor<MappedTensor>(part, [](float value) { return value; });
  return parts;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
