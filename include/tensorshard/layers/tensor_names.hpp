// What a family's checkpoints call their tensors.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// How a family publishes the experts of a layer.
enum class ExpertStack : std::uint8_t {
  none,         ///< One by one.
  by_output,    ///< [experts, out, in], with the gate's outputs before up's.
  by_input,     ///< [experts, in, out], likewise.
  interleaved,  ///< [experts, in, out], where gate and up alternate. Biases are stacked too.
};

/// Module names, without ".weight" or ".bias"; `#` stands for an index. The defaults are the commonest spellings, and
/// a name that the topology does not need is never looked up.
struct TensorNames {
  std::string_view prefix = "model.";  ///< A tensor is found with or without it.
  std::string_view embedding = "embed_tokens";
  std::string_view positions{};
  std::string_view embedding_norm{};  ///< Empty where there is none.
  std::string_view project_in = "project_in";
  std::string_view project_out = "project_out";
  std::string_view final_norm = "norm";
  std::string_view head = "lm_head";
  std::string_view layer = "layers.#.";

  // Within a layer.
  std::string_view attention_norm = "input_layernorm";
  std::string_view qkv = "self_attn.qkv_proj";
  std::string_view query = "self_attn.q_proj";
  std::string_view key = "self_attn.k_proj";
  std::string_view value = "self_attn.v_proj";
  std::string_view output = "self_attn.o_proj";
  std::string_view query_norm = "self_attn.q_norm";
  std::string_view key_norm = "self_attn.k_norm";
  std::string_view position_bias{};  ///< In layer 0, for all layers.
  std::string_view filter_first{};
  std::string_view filter_second{};
  std::string_view filter_norm{};
  std::string_view cross_norm{};
  std::string_view cross_query{};
  std::string_view cross_key{};
  std::string_view cross_value{};
  std::string_view cross_output{};
  std::string_view mlp_norm = "post_attention_layernorm";
  std::string_view gate = "mlp.gate_proj";  ///< The branch that is activated.
  std::string_view up = "mlp.up_proj";      ///< Or gate and up together, if they are fused.
  std::string_view down = "mlp.down_proj";
  std::string_view router = "mlp.gate";
  std::string_view expert = "mlp.experts.#.";
  std::string_view shared_expert = "mlp.shared_expert.";  ///< If empty, it has the names and the form of the MLP.
  std::string_view shared_expert_gate = "mlp.shared_expert_gate";

  // Within an expert.
  std::string_view expert_gate = "gate_proj";
  std::string_view expert_up = "up_proj";
  std::string_view expert_down = "down_proj";

  // Within a layer whose branches end in a norm.
  std::string_view attention_output_norm = "post_attention_layernorm";
  std::string_view mlp_output_norm = "post_feedforward_layernorm";
  std::string_view cross_output_norm{};

  // Whole names of tensors, after what precedes the number in `expert`.
  ExpertStack expert_stack = ExpertStack::none;
  std::string_view stacked_up = "gate_up_proj";
  std::string_view stacked_down = "down_proj";

  // Whole names of tensors, within a layer.
  std::string_view choice_bias = "mlp.gate.e_score_correction_bias";
  std::string_view sinks = "self_attn.sinks";

  // Within a layer whose experts have a `latent_width`.
  std::string_view into_experts{};
  std::string_view out_of_experts{};

  // Outside the layers.
  std::string_view types = "embeddings.token_type_embeddings";
  std::string_view tasks = "embeddings.task_type_embeddings";
  std::string_view stack_position_bias{};  ///< If set, the layers have bucketed biases, whatever their `Position`.
  std::string_view logit_offsets{};        ///< The whole name of a [1, vocabulary] tensor, which is zero if missing.
};

namespace detail {

inline std::string indexed(std::string_view pattern, size_t index) {
  std::string name(pattern);
  const size_t mark = name.find('#');
  return mark == std::string::npos ? name : name.replace(mark, 1, std::to_string(index));
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
