// Every checkpoint format behind one interface: "give me this slice of that tensor".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/scalar_type.hpp"
#include "tensorshard/core/error.hpp"
#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct TensorInfo {
  ScalarType type = ScalarType::f32;
  std::vector<size_t> shape;
  std::filesystem::path file{};  ///< Where it is stored, for messages.

  /// The tensor as a matrix: its first axis, and all the others.
  [[nodiscard]] size_t rows() const { return shape.empty() ? 1 : shape[0]; }
  [[nodiscard]] size_t columns() const {
    size_t product = 1;
    for (size_t axis = 1; axis < shape.size(); ++axis) product *= shape[axis];
    return product;
  }
  [[nodiscard]] size_t elements() const { return rows() * columns(); }
  [[nodiscard]] size_t bytes() const { return elements() * traits_of(type).bytes; }
};

/// "[3, 4]", for messages and for JSON.
inline std::string shape_text(const std::vector<size_t>& shape) {
  std::string text = "[";
  for (const size_t extent : shape) text += concat(text.size() > 1 ? ", " : "", extent);
  return text + "]";
}

/// Named tensors whose headers have been checked against their files. No weight is read before `read`.
class Checkpoint {
 public:
  using Tensors = std::map<std::string, TensorInfo, std::less<>>;

  Checkpoint() = default;
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  virtual ~Checkpoint() = default;

  [[nodiscard]] virtual const Tensors& tensors() const = 0;
  [[nodiscard]] virtual size_t file_count() const = 0;

  /// Reads `slice` of a tensor as float32 into `out`, which has the slice's shape. The tensor counts as a matrix with
  /// `shape[0]` rows, so a vector is one column. Any number of threads may read at once.
  virtual void read(std::string_view name, Block slice, MatrixView<float> out) const = 0;

  /// Reads whole rows in the tensor's own type, densely. Formats that can hold what float32 cannot must override this.
  virtual void read_stored(std::string_view name, Range rows, std::byte* out) const {
    const TensorInfo& tensor = info(name);
    std::vector<float> values(rows.size() * tensor.columns());
    read(name, {rows, {0, tensor.columns()}}, {values.data(), rows.size(), tensor.columns(), tensor.columns()});
    narrow_to(tensor.type, values, out);
  }

  [[nodiscard]] const TensorInfo& info(std::string_view name) const {
    const auto found = tensors().find(name);
    if (found == tensors().end()) fail<FileError>("the checkpoint has no tensor ", name);
    return found->second;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
