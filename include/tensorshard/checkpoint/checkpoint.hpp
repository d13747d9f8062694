// Every checkpoint format behind one interface: "give me this slice of that tensor".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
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

/// How the rows of a matrix lie in its files.
struct Packing {
  std::string_view encoding;  ///< A type of safetensors, or the name of a quantised form.
  bool quantized = false;
  bool transposed = false;                 ///< The shape is [in, out], but the rows are those of [out, in].
  bool cuts_columns = false;               ///< `read_encoded` can read a part of a row.
  bool scattered = false;                  ///< A row lies all over its file, so many are best read at once.
  std::span<const std::uint32_t> order{};  ///< If not empty, encoded column j is column `order[j]`.
};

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

  // The rest is for formats that store a matrix otherwise than its shape says. Blocks are of the rows that are stored.

  [[nodiscard]] virtual Packing packing(std::string_view name) const {
    return {traits_of(info(name).type).safetensors_name};
  }

  /// Writes the rows as they are stored, one after the other.
  virtual void read_encoded(std::string_view name, Block block, std::byte* out) const {
    read_stored(name, block.rows, out);
  }
  virtual void read_decoded(std::string_view name, Block block, MatrixView<float> out) const { read(name, block, out); }

  /// Fails, naming the file, unless `block` can be read from the files that are here.
  virtual void require(std::string_view /*name*/, Block /*block*/) const {}

  /// Also true for a companion: what a format keeps beside a tensor, and does not list among `tensors`.
  [[nodiscard]] virtual bool has(std::string_view name) const { return tensors().contains(name); }

  /// The columns of a head that are also kept in float16, if any.
  [[nodiscard]] virtual std::vector<std::uint32_t> outlier_columns_of(std::string_view /*head*/) const { return {}; }

  /// The dtype that this library saved it for. Empty if another program wrote it.
  [[nodiscard]] virtual std::string saved_dtype() const { return {}; }

  [[nodiscard]] const TensorInfo& info(std::string_view name) const {
    const auto found = tensors().find(name);
    if (found == tensors().end()) fail<FileError>("the checkpoint has no tensor ", name);
    return found->second;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
