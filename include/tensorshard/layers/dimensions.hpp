// What a family reads from a config: sizes, and the options that leave the topology as it is.
#pragma once

#include <optional>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Rotary frequencies with their scaling applied. `read_rope` makes them.
struct Rope {
  std::vector<float> frequencies{};  ///< One for each rotated pair.
  float amplitude = 1;               ///< Multiplies the sines and cosines.
  size_t base_length = 0;  ///< If not 0, a longer sequence uses `long_frequencies`, or without them is refused.
  std::vector<float> long_frequencies{};

  friend bool operator==(const Rope&, const Rope&) = default;
};

/// Which layers have a bias.
struct Biases {
  bool qkv = false;
  bool output = false;
  bool mlp = false;
  bool head = false;
  bool norm = true;  ///< Of a LayerNorm. An RMSNorm has none.
};

struct Scores {
  std::optional<float> scale{};  ///< Instead of 1 / sqrt(head_size).
  bool divide_by_layer = false;  ///< Layer i divides its scores by i + 1.
  float clip = 0;                ///< If not 0, bounds the magnitude of queries, keys and values.
  bool normalize_heads = false;  ///< Each head of queries and keys passes through a norm before it is rotated.
  float alibi_maximum = 8;       ///< The gentlest ALiBi slope is 2 to the minus this.
  size_t buckets = 0;            ///< Of a relative position bias.
  size_t bucket_distance = 0;    ///< From this distance on, the last bucket.
};

/// A mixture of experts.
struct Mixture {
  size_t experts = 0;
  size_t chosen = 0;  ///< Per token.
  size_t width = 0;
  size_t shared_width = 0;  ///< Of an expert that every token takes, behind a sigmoid gate.
  bool renormalize = true;  ///< The chosen experts' weights sum to one.
  std::vector<size_t> dense_layers{};
};

struct Dimensions {
  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t intermediate = 0;  ///< The width of the MLP.
  size_t layers = 0;
  size_t heads = 0;
  size_t kv_heads = 0;   ///< 0 for as many as `heads`.
  size_t head_size = 0;  ///< 0 for hidden / heads.
  size_t positions = 0;  ///< The trained context length, or 0. It is a limit only for learned positions.
  float norm_epsilon = 1e-5F;
  Biases biases{};
  std::optional<Activation> activation{};  ///< Instead of the policy's.
  Rope rope{};
  std::vector<size_t> windows{};  ///< Empty, or per layer the keys that a token sees, its own included; 0 for all.
  Scores scores{};
  Mixture mixture{};
  size_t encoder_layers = 0;
  size_t embedding_width = 0;  ///< If it is not `hidden`, projections lead into the stack and out of it.
  float logit_scale = 1;
  bool normalize_head = false;            ///< Each row of the head is divided by its length.
  bool norm_gain = true;                  ///< Norms have weights.
  bool final_norm = true;                 ///< A norm follows the last layer.
  bool normed_residual = false;           ///< A branch is added to its normed input instead of its raw one.
  std::optional<TokenId> document_end{};  ///< Later tokens see nothing up to and including this one.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
