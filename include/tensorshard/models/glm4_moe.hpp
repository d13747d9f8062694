// GLM-4.5 and its successors, and their Lite, which is DeepSeek V3 with other sizes.
#pragma once

#include "tensorshard/models/deepseek.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Glm4Moe : DecoderDefaults {
  static constexpr std::string_view name = "GLM-4-MoE";
  static constexpr TensorNames names = DeepSeekV3::names;

  static bool accepts(const Config& config) { return is_model_type(config, {"glm4_moe"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.kv_heads = 8, .positions = 131072, .norm_epsilon = 1e-5F});
    model.biases.qkv = config.get("attention_bias", false);
    model.scores.normalize_heads = config.get("use_qk_norm", false);
    model.rope = read_rope(config, model, {.fraction = 0.5});
    model.mixture = detail::read_grouped_mixture(config, model.layers,
                                                 {.experts = 128, .chosen = 8, .width = 1408, .dense_layers = 1});
    return model;
  }
};

struct Glm4MoeLite : DeepSeekV3 {
  static constexpr std::string_view name = "GLM-4-MoE-Lite";
  static constexpr std::string_view multimodal_type{};

  static bool accepts(const Config& config) { return is_model_type(config, {"glm4_moe_lite"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_latent(config, {.positions = 202752, .norm_epsilon = 1e-5F}, 192, {512, 768, 64, 256});
    model.mixture = detail::read_grouped_mixture(
        config, model.layers, {.experts = 64, .chosen = 4, .width = 1536, .scale = 1.8F, .dense_layers = 1});
    if (config.has("mlp_layer_types"))
      model.mixture.dense_layers = detail::layers_of_type(config, "mlp_layer_types", model.layers, "dense", "sparse");
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
