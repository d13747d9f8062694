// GGUF's architectures, each as the Hugging Face model that llama.cpp's converter made it from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/family_settings.hpp"
#include "tensorshard/checkpoint/gguf/family_weights.hpp"
#include "tensorshard/checkpoint/gguf/names.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// What the converter did to the tensors.
enum class Change : unsigned char {
  none,
  interleaved,  ///< Rows i and i + half of each head of queries and keys became neighbours.
  norms_plus_one,
  transposed  ///< A layer's matrices were [in, out].
};

struct Mapping {
  std::string_view architecture;
  std::string_view model_type;   ///< Of the original. `implied` may name another that computes the same,
  std::string_view model_class;  ///< and this is then that one's.
  Change change = Change::none;
  Renamings modules{};  ///< These two come before the common ones.
  Renamings keys{};
  bool (*fits)(const Settings&) = nullptr;  ///< For an architecture with several rows.
  std::string_view implied = "{}";          ///< What the config has unless the file says otherwise.
  std::string_view layer = "model.layers.";
  void (*describe)(Settings&) = describe_plain<>;
  void (*restore)(const Settings&, NamedTensors&) = nullptr;
};

inline bool has_experts(const Settings& file) { return file.peek("expert_count") != 0; }
inline bool has_window(const Settings& file) { return file.peek("attention.sliding_window") != 0; }
inline bool has_temperature(const Settings& file) { return file.peek("attention.temperature_scale") != 0; }
inline bool names_sigmoid_gating(const Settings& file) { return file.peek("expert_gating_func") == sigmoid_gating; }
inline bool has_softmax_gating(const Settings& file) {
  return !names_sigmoid_gating(file) && !file.any_layer_has("exp_probs_b.bias");
}

// clang-format off
/// The first row that fits holds.
inline constexpr Mapping mappings[] = {
    {"chatglm", "glm", "GlmForCausalLM", Change::none, glm_modules},
    {.architecture = "deepseek2", .model_type = "deepseek_v2", .model_class = "DeepseekV2ForCausalLM",
     .modules = deepseek_modules, .keys = deepseek_keys, .fits = has_softmax_gating,
     .implied = R"({"first_k_dense_replace": 0})", .describe = describe_deepseek_v2},
    {.architecture = "deepseek2", .model_type = "deepseek_v3", .model_class = "DeepseekV3ForCausalLM",
     .modules = deepseek_modules, .keys = deepseek_keys, .fits = names_sigmoid_gating,
     .implied = R"({"first_k_dense_replace": 0})", .describe = describe_deepseek},
    {.architecture = "deepseek2", .model_type = "glm4_moe_lite", .model_class = "Glm4MoeLiteForCausalLM",
     .modules = deepseek_modules, .keys = deepseek_keys, .implied = R"({"first_k_dense_replace": 0})",
     .describe = describe_glm4_moe_lite},
    {.architecture = "gemma2", .model_type = "gemma2", .model_class = "Gemma2ForCausalLM",
     .change = Change::norms_plus_one, .modules = gemma_modules, .keys = gemma2_keys, .describe = describe_gemma2},
    {.architecture = "gemma3", .model_type = "gemma3_text", .model_class = "Gemma3ForCausalLM",
     .change = Change::norms_plus_one, .modules = gemma_modules, .keys = gemma3_keys, .describe = describe_gemma3},
    {.architecture = "gemma4", .model_type = "gemma4_text", .model_class = "Gemma4ForCausalLM",
     .modules = gemma4_modules, .keys = gemma4_keys, .implied = R"({"hidden_size_per_layer_input": 0})",
     .describe = describe_gemma4},
    {.architecture = "glm4moe", .model_type = "glm4_moe", .model_class = "Glm4MoeForCausalLM",
     .modules = deepseek_modules, .keys = deepseek_keys, .implied = R"({"first_k_dense_replace": 0})",
     .describe = describe_glm4_moe},
    {.architecture = "gpt-oss", .model_type = "gpt_oss", .model_class = "GptOssForCausalLM", .modules = gpt_oss_modules,
     .keys = gpt_oss_keys, .describe = describe_gpt_oss},
    {.architecture = "gpt2", .model_type = "gpt2", .model_class = "GPT2LMHeadModel", .change = Change::transposed,
     .modules = gpt2_modules, .keys = gpt2_keys, .layer = "transformer.h."},
    {"granite", "granite", "GraniteForCausalLM", Change::interleaved, {}, granite_keys},
    {.architecture = "granitehybrid", .model_type = "granitemoehybrid", .model_class = "GraniteMoeHybridForCausalLM",
     .change = Change::interleaved, .modules = granite_hybrid_modules, .keys = granite_hybrid_keys,
     .implied = R"({"num_local_experts": 0, "num_experts_per_tok": 0})", .describe = describe_granite_hybrid,
     .restore = restore_granite_hybrid},
    {.architecture = "lfm2", .model_type = "lfm2", .model_class = "Lfm2ForCausalLM", .modules = lfm2_modules,
     .keys = lfm2_keys, .implied = R"({"block_auto_adjust_ff_dim": false})", .describe = describe_lfm2},
    {.architecture = "lfm2moe", .model_type = "lfm2_moe", .model_class = "Lfm2MoeForCausalLM", .modules = lfm2_modules,
     .keys = lfm2_keys, .implied = R"({"num_dense_layers": 0})", .describe = describe_lfm2_moe},
    {"llama", "mixtral", "MixtralForCausalLM", Change::interleaved, mixtral_modules, mixtral_keys, has_experts},
    {"llama", "mistral", "MistralForCausalLM", Change::interleaved, {}, {}, has_window},
    {"llama", "llama", "LlamaForCausalLM", Change::interleaved},
    {.architecture = "llama4", .model_type = "llama4_text", .model_class = "Llama4ForCausalLM",
     .modules = llama4_modules, .keys = llama4_keys, .describe = describe_llama4},
    {.architecture = "mistral3", .model_type = "ministral3", .model_class = "Ministral3ForCausalLM",
     .change = Change::interleaved, .fits = has_temperature, .describe = describe_ministral3},
    {.architecture = "mistral3", .model_type = "mistral", .model_class = "MistralForCausalLM",
     .change = Change::interleaved, .implied = R"({"sliding_window": null})"},
    {.architecture = "nemotron_h", .model_type = "nemotron_h", .model_class = "NemotronHForCausalLM",
     .change = Change::interleaved, .modules = nemotron_h_modules, .keys = nemotron_h_keys, .layer = "backbone.layers.",
     .describe = describe_nemotron_h},
    {.architecture = "nemotron_h_moe", .model_type = "nemotron_h", .model_class = "NemotronHForCausalLM",
     .change = Change::interleaved, .modules = nemotron_h_modules, .keys = nemotron_h_keys, .layer = "backbone.layers.",
     .describe = describe_nemotron_h},
    {.architecture = "olmo2", .model_type = "olmo3", .model_class = "Olmo3ForCausalLM", .fits = has_window,
     .describe = describe_plain<4>},
    {"olmo2", "olmo2", "Olmo2ForCausalLM"},
    {"phi2", "phi", "PhiForCausalLM", Change::none, phi_modules, phi_keys},
    {"phi3", "phi3", "Phi3ForCausalLM", Change::none, phi3_modules, phi3_keys},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen2moe", "qwen2_moe", "Qwen2MoeForCausalLM", Change::none, {}, qwen_moe_keys},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {.architecture = "qwen35", .model_type = "qwen3_5_text", .model_class = "Qwen3_5ForCausalLM",
     .change = Change::norms_plus_one, .modules = delta_net_modules, .keys = delta_net_keys,
     .describe = describe_delta_net, .restore = restore_qwen3_5},
    {.architecture = "qwen35moe", .model_type = "qwen3_5_moe_text", .model_class = "Qwen3_5MoeForCausalLM",
     .change = Change::norms_plus_one, .modules = delta_net_modules, .keys = delta_net_keys,
     .describe = describe_delta_net, .restore = restore_qwen3_5},
    {.architecture = "qwen3moe", .model_type = "qwen3_moe", .model_class = "Qwen3MoeForCausalLM", .keys = qwen_moe_keys,
     .implied = R"({"norm_topk_prob": true})"},
    {.architecture = "qwen3next", .model_type = "qwen3_next", .model_class = "Qwen3_5MoeForCausalLM",
     .change = Change::norms_plus_one, .modules = delta_net_modules, .keys = delta_net_keys,
     .implied = R"({"model_type": "qwen3_5_moe_text"})", .describe = describe_delta_net, .restore = restore_qwen3_next},
    {.architecture = "qwen3vl", .model_type = "qwen3_vl_text", .model_class = "Qwen3ForCausalLM",
     .implied = R"({"model_type": "qwen3"})"},
    {.architecture = "qwen3vlmoe", .model_type = "qwen3_vl_moe_text", .model_class = "Qwen3MoeForCausalLM",
     .keys = qwen_moe_keys, .implied = R"({"model_type": "qwen3_moe", "norm_topk_prob": true})"},
    {"smollm3", "smollm3", "SmolLM3ForCausalLM", Change::interleaved},
    {.architecture = "starcoder", .model_type = "gpt_bigcode", .model_class = "GPTBigCodeForCausalLM",
     .modules = gpt2_modules, .keys = gpt2_keys, .layer = "transformer.h."},
    {"starcoder2", "starcoder2", "Starcoder2ForCausalLM", Change::none, starcoder2_modules, starcoder2_keys}};
// clang-format on

[[gnu::cold]] inline const Mapping& mapping_of(const Settings& file) {
  std::vector<std::string> known;
  for (const Mapping& row : mappings) {
    if (known.empty() || known.back() != row.architecture) known.emplace_back(row.architecture);
    if (row.architecture == file.architecture() && (row.fits == nullptr || row.fits(file))) return row;
  }
  fail<Unsupported>(file.contents().path(), " has the architecture \"", file.architecture(),
                    "\", which is not among those that are read from GGUF: ", comma_list(known));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
