// One rank's weights, as views.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `inputs` of a matrix that is `width` wide, widened to whole quantisation groups.
inline Range stored_columns(const MatmulKernel& format, Range inputs, size_t width) {
  const size_t group = format.group_columns();
  return {round_down(inputs.first, group), std::min(round_up(inputs.last, group), width)};
}

/// A rank's slice of a weight matrix, packed.
struct Linear {
  const MatmulKernel* kernel = nullptr;
  const std::byte* weights = nullptr;
  size_t panels = 0;
  Range rows;     ///< The output features that it yields. Its last panel may write zeros past them.
  Range inputs;   ///< The input features that it takes.
  Range columns;  ///< The columns that are stored: `inputs`, widened to whole quantisation groups.
  const float* bias = nullptr;
  const float* scale = nullptr;
  Activation activation = Activation::identity;
  bool gated = false;
  const std::uint32_t* outlier_features = nullptr;  ///< If set, the `outlier_columns` inputs that are not quantised.
  const Float16* outlier_weights = nullptr;
  GateClamp clamp{};
  std::optional<size_t> streamed{};  ///< If set, the panels come from the team's `WeightStream`, under this number.

  // Among the weights of an adapter.
  bool adapted = false;         ///< Whether it differs from the model's,
  bool replaced = false;        ///< and even in its panels.
  size_t rank = 0;              ///< Of the term that is added to each part: `up` times `down` times the inputs.
  const float* down = nullptr;  ///< [parts * rank, inputs]
  const float* up = nullptr;    ///< [panels, rank, panel_rows]

  /// The panels that go to one thread together: gate and up.
  [[nodiscard]] size_t fold() const { return gated ? 2 : 1; }
};

struct RankWeights {
  std::vector<Linear> matrices;                   ///< By `MatrixId`.
  std::vector<float*> floats;                     ///< By `ParameterId`; null but for those that stay float32.
  std::vector<std::vector<PositionBias>> biases;  ///< For each of `Graph::biases`, one for each of the rank's heads.

  /// Also null for `no_parameter`.
  [[nodiscard]] const float* find(size_t parameter) const {
    return parameter < floats.size() ? floats[parameter] : nullptr;
  }
};

/// The model's weights, but for those that an adapter changes.
struct AdaptedWeights : RankWeights {
  /// The first matrix as it is looked up, which may differ from a head that it is tied to. Here `up` is [rows, rank],
  /// `down` is [rank, columns], and `scale` is by column.
  Linear embedding;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
