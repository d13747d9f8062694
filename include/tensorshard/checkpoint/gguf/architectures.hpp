// GGUF's architectures, each as the Hugging Face model that llama.cpp's converter made it from.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/contents.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

struct Renaming {
  std::string_view gguf;
  std::string_view published;
};
using Renamings = std::span<const Renaming>;

// Modules, without ".weight" or ".bias". Those of a layer are without its prefix, and `#` stands for an expert.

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

// Keys, without the architecture's prefix, whose values go into the config as they are.

inline constexpr Renaming common_keys[] = {{"embedding_length", "hidden_size"},
                                           {"feed_forward_length", "intermediate_size"},
                                           {"block_count", "num_hidden_layers"},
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

/// What the converter did to the tensors.
enum class Change : unsigned char {
  none,
  interleaved,  ///< Rows i and i + half of each head of queries and keys became neighbours.
  norms_plus_one,
  transposed  ///< A layer's matrices were [in, out].
};

struct Mapping {
  std::string_view architecture;
  std::string_view model_type;
  std::string_view model_class;
  Change change = Change::none;
  Renamings modules{};  ///< These two come before the common ones.
  Renamings keys{};
  std::string_view when{};          ///< The row holds only if this key is present and not 0.
  std::string_view implied = "{}";  ///< Of the config.
  std::string_view layer = "model.layers.";
  /// If not 0, the last of so many layers has no window. Otherwise all layers have it, if there is one.
  size_t window_period = 0;
  /// Gemma scales its queries by the head's size, but by width over heads at this depth, which is that of the 27B.
  size_t layers_of_27b = 0;
};

// clang-format off
/// The first row that fits holds.
inline constexpr Mapping mappings[] = {
    {"chatglm", "glm", "GlmForCausalLM", Change::none, glm_modules},
    {.architecture = "gemma2", .model_type = "gemma2", .model_class = "Gemma2ForCausalLM",
     .change = Change::norms_plus_one, .modules = gemma_modules, .keys = gemma2_keys,
     .implied = R"({"sliding_window": 4096})", .window_period = 2, .layers_of_27b = 46},
    {.architecture = "gemma3", .model_type = "gemma3_text", .model_class = "Gemma3ForCausalLM",
     .change = Change::norms_plus_one, .modules = gemma_modules, .keys = gemma3_keys,
     .window_period = 6, .layers_of_27b = 62},
    {.architecture = "gpt2", .model_type = "gpt2", .model_class = "GPT2LMHeadModel",
     .change = Change::transposed, .modules = gpt2_modules, .keys = gpt2_keys, .layer = "transformer.h."},
    {"granite", "granite", "GraniteForCausalLM", Change::interleaved, {}, granite_keys},
    {"llama", "mixtral", "MixtralForCausalLM", Change::interleaved, mixtral_modules, mixtral_keys, "expert_count"},
    {"llama", "mistral", "MistralForCausalLM", Change::interleaved, {}, {}, "attention.sliding_window"},
    {"llama", "llama", "LlamaForCausalLM", Change::interleaved},
    {"mistral3", "ministral3", "Ministral3ForCausalLM", Change::interleaved, {}, {}, "attention.temperature_scale"},
    {"mistral3", "mistral", "MistralForCausalLM", Change::interleaved, {}, {}, "", R"({"sliding_window": null})"},
    {.architecture = "olmo2", .model_type = "olmo3", .model_class = "Olmo3ForCausalLM",
     .when = "attention.sliding_window", .window_period = 4},
    {"olmo2", "olmo2", "Olmo2ForCausalLM"},
    {"phi2", "phi", "PhiForCausalLM", Change::none, phi_modules, phi_keys},
    {"phi3", "phi3", "Phi3ForCausalLM", Change::none, phi3_modules, phi3_keys},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen2moe", "qwen2_moe", "Qwen2MoeForCausalLM", Change::none, {}, qwen_moe_keys},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", Change::none, {}, qwen_moe_keys, "",
     R"({"norm_topk_prob": true})"},
    {"smollm3", "smollm3", "SmolLM3ForCausalLM", Change::interleaved},
    {.architecture = "starcoder", .model_type = "gpt_bigcode", .model_class = "GPTBigCodeForCausalLM",
     .modules = gpt2_modules, .keys = gpt2_keys, .layer = "transformer.h."},
    {"starcoder2", "starcoder2", "Starcoder2ForCausalLM", Change::none, starcoder2_modules, starcoder2_keys}};
// clang-format on

[[gnu::cold]] inline const Mapping& mapping_of(const Contents& contents) {
  const auto architecture = contents.metadata().get<std::string>("general.architecture");
  std::vector<std::string> known;
  for (const Mapping& row : mappings) {
    if (known.empty() || known.back() != row.architecture) known.emplace_back(row.architecture);
    if (row.architecture != architecture) continue;
    if (row.when.empty() || contents.metadata().get(concat(architecture, ".", row.when), 0.0) != 0) return row;
  }
  fail<Unsupported>(contents.path(), " has the architecture \"", architecture,
                    "\", which is not among those that are read from GGUF: ", comma_list(known));
}

/// Empty if neither list has the name.
[[gnu::cold]] inline std::string_view published_name(std::string_view name, Renamings own, Renamings common) {
  for (const Renamings list : {own, common}) {
    for (const Renaming& entry : list) {
      if (entry.gguf == name) return entry.published;
    }
  }
  return {};
}

/// The sizes of attention, by which tensors are cut and reordered.
struct Heads {
  size_t queries;
  size_t keys;
  size_t size;

  [[gnu::cold]] Heads(const Config& metadata, const Mapping& mapping) {
    const auto key = [&](std::string_view name) { return concat(mapping.architecture, ".", name); };
    queries = metadata.count(key("attention.head_count"));
    keys = metadata.count(key("attention.head_count_kv"), queries);
    size = metadata.count(key("attention.key_length"), divide_up(metadata.count(key("embedding_length")), queries));
    if (metadata.count(key("attention.value_length"), size) != size)
      metadata.refuse(key("attention.value_length"), "values must be as long as keys");
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
