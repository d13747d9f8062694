// A tensor that can be read in slices, and the checkpoint that is a table of them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/checkpoint.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Where the elements of a slice go, as float32 or in the type in which they are stored.
struct Destination {
  std::byte* data = nullptr;
  size_t stride = 0;  ///< Elements from one row to the next.
  bool as_stored = false;

  static Destination floats(MatrixView<float> out) { return {reinterpret_cast<std::byte*>(out.data), out.stride}; }

  [[nodiscard]] size_t element_bytes(ScalarType stored) const {
    return as_stored ? traits_of(stored).bytes : sizeof(float);
  }

  /// The same rows, from another corner.
  [[nodiscard]] Destination at(size_t row, size_t column, ScalarType stored) const {
    return {data + (row * stride + column) * element_bytes(stored), stride, as_stored};
  }
};

/// A tensor in one file, or one that is put together from others. Any number of threads may read at once.
class Tensor {
 public:
  explicit Tensor(TensorInfo info) : info_(std::move(info)) {}
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  virtual ~Tensor() = default;

  [[nodiscard]] const TensorInfo& info() const { return info_; }

  /// `slice` lies within the tensor and is not empty.
  virtual void read(Block slice, Destination out) const = 0;

  // As in `Checkpoint`.
  [[nodiscard]] virtual Packing packing() const { return {traits_of(info_.type).safetensors_name}; }
  virtual void read_encoded(Block block, std::byte* out) const { read(block, {out, block.columns.size(), true}); }
  virtual void read_decoded(Block block, Destination out) const { read(block, out); }

  /// The transpose of a matrix, if that is packed. Otherwise null.
  [[nodiscard]] virtual std::shared_ptr<const Tensor> packed_transpose() const { return nullptr; }

 private:
  TensorInfo info_;
};

using TensorPointer = std::shared_ptr<const Tensor>;
using NamedTensors = std::map<std::string, TensorPointer, std::less<>>;

/// Unlike std::make_shared, this compiles one control block for all kinds.
template <class Kind, class... Arguments>
TensorPointer make_tensor(Arguments&&... arguments) {
  return TensorPointer(static_cast<const Tensor*>(new Kind(std::forward<Arguments>(arguments)...)));
}

/// Removes it from `tensors`.
[[gnu::cold]] inline TensorPointer take_tensor(NamedTensors& tensors, const std::string& name) {
  auto node = tensors.extract(name);
  if (node.empty()) fail<FileError>("the checkpoint has no tensor ", name);
  return std::move(node.mapped());
}

class TensorTable final : public Checkpoint {
 public:
  TensorTable(NamedTensors tensors, size_t file_count) : tensors_(std::move(tensors)), file_count_(file_count) {
    for (const auto& [name, tensor] : tensors_) infos_[name] = tensor->info();
  }

  [[nodiscard]] const Tensors& tensors() const override { return infos_; }
  [[nodiscard]] size_t file_count() const override { return file_count_; }

  void read(std::string_view name, Block slice, MatrixView<float> out) const override {
    if (out.rows != slice.rows.size() || out.columns != slice.columns.size()) {
      fail<InvalidArgument>("a slice of tensor ", name, " is read into a matrix of another shape");
    }
    read_into(name, slice, Destination::floats(out));
  }

  void read_stored(std::string_view name, Range rows, std::byte* out) const override {
    const size_t columns = info(name).columns();
    read_into(name, {rows, {0, columns}}, {out, columns, true});
  }

  [[nodiscard]] Packing packing(std::string_view name) const override { return holder(name, {}).packing(); }

  void read_encoded(std::string_view name, Block block, std::byte* out) const override {
    if (const Tensor* tensor = holder_of_rows(name, block)) tensor->read_encoded(block, out);
  }

  void read_decoded(std::string_view name, Block block, MatrixView<float> out) const override {
    if (const Tensor* tensor = holder_of_rows(name, block)) tensor->read_decoded(block, Destination::floats(out));
  }

  [[nodiscard]] const NamedTensors& named() const { return tensors_; }

 private:
  void read_into(std::string_view name, Block slice, Destination out) const {
    const Tensor& tensor = holder(name, slice);
    if (!slice.rows.empty() && !slice.columns.empty()) tensor.read(slice, out);
  }

  /// For a block of the rows that are stored. Null if that is empty.
  [[nodiscard]] const Tensor* holder_of_rows(std::string_view name, Block block) const {
    const Tensor& tensor = holder(name, packing(name).transposed ? Block{block.columns, block.rows} : block);
    return block.rows.empty() || block.columns.empty() ? nullptr : &tensor;
  }

  [[nodiscard]] const Tensor& holder(std::string_view name, Block slice) const {
    const TensorInfo& info = this->info(name);
    if (!contains({{0, info.rows()}, {0, info.columns()}}, slice)) {
      fail<InvalidArgument>("rows ", slice.rows.first, " to ", slice.rows.last, " and columns ", slice.columns.first,
                            " to ", slice.columns.last, " are outside tensor ", name, " of shape ",
                            shape_text(info.shape));
    }
    return *tensors_.find(name)->second;
  }

  NamedTensors tensors_;
  Tensors infos_;
  size_t file_count_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
