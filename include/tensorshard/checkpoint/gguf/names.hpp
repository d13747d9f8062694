// GGUF's names for tensors and keys, and those that Hugging Face has for them.
#pragma once

#include <span>
#include <string_view>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

struct Renaming {
  std::string_view gguf;
  std::string_view published;
};
using Renamings = std::span<const Renaming>;

/// Empty if neither list has the name.
[[gnu::cold]] inline std::string_view published_name(std::string_view name, Renamings own, Renamings common) {
  for (const Renamings list : {own, common}) {
    for (const Renaming& entry : list) {
      if (entry.gguf == name) return entry.published;
    }
  }
  return {};
}

// Modules, without ".weight" or ".bias", or else whole tensors. Those of a layer are without its prefix, and `#` stands
// for an expert.

inline constexpr Renaming common_modules[] = {{"token_embd", "model.embed_tokens"},
                                              {"output_norm", "model.norm"},
                                              {"output", "lm_head"},
                                              {"attn_norm", "input_layernorm"},
                                              {"attn_q", "self_attn.q_proj"},
                                              {"attn_k", "self_attn.k_proj"},
                                              {"attn_v", "self_attn.v_proj"},
                                              {"attn_output", "self_attn.o_proj"},
                                              {"attn_q_norm", "self_attn.q_norm"},
                                              {"attn_k_norm", "self_attn.k_norm"},
                                              {"post_attention_norm", "post_attention_layernorm"},
                                              {"ffn_norm", "post_attention_layernorm"},
                                              {"ffn_gate", "mlp.gate_proj"},
                                              {"ffn_up", "mlp.up_proj"},
                                              {"ffn_down", "mlp.down_proj"},
                                              {"post_ffw_norm", "post_feedforward_layernorm"},
                                              {"ffn_gate_inp", "mlp.gate"},
                                              {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
                                              {"ffn_up_exps", "mlp.experts.#.up_proj"},
                                              {"ffn_down_exps", "mlp.experts.#.down_proj"},
                                              {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                                              {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
                                              {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
                                              {"ffn_down_shexp", "mlp.shared_expert.down_proj"}};
inline constexpr Renaming mixtral_modules[] = {{"ffn_gate_inp", "block_sparse_moe.gate"},
                                               {"ffn_gate_exps", "block_sparse_moe.experts.#.w1"},
                                               {"ffn_up_exps", "block_sparse_moe.experts.#.w3"},
                                               {"ffn_down_exps", "block_sparse_moe.experts.#.w2"}};
inline constexpr Renaming gemma_modules[] = {{"ffn_norm", "pre_feedforward_layernorm"}};
inline constexpr Renaming glm_modules[] = {{"ffn_up", "mlp.gate_up_proj"}};
inline constexpr Renaming phi3_modules[] = {{"attn_qkv", "self_attn.qkv_proj"}, {"ffn_up", "mlp.gate_up_proj"}};
inline constexpr Renaming phi_modules[] = {{"output_norm", "model.final_layernorm"},
                                           {"attn_output", "self_attn.dense"},
                                           {"ffn_up", "mlp.fc1"},
                                           {"ffn_down", "mlp.fc2"}};
inline constexpr Renaming starcoder2_modules[] = {{"ffn_up", "mlp.c_fc"}, {"ffn_down", "mlp.c_proj"}};
inline constexpr Renaming gpt2_modules[] = {{"token_embd", "transformer.wte"},
                                            {"position_embd", "transformer.wpe"},
                                            {"output_norm", "transformer.ln_f"},
                                            {"attn_norm", "ln_1"},
                                            {"attn_qkv", "attn.c_attn"},
                                            {"attn_output", "attn.c_proj"},
                                            {"ffn_norm", "ln_2"},
                                            {"ffn_up", "mlp.c_fc"},
                                            {"ffn_down", "mlp.c_proj"}};
inline constexpr Renaming deepseek_modules[] = {{"attn_q_a", "self_attn.q_a_proj"},
                                                {"attn_q_a_norm", "self_attn.q_a_layernorm"},
                                                {"attn_q_b", "self_attn.q_b_proj"},
                                                {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
                                                {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
                                                {"attn_kv_b", "self_attn.kv_b_proj"},
                                                {"attn_k_b", "self_attn.k_b_proj"},
                                                {"attn_v_b", "self_attn.v_b_proj"},
                                                {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
                                                {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
                                                {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
                                                {"ffn_down_shexp", "mlp.shared_experts.down_proj"}};
inline constexpr Renaming gpt_oss_modules[] = {{"attn_sinks.weight", "self_attn.sinks"},
                                               {"ffn_gate_inp", "mlp.router"}};
inline constexpr Renaming gemma4_modules[] = {{"per_layer_token_embd", "model.embed_tokens_per_layer"},
                                              {"per_layer_model_proj", "model.per_layer_model_projection"},
                                              {"per_layer_proj_norm", "model.per_layer_projection_norm"},
                                              {"inp_gate", "per_layer_input_gate"},
                                              {"proj", "per_layer_projection"},
                                              {"post_norm", "post_per_layer_input_norm"},
                                              {"layer_output_scale.weight", "layer_scalar"},
                                              {"ffn_norm", "pre_feedforward_layernorm"},
                                              {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
                                              {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
                                              {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
                                              {"ffn_gate_inp", "router.proj"},
                                              {"ffn_gate_inp.scale", "router.scale"},
                                              {"ffn_down_exps.scale", "router.per_expert_scale"},
                                              {"ffn_gate_exps", "experts.#.gate_proj"},
                                              {"ffn_up_exps", "experts.#.up_proj"},
                                              {"ffn_down_exps", "experts.#.down_proj"}};
inline constexpr Renaming llama4_modules[] = {{"ffn_gate", "feed_forward.gate_proj"},
                                              {"ffn_up", "feed_forward.up_proj"},
                                              {"ffn_down", "feed_forward.down_proj"},
                                              {"ffn_gate_exps", "feed_forward.experts.#.gate_proj"},
                                              {"ffn_up_exps", "feed_forward.experts.#.up_proj"},
                                              {"ffn_down_exps", "feed_forward.experts.#.down_proj"},
                                              {"ffn_gate_shexp", "feed_forward.shared_expert.gate_proj"},
                                              {"ffn_up_shexp", "feed_forward.shared_expert.up_proj"},
                                              {"ffn_down_shexp", "feed_forward.shared_expert.down_proj"},
                                              {"ffn_gate_inp", "feed_forward.router"}};
inline constexpr Renaming delta_net_modules[] = {
    {"attn_qkv", "linear_attn.in_proj_qkv"}, {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},  {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_in", "linear_attn.in_proj_qkvz"},  {"ssm_ba", "linear_attn.in_proj_ba"},
    {"ssm_conv1d", "linear_attn.conv1d"},    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},  {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"}};
inline constexpr Renaming granite_hybrid_modules[] = {{"ssm_in", "mamba.in_proj"},
                                                      {"ssm_conv1d", "mamba.conv1d"},
                                                      {"ssm_a", "mamba.A_log"},
                                                      {"ssm_d", "mamba.D"},
                                                      {"ssm_dt.bias", "mamba.dt_bias"},
                                                      {"ssm_norm", "mamba.norm"},
                                                      {"ssm_out", "mamba.out_proj"},
                                                      {"ffn_gate", "shared_mlp.gate"},
                                                      {"ffn_up", "shared_mlp.up"},
                                                      {"ffn_down", "shared_mlp.output_linear"},
                                                      {"ffn_gate_shexp", "shared_mlp.gate"},
                                                      {"ffn_up_shexp", "shared_mlp.up"},
                                                      {"ffn_down_shexp", "shared_mlp.output_linear"},
                                                      {"ffn_gate_inp", "block_sparse_moe.router.layer"},
                                                      {"ffn_gate_exps", "block_sparse_moe.#.gate_proj"},
                                                      {"ffn_up_exps", "block_sparse_moe.#.up_proj"},
                                                      {"ffn_down_exps", "block_sparse_moe.#.down_proj"}};
inline constexpr Renaming nemotron_h_modules[] = {{"token_embd", "backbone.embeddings"},
                                                  {"output_norm", "backbone.norm_f"},
                                                  {"attn_norm", "norm"},
                                                  {"ssm_in", "mixer.in_proj"},
                                                  {"ssm_conv1d", "mixer.conv1d"},
                                                  {"ssm_a", "mixer.A_log"},
                                                  {"ssm_d", "mixer.D"},
                                                  {"ssm_dt.bias", "mixer.dt_bias"},
                                                  {"ssm_norm", "mixer.norm"},
                                                  {"ssm_out", "mixer.out_proj"},
                                                  {"attn_q", "mixer.q_proj"},
                                                  {"attn_k", "mixer.k_proj"},
                                                  {"attn_v", "mixer.v_proj"},
                                                  {"attn_output", "mixer.o_proj"},
                                                  {"ffn_up", "mixer.up_proj"},
                                                  {"ffn_down", "mixer.down_proj"},
                                                  {"ffn_gate_inp", "mixer.gate"},
                                                  {"exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
                                                  {"ffn_up_exps", "mixer.experts.#.up_proj"},
                                                  {"ffn_down_exps", "mixer.experts.#.down_proj"},
                                                  {"ffn_up_shexp", "mixer.shared_experts.up_proj"},
                                                  {"ffn_down_shexp", "mixer.shared_experts.down_proj"},
                                                  {"ffn_latent_down", "mixer.fc1_latent_proj"},
                                                  {"ffn_latent_up", "mixer.fc2_latent_proj"}};
inline constexpr Renaming lfm2_modules[] = {{"token_embd_norm", "model.embedding_norm"},
                                            {"output_norm", "model.embedding_norm"},
                                            {"attn_norm", "operator_norm"},
                                            {"shortconv.in_proj", "conv.in_proj"},
                                            {"shortconv.conv", "conv.conv"},
                                            {"shortconv.out_proj", "conv.out_proj"},
                                            {"attn_q_norm", "self_attn.q_layernorm"},
                                            {"attn_k_norm", "self_attn.k_layernorm"},
                                            {"attn_output", "self_attn.out_proj"},
                                            {"ffn_norm", "ffn_norm"},
                                            {"ffn_gate", "feed_forward.w1"},
                                            {"ffn_up", "feed_forward.w3"},
                                            {"ffn_down", "feed_forward.w2"},
                                            {"ffn_gate_inp", "feed_forward.gate"},
                                            {"exp_probs_b.bias", "feed_forward.expert_bias"},
                                            {"ffn_gate_exps", "feed_forward.experts.#.w1"},
                                            {"ffn_up_exps", "feed_forward.experts.#.w3"},
                                            {"ffn_down_exps", "feed_forward.experts.#.w2"}};

// Keys, without the architecture's prefix, whose values go into the config as they are.

inline constexpr Renaming common_keys[] = {{"embedding_length", "hidden_size"},
                                           {"feed_forward_length", "intermediate_size"},
                                           {"attention.head_count", "num_attention_heads"},
                                           {"context_length", "max_position_embeddings"},
                                           {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                           {"attention.causal", "is_causal"}};
inline constexpr Renaming mixtral_keys[] = {{"expert_count", "num_local_experts"},
                                            {"expert_used_count", "num_experts_per_tok"}};
inline constexpr Renaming qwen_moe_keys[] = {{"expert_count", "num_experts"},
                                             {"expert_used_count", "num_experts_per_tok"},
                                             {"expert_feed_forward_length", "moe_intermediate_size"},
                                             {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}};
inline constexpr Renaming gemma2_keys[] = {{"attn_logit_softcapping", "attn_logit_softcapping"},
                                           {"final_logit_softcapping", "final_logit_softcapping"}};
inline constexpr Renaming gemma3_keys[] = {{"rope.freq_base_swa", "rope_local_base_freq"},
                                           {"final_logit_softcapping", "final_logit_softcapping"}};
inline constexpr Renaming granite_keys[] = {{"attention.scale", "attention_multiplier"},
                                            {"embedding_scale", "embedding_multiplier"},
                                            {"residual_scale", "residual_multiplier"},
                                            {"logit_scale", "logits_scaling"}};
inline constexpr Renaming phi3_keys[] = {{"rope.scaling.original_context_length", "original_max_position_embeddings"}};
inline constexpr Renaming phi_keys[] = {{"attention.layer_norm_epsilon", "layer_norm_eps"}};
inline constexpr Renaming starcoder2_keys[] = {{"attention.layer_norm_epsilon", "norm_epsilon"}};
inline constexpr Renaming gpt2_keys[] = {{"attention.layer_norm_epsilon", "layer_norm_epsilon"},
                                         {"feed_forward_length", "n_inner"}};
inline constexpr Renaming deepseek_keys[] = {{"expert_count", "n_routed_experts"},
                                             {"expert_used_count", "num_experts_per_tok"},
                                             {"expert_feed_forward_length", "moe_intermediate_size"},
                                             {"expert_shared_count", "n_shared_experts"},
                                             {"leading_dense_block_count", "first_k_dense_replace"},
                                             {"attention.kv_lora_rank", "kv_lora_rank"}};
inline constexpr Renaming gpt_oss_keys[] = {{"expert_count", "num_local_experts"},
                                            {"expert_used_count", "num_experts_per_tok"},
                                            {"expert_feed_forward_length", "intermediate_size"}};
inline constexpr Renaming gemma4_keys[] = {{"attention.key_length_swa", "head_dim"},
                                           {"attention.key_length", "global_head_dim"},
                                           {"attention.shared_kv_layers", "num_kv_shared_layers"},
                                           {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
                                           {"final_logit_softcapping", "final_logit_softcapping"},
                                           {"expert_count", "num_experts"},
                                           {"expert_used_count", "top_k_experts"},
                                           {"expert_feed_forward_length", "moe_intermediate_size"}};
inline constexpr Renaming llama4_keys[] = {{"feed_forward_length", "intermediate_size_mlp"},
                                           {"expert_feed_forward_length", "intermediate_size"},
                                           {"expert_count", "num_local_experts"},
                                           {"expert_used_count", "num_experts_per_tok"}};
inline constexpr Renaming delta_net_keys[] = {{"ssm.conv_kernel", "linear_conv_kernel_dim"},
                                              {"ssm.state_size", "linear_key_head_dim"},
                                              {"ssm.group_count", "linear_num_key_heads"},
                                              {"ssm.time_step_rank", "linear_num_value_heads"},
                                              {"expert_count", "num_experts"},
                                              {"expert_used_count", "num_experts_per_tok"},
                                              {"expert_feed_forward_length", "moe_intermediate_size"},
                                              {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}};
inline constexpr Renaming granite_hybrid_keys[] = {
    {"embedding_scale", "embedding_multiplier"}, {"residual_scale", "residual_multiplier"},
    {"logit_scale", "logits_scaling"},           {"ssm.conv_kernel", "mamba_d_conv"},
    {"ssm.state_size", "mamba_d_state"},         {"ssm.group_count", "mamba_n_groups"},
    {"ssm.time_step_rank", "mamba_n_heads"},     {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"}};
inline constexpr Renaming nemotron_h_keys[] = {
    {"ssm.conv_kernel", "conv_kernel"},
    {"ssm.state_size", "ssm_state_size"},
    {"ssm.group_count", "n_groups"},
    {"ssm.time_step_rank", "mamba_num_heads"},
    {"expert_count", "n_routed_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
    {"moe_latent_size", "moe_latent_size"},
    {"attention.layer_norm_rms_epsilon", "layer_norm_epsilon"}};
inline constexpr Renaming lfm2_keys[] = {{"attention.layer_norm_rms_epsilon", "norm_eps"},
                                         {"shortconv.l_cache", "conv_L_cache"},
                                         {"expert_count", "num_experts"},
                                         {"expert_used_count", "num_experts_per_tok"},
                                         {"expert_feed_forward_length", "moe_intermediate_size"},
                                         {"leading_dense_block_count", "num_dense_layers"},
                                         {"expert_weights_scale", "routed_scaling_factor"}};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
