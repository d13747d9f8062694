// Every checkpoint format behind one interface: "give me this slice of that tensor".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

enum class ScalarType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8_e4m3,
  f8_e5m2,
  i64,
  i32,
  i16,
  i8,
  u64,
  u32,
  u16,
  u8,
  boolean
};

struct TensorInfo {
  ScalarType type = ScalarType::f32;
  std::vector<size_t> shape;
  std::filesystem::path file;  ///< Where it is stored, for messages.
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
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
