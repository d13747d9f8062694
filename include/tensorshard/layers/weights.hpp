// One rank's weights, as views. Layers own none of them.
#pragma once

#include <optional>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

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
  std::optional<size_t> streamed{};  ///< If set, the panels come from the team's `WeightStream`, under this number.
};

/// Two convolutions over the previous and the present position, each as a matrix on their interleaved features.
struct FilterWeights {
  Linear first;
  Linear second;
  NormWeights norm;
};

struct AttentionWeights {
  NormWeights norm;
  Linear qkv{};  ///< The rank's queries, keys and values, each starting a new panel.
  Linear output{};
  std::optional<NormWeights> query_norm{};
  std::optional<NormWeights> key_norm{};
  std::optional<FilterWeights> filter{};
};

struct MlpWeights {
  size_t width = 0;
  Linear up;
  Linear down;
};

struct MixtureWeights {
  const float* router = nullptr;       ///< [experts, hidden]
  std::vector<MlpWeights> experts{};   ///< Those of the rank's group.
  const float* shared_gate = nullptr;  ///< [hidden]
};

struct LayerWeights {
  AttentionWeights attention;
  std::optional<AttentionWeights> cross_attention{};
  NormWeights mlp_norm{};
  std::optional<MlpWeights> mlp{};  ///< The dense MLP, or a mixture's shared expert.
  std::optional<MixtureWeights> mixture{};
};

struct StackWeights {
  std::vector<LayerWeights> layers;
  std::optional<NormWeights> final_norm;
  std::vector<PositionBias> position_bias;  ///< Empty, or one for each of the rank's heads.
};

struct ModelWeights {
  Linear embedding;
  const float* positions = nullptr;  ///< [positions, hidden]
  std::optional<NormWeights> embedding_norm;
  std::optional<Linear> project_in;
  std::optional<Linear> project_out;
  StackWeights encoder;
  StackWeights decoder;
  Linear head;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
