// The one list of a model's tensors. Validation, `plan`, loading, `shard`, offload and training all read it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorshard/shard/split.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// An index into `ParameterTable::parameters`.
using ParameterId = size_t;
inline constexpr ParameterId no_parameter = ~size_t{0};

/// A tensor of the checkpoint.
struct Parameter {
  enum class Role : std::uint8_t {
    matrix,  ///< Its rows are packed into one or more `MatrixSpec`s,
    bias,    ///< along with these.
    floats,  ///< Whole on every rank, in float32: norms, routers and tables of positions.
  };

  std::string name;  ///< Without the family's prefix.
  std::vector<size_t> shape;
  Role role = Role::floats;
  bool transposed = false;  ///< A matrix that is stored as [in, out].
  float offset = 0;         ///< Added to each value as it is read.
  std::string alias{};      ///< The other half of a tied pair, which serves if this one is not stored.
  std::optional<size_t> expert{};
  bool trained = true;  ///< False for what PyTorch keeps as a buffer.

  /// As it is stored: its first axis, and all the others.
  [[nodiscard]] size_t rows() const { return shape[0]; }
  [[nodiscard]] size_t columns() const {
    size_t product = 1;
    for (size_t axis = 1; axis < shape.size(); ++axis) product *= shape[axis];
    return product;
  }
};

/// A linear layer, as the checkpoint has it.
struct Module {
  ParameterId weight = no_parameter;
  ParameterId bias = no_parameter;
  size_t outputs = 0;
};

/// Rows of a module, and the row of a packed matrix from which they lie.
struct RowRun {
  ParameterId weight = no_parameter;
  ParameterId bias = no_parameter;
  Range rows;
  size_t place = 0;
};

/// Calls `visit(run, rows of its module, the same rows counted from the start of `rows`)`, in rising order.
template <class Visit>
void for_runs(const std::vector<RowRun>& runs, Range rows, const Visit& visit) {
  for (const RowRun& run : runs) {
    const Range present = intersect(rows, shifted({0, run.rows.size()}, run.place));
    if (present.empty()) continue;
    visit(run, shifted({0, present.size()}, present.first - run.place + run.rows.first),
          shifted({0, present.size()}, present.first - rows.first));
  }
}

/// The first run of each module.
inline std::vector<RowRun> modules_of(const std::vector<RowRun>& runs) {
  std::vector<RowRun> firsts;
  for (const RowRun& run : runs) {
    if (std::ranges::count(firsts, run.weight, &RowRun::weight) == 0) firsts.push_back(run);
  }
  return firsts;
}

enum class MatrixUse : std::uint8_t {
  every_pass,
  routed,     ///< An expert's.
  looked_up,  ///< An embedding that is not the head too.
};

/// What the head does beyond a product.
struct HeadSpec {
  float scale = 1;
  bool normalized = false;                ///< Each row is divided by its length.
  ParameterId input_gain = no_parameter;  ///< That of the norm just before it.
};

/// An index into `ParameterTable::matrices`.
using MatrixId = size_t;

/// A matrix as it is multiplied. A fused tensor yields several, and gate and up together yield one.
struct MatrixSpec {
  std::vector<std::vector<RowRun>> parts;  ///< One, or gate and up.
  SplitRule split;
  Activation activation = Activation::identity;
  MatrixUse use = MatrixUse::every_pass;
  bool vocabulary = false;  ///< The embedding or the head.
  std::optional<HeadSpec> head{};
  std::optional<size_t> layer{};         ///< Counting the encoder's first.
  const MatmulKernel* format = nullptr;  ///< For inference, once it has been chosen.
  GateClamp clamp{};
  bool by_head = false;       ///< Each head of the outputs has an input of its own, as wide as `split.inputs`.
  bool own_operands = false;  ///< Of a layer's first expert: each route needs an operand of its own.
  bool on_host = true;        ///< Or else only a device holds its panels.

  [[nodiscard]] bool gated() const { return parts.size() == 2; }
};

/// The lists are in the order in which a pass uses them. The first matrix is the embedding.
struct ParameterTable {
  std::vector<Parameter> parameters;
  std::vector<Module> modules;
  std::vector<MatrixSpec> matrices;
  std::vector<std::shared_ptr<const MatmulKernel>> own_formats;  ///< Those that were made for this checkpoint.
  size_t own_format_bytes = 0;

  [[nodiscard]] std::span<const Module> modules_in(Range ids) const { return {modules.data() + ids.first, ids.size()}; }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
