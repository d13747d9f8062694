// What a family reads from a config: sizes, and the options that leave the topology as it is.
#pragma once

#include <optional>
#include <vector>

#include "tensorshard/graph/positions.hpp"
#include "tensorshard/graph/routing.hpp"
#include "tensorshard/layers/task.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Which layers have a bias.
struct Biases {
  bool qkv = false;
  bool output = false;
  bool mlp = false;
  bool head = false;
  bool norm = true;  ///< Of a LayerNorm. An RMSNorm has none.
  bool key = true;   ///< Otherwise `qkv` leaves out the keys, if they have a matrix of their own.
};

struct Scores {
  std::optional<float> scale{};  ///< Instead of 1 / sqrt(head_size).
  bool divide_by_layer = false;  ///< Layer i divides its scores by i + 1.
  float clip = 0;                ///< If not 0, bounds the magnitude of queries, keys and values.
  bool normalize_heads = false;  ///< Each head of queries and keys passes through a norm before it is rotated.
  float alibi_maximum = 8;       ///< The gentlest ALiBi slope is 2 to the minus this.
  size_t buckets = 0;            ///< Of a relative position bias.
  size_t bucket_distance = 0;    ///< From this distance on, the last bucket.
  bool across_heads = false;     ///< The norm of `normalize_heads` is over all heads together.
  float soft_cap = 0;            ///< If not 0, a score x becomes soft_cap * tanh(x / soft_cap).
  float temperature = 0;  ///< Queries at position p are multiplied by 1 + temperature * ln(1 + floor(p / period)).
  size_t temperature_period = 0;
  size_t temperature_offset = 0;   ///< Added to p.
  bool normalize_rotated = false;  ///< Each head of queries and keys passes through a norm with no gain afterwards.
  bool normalize_values = false;   ///< So does each head of values.
  bool keys_as_values = false;     ///< The projection of the keys gives the values too.
  bool sinks = false;              ///< Each head has a learned score that only adds to the softmax's denominator.
  bool output_gate =
      false;  ///< Each head of queries is followed by a gate, whose sigmoid multiplies the head's output.
};

/// A mixture of experts.
struct Mixture {
  size_t experts = 0;
  size_t chosen = 0;  ///< Per token.
  size_t width = 0;
  size_t shared_width = 0;  ///< Of an expert that every token takes, behind a sigmoid gate.
  bool renormalize = true;  ///< The chosen experts' weights sum to one.
  std::vector<size_t> dense_layers{};
  Scoring scoring = Scoring::softmax;
  ExpertGroups groups{};
  float scale = 1;  ///< A factor on the chosen experts' weights.
  bool router_bias = false;
  bool choice_bias = false;    ///< A bias on the scores, which counts only in choosing.
  bool weighs_inputs = false;  ///< An expert's weight multiplies its input instead of its output.
  bool shared_gate = true;     ///< Otherwise the shared expert is added as it is.
  bool beside_mlp = false;     ///< Gemma 4's form: the layer keeps its MLP, and each of the two has norms of its own.
  bool gated = true;           ///< Otherwise the experts, the shared one too, have no gate matrix.
  GateClamp clamp{};
  size_t latent_width = 0;    ///< If not 0, projections lead to this width before the routed experts, and back.
  bool beside_layer = false;  ///< Arctic's form: the layer keeps its MLP, and the experts take the layer's own input.
};

/// Attention whose keys and values all come from one short vector for each token.
struct Latent {
  size_t rank = 0;        ///< The size of that vector; 0 for ordinary attention.
  size_t query_rank = 0;  ///< If not 0, queries too pass through so many features.
  size_t rotary = 0;      ///< The last features of a head, which are rotated. All heads share these of a key.
  size_t value_size = 0;
  bool adjacent_pairs = true;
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
  float embedding_scale = 1;
  float residual_scale = 1;      ///< A factor on every branch.
  float logit_cap = 0;           ///< If not 0, a soft cap on the logits.
  TokenId default_padding = -1;  ///< The "pad_token_id" of a config that has none. Looking it up trains nothing.
  Latent latent{};
  size_t layer_embedding_width =
      0;  ///< If not 0, a token has a second embedding, with so many features for each layer.
  detail::EncoderParts encoder_parts{};
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
