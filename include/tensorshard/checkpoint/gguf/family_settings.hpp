// What a family's config takes from a GGUF file, beyond the keys that are copied as they are.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/rope_settings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

[[gnu::cold]] inline void describe_heads(Settings& file) {
  const size_t heads = file.count("attention.head_count"), size = file.head_size();
  if (file.count("attention.value_length", size) != size)
    file.refuse("attention.value_length", "values must be as long as keys");
  file.config["num_key_value_heads"] = file.common("attention.head_count_kv", heads);
  file.config["head_dim"] = size;
}

/// If `period` is not 0, the last of so many layers has no window, unless the file has a pattern of its own.
[[gnu::cold]] inline void describe_windows(Settings& file, size_t period) {
  if (file.get("attention.sliding_window", 0.0) != 0)
    file.copy("attention.sliding_window", file.config, "sliding_window");
  if (period == 0) return;
  constexpr std::string_view pattern = "attention.sliding_window_pattern";  // A period, or a flag for each layer.
  const std::vector<size_t> values = file.per_layer(pattern, period);
  for (size_t layer = 0; layer < values.size(); ++layer) {
    const bool slides = file.is_list(pattern)
                            ? values[layer] != 0
                            : file.config.contains("sliding_window") && (layer + 1) % values[layer] != 0;
    file.config["layer_types"].push_back(std::string(slides ? "sliding_attention" : "full_attention"));
  }
}

/// Layers that have `tensor` are of the type `with`.
[[gnu::cold]] inline void describe_layer_types(Settings& file, std::string_view tensor, const char* with,
                                               const char* without) {
  for (const size_t layer : indices({0, file.layers()}))
    file.config["layer_types"].push_back(std::string(file.layer_has(layer, tensor) ? with : without));
}

template <size_t WindowPeriod = 0>
[[gnu::cold]] void describe_plain(Settings& file) {
  describe_heads(file);
  describe_windows(file, WindowPeriod);
  describe_rope(file);
}

/// Queries are scaled by the head's size, but in the 27B by width over heads. Only its depth tells it.
[[gnu::cold]] inline void describe_gemma_scale(Settings& file, size_t layers_of_27b) {
  file.config["query_pre_attn_scalar"] = file.layers() == layers_of_27b
                                             ? file.count("embedding_length") / file.count("attention.head_count")
                                             : file.head_size();
}

[[gnu::cold]] inline void describe_gemma2(Settings& file) {
  file.config["sliding_window"] = size_t{4096};
  describe_plain<2>(file);
  describe_gemma_scale(file, 46);
}

[[gnu::cold]] inline void describe_gemma3(Settings& file) {
  describe_plain<6>(file);
  describe_gemma_scale(file, 62);
}

[[gnu::cold]] inline void describe_gemma4(Settings& file) {
  Json& config = file.config;
  describe_windows(file, 6);
  describe_proportional_rope(file);
  const size_t heads = file.count("attention.head_count");
  constexpr std::string_view key = "attention.head_count_kv";
  std::vector<size_t> sliding = file.per_layer(key, heads), full = sliding;
  bool keys_are_values = false;
  for (size_t layer = 0; layer < full.size(); ++layer) {
    (config["layer_types"][layer] == "full_attention" ? sliding : full)[layer] = 0;
    keys_are_values |= file.layer_has(layer, "attn_k.weight") && !file.layer_has(layer, "attn_v.weight");
  }
  config["num_key_value_heads"] = file.common(key, sliding, file.common(key, full, heads));
  config["num_global_key_value_heads"] = file.common(key, full, heads);
  config["attention_k_eq_v"] = keys_are_values;
  file.pass_over({"attention.value_length", "attention.value_length_swa"});  // The tensors' shapes are checked.

  const std::vector<size_t> widths = file.per_layer("feed_forward_length", 0);
  config["intermediate_size"] = widths.front();
  config["use_double_wide_mlp"] = widths.back() != widths.front();
  config["enable_moe_block"] = file.peek("expert_count") != 0;
  config["vocab_size_per_layer_input"] = config["vocab_size"];
}

[[gnu::cold]] inline void describe_ministral3(Settings& file) {
  describe_plain(file);
  if (file.config.contains("rope_scaling"))
    file.copy("attention.temperature_scale", file.config["rope_scaling"], "llama_4_scaling_beta");
}

/// The converter drops that YaRN's ramp does not start and end on whole pairs.
[[gnu::cold]] inline void describe_gpt_oss(Settings& file) {
  describe_plain<2>(file);
  Json& scaling = file.config["rope_scaling"];
  if (scaling.is_null()) scaling["rope_type"] = "default";  // The family would assume YaRN.
  if (scaling["rope_type"] == "yarn") scaling["truncate"] = false;
}

/// The converter drops the chunks' size, the queries' temperature and the layers without positions, which are alike in
/// Scout and Maverick. A window of 0 stands for a model with none of these.
[[gnu::cold]] inline void describe_llama4(Settings& file) {
  Json& config = file.config;
  describe_heads(file);
  describe_rope(file);
  constexpr std::string_view window = "attention.sliding_window";
  const size_t chunk = file.get<size_t>(window, 8192);
  config["attention_chunk_size"] = chunk > 0 ? Json(chunk) : Json();
  config["attn_temperature_tuning"] = chunk > 0;
  config["use_qk_norm"] = file.peek("expert_count") != 128;  // Not in Maverick.
  config["moe_layers"] = Json::array();
  file.pass_over({"interleave_moe_layer_step"});
  for (const size_t layer : indices({0, file.layers()})) {
    const bool rotates = chunk == 0 || layer % 4 != 3;
    config["no_rope_layers"].push_back(size_t{rotates ? 1U : 0U});
    config["layer_types"].push_back(std::string(rotates && chunk > 0 ? "chunked_attention" : "full_attention"));
    if (file.layer_has(layer, "ffn_gate_inp.weight")) config["moe_layers"].push_back(layer);
  }
}

inline constexpr size_t softmax_gating = 1, sigmoid_gating = 2;

/// Routers with a bias for the choice take sigmoids, and the others a softmax. Some files do not say so.
[[gnu::cold]] inline void describe_grouped_routing(Settings& file) {
  const size_t expected = file.any_layer_has("exp_probs_b.bias") ? sigmoid_gating : softmax_gating;
  const auto stated = file.get<size_t>("expert_gating_func", 0);
  if (stated != 0 && stated != expected && file.any_layer_has("ffn_gate_inp.weight"))
    file.refuse("expert_gating_func",
                "only sigmoids with a bias for the choice, or a softmax without, are implemented");
  Json& config = file.config;
  config["n_group"] = file.get<size_t>("expert_group_count", 0) > 0 ? file.count("expert_group_count") : 1;
  config["topk_group"] = file.get<size_t>("expert_group_used_count", 0) > 0
                             ? Json(file.count("expert_group_used_count"))
                             : config["n_group"];
  config["norm_topk_prob"] = file.get("expert_weights_norm", false);
  config["routed_scaling_factor"] = file.get("expert_weights_scale", 1.0);
  config["num_nextn_predict_layers"] = size_t{0};
}

/// Newer files give the latent's sizes under the usual keys, and those of a head under others.
[[gnu::cold]] inline void describe_deepseek(Settings& file) {
  Json& config = file.config;
  describe_frequencies(file);
  describe_grouped_routing(file);
  const size_t rotated = file.count("rope.dimension_count"),
               size = file.count("attention.key_length_mla", file.count("attention.key_length"));
  if (rotated >= size) file.refuse("rope.dimension_count", "a part of each head must stay unrotated");
  config["qk_rope_head_dim"] = rotated;
  config["qk_nope_head_dim"] = size - rotated;
  config["v_head_dim"] = file.count("attention.value_length_mla", file.count("attention.value_length"));
  config["q_lora_rank"] = file.peek("attention.q_lora_rank") != 0 ? Json(file.count("attention.q_lora_rank")) : Json();
  config["attention_bias"] = file.any_layer_has("attn_kv_a_mqa.bias");
  config["num_key_value_heads"] = file.count("attention.head_count");
  file.pass_over({"attention.head_count_kv"});
}

[[gnu::cold]] inline void describe_deepseek_v2(Settings& file) {
  describe_deepseek(file);
  file.config["topk_method"] =
      std::string(file.config["n_group"].get<size_t>() > 1 ? "group_limited_greedy" : "greedy");
}

[[gnu::cold]] inline void describe_glm4_moe_lite(Settings& file) {
  describe_deepseek(file);
  for (const size_t layer : indices({0, file.layers()})) {
    file.config["mlp_layer_types"].push_back(
        std::string(file.layer_has(layer, "ffn_gate_inp.weight") ? "sparse" : "dense"));
  }
}

[[gnu::cold]] inline void describe_glm4_moe(Settings& file) {
  describe_plain(file);
  describe_grouped_routing(file);
  file.config["use_qk_norm"] = file.any_layer_has("attn_q_norm.weight");
}

/// Of the heads that keep a state.
[[gnu::cold]] inline size_t recurrent_head_size(const Settings& file) {
  const size_t width = file.count("ssm.inner_size"), heads = file.count("ssm.time_step_rank");
  if (width % heads != 0) file.refuse("ssm.time_step_rank", concat("so many heads do not divide the width ", width));
  return width / heads;
}

[[gnu::cold]] inline void describe_delta_net(Settings& file) {
  describe_heads(file);
  describe_rope(file);
  describe_layer_types(file, "ssm_out.weight", "linear_attention", "full_attention");
  file.pass_over({"attention.recurrent_layers", "full_attention_interval"});
  file.config["linear_value_head_dim"] = recurrent_head_size(file);
}

[[gnu::cold]] inline void describe_granite_hybrid(Settings& file) {
  Json& config = file.config;
  describe_heads(file);
  describe_rope(file);
  describe_layer_types(file, "ssm_out.weight", "mamba", "attention");
  config["position_embedding_type"] = std::string(file.get("rope.scaling.finetuned", true) ? "rope" : "nope");
  config["attention_multiplier"] = file.get("attention.scale", 1 / std::sqrt(static_cast<double>(file.head_size())));
  config["shared_intermediate_size"] =
      file.count("expert_shared_feed_forward_length", file.common("feed_forward_length", 0));
  const size_t width = file.count("ssm.inner_size"), hidden = file.count("embedding_length");
  if (width % hidden != 0) file.refuse("ssm.inner_size", "it must be a multiple of the embedding's length");
  config["mamba_expand"] = width / hidden;
  config["mamba_d_head"] = recurrent_head_size(file);
  config["mamba_conv_bias"] = file.any_layer_has("ssm_conv1d.bias");
  config["mamba_proj_bias"] = file.any_layer_has("ssm_in.bias");
}

[[gnu::cold]] inline void describe_nemotron_h(Settings& file) {
  Json& config = file.config;
  describe_heads(file);
  describe_grouped_routing(file);
  file.pass_over({"rope.dimension_count", "rope.freq_base", "rope.scaling.finetuned"});  // It never rotates.
  std::string pattern;
  for (const size_t layer : indices({0, file.layers()})) {
    const auto has = [&](const char* module) { return file.layer_has(layer, concat(module, ".weight")); };
    pattern += has("ssm_out") ? 'M' : has("attn_output") ? '*' : has("ffn_gate_inp") ? 'E' : '-';
  }
  config["hybrid_override_pattern"] = pattern;
  if (!file.has("attention.layer_norm_rms_epsilon"))
    file.copy("attention.layer_norm_epsilon", config, "layer_norm_epsilon");
  file.pass_over({"attention.layer_norm_epsilon"});
  config["mamba_head_dim"] = recurrent_head_size(file);
  config["use_conv_bias"] = file.any_layer_has("ssm_conv1d.bias");
  config["use_bias"] = file.any_layer_has("ssm_in.bias");
  config["mlp_bias"] = file.any_layer_has("ffn_up.bias");
}

[[gnu::cold]] inline void describe_lfm2(Settings& file) {
  describe_heads(file);
  describe_rope(file);
  describe_layer_types(file, "shortconv.conv.weight", "conv", "full_attention");
  file.config["conv_bias"] = file.any_layer_has("shortconv.conv.bias");
}

[[gnu::cold]] inline void describe_lfm2_moe(Settings& file) {
  describe_lfm2(file);
  if (file.get("expert_gating_func", sigmoid_gating) != sigmoid_gating)
    file.refuse("expert_gating_func", "this family's router takes sigmoids");
  file.config["use_expert_bias"] = file.any_layer_has("exp_probs_b.bias");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
