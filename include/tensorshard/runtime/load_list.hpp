// What one rank must read, and where it goes. Sharding is data: the same list validates, plans and loads.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct TensorSpec {
  std::string name;  ///< Without the family's prefix.
  std::vector<size_t> shape;
  bool transposed = false;
  std::string alias{};  ///< The other half of a tied pair, which serves if this one is not stored.
};

/// An index into `LoadList::tensors`.
using TensorId = size_t;
inline constexpr TensorId no_tensor = ~size_t{0};

/// Rows of a tensor, and the row of a packed matrix from which they lie.
struct RowRun {
  TensorId weight = no_tensor;
  TensorId bias = no_tensor;
  Range rows;
  size_t place = 0;
};

enum class MatrixUse : std::uint8_t {
  every_pass,
  routed,     ///< An expert's.
  looked_up,  ///< An embedding that is not the head too.
};

struct MatrixLoad {
  const MatmulKernel* kernel = nullptr;
  std::vector<std::vector<RowRun>> parts;  ///< One matrix, or gate and up, whose panels then alternate.
  size_t part_panels = 0;
  Range columns;
  MatrixUse use = MatrixUse::every_pass;
  std::optional<size_t> layer{};  ///< Counting the encoder's first.
  std::byte* weights = nullptr;   ///< Null if it is not resident.
  float* bias = nullptr;

  // A head may need the length of each row.
  bool measured = false;
  float* row_lengths = nullptr;
  // And it may list the columns that the norm with this gain amplifies most, and copy them in float16.
  TensorId input_gain = no_tensor;
  std::uint32_t* outlier_features = nullptr;
  Float16* outlier_weights = nullptr;

  [[nodiscard]] bool has_extras() const { return measured || input_gain != no_tensor; }
  /// Of one panel of each part.
  [[nodiscard]] size_t step_bytes() const { return parts.size() * kernel->panel_bytes(columns.size()); }
  [[nodiscard]] size_t bytes() const { return part_panels * step_bytes(); }
};

/// A slice that stays float32.
struct FloatLoad {
  TensorId tensor = no_tensor;
  Block slice;
  float* out = nullptr;
};

struct LoadList {
  std::vector<TensorSpec> tensors;  ///< Of the whole model, so that every rank refuses the same checkpoints.
  std::vector<MatrixLoad> matrices;
  std::vector<FloatLoad> floats;
  std::vector<std::function<void()>> afterwards;  ///< Tables that are derived from what was read.
  size_t bytes = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
