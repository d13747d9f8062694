// Llama 4's text model.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Llama4 : DecoderDefaults {
  static constexpr std::string_view name = "Llama 4";
  static constexpr std::string_view multimodal_type = "llama4";
  static constexpr bool multimodal_tied = false;
  using Position = AdjacentRotary;
  static constexpr TensorNames names{.gate = "feed_forward.gate_proj",
                                     .up = "feed_forward.up_proj",
                                     .down = "feed_forward.down_proj",
                                     .router = "feed_forward.router",
                                     .expert = "feed_forward.experts.#.",
                                     .shared_expert = "feed_forward.shared_expert.",
                                     .expert_stack = ExpertStack::by_input};

  static bool accepts(const Config& config) { return is_model_type(config, {"llama4_text"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(
        config, {.kv_heads = 8, .head_size = 128, .positions = 131072, .norm_epsilon = 1e-5F, .intermediate = 16384},
        {.intermediate = "intermediate_size_mlp"});
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.rope = read_rope(config, model, {.theta = 500000});
    model.scores.normalize_rotated = config.get("use_qk_norm", true);
    const size_t width = config.count("intermediate_size", 8192);
    model.mixture = {.experts = config.count("num_local_experts", 16),
                     .chosen = config.count("num_experts_per_tok", 1),
                     .width = width,
                     .shared_width = width,
                     .renormalize = false,
                     .scoring = Scoring::sigmoid,
                     .weighs_inputs = true,
                     .shared_gate = false};
    return model;
  }

  /// Layers that rotate see only their own chunk. The others see all, with queries that sharpen.
  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    const size_t index = layer.index;
    const bool routed = config.has("moe_layers")
                            ? std::ranges::count(config.get<std::vector<size_t>>("moe_layers"), index) > 0
                            : (index + 1) % config.count("interleave_moe_layer_step", 1) == 0;
    if (!routed) layer.mixture = {};

    const bool rotates = detail::layer_rotates(config, index);
    layer.chunked = rotates && !config.is_null("attention_chunk_size");
    if (config.has("layer_types")) {
      const auto chunked =
          detail::layers_of_type(config, "layer_types", model.layers, "chunked_attention", "full_attention");
      layer.chunked = std::ranges::count(chunked, index) > 0;
    }
    if (layer.chunked) layer.window = config.count("attention_chunk_size", 8192);
    if (rotates) return;
    layer.rope = {};
    const std::string tuning = "attn_temperature_tuning";  // transformers 4.51 wrote 4 for true.
    const bool number = config.has(tuning) && json_of(config).at(tuning).is_number();
    if (number ? config.get<double>(tuning) == 0 : !config.get(tuning, true)) return;
    layer.scores.temperature = config.get("attn_scale", 0.1F);
    layer.scores.temperature_period = config.count("floor_scale", 8192);
    layer.scores.temperature_offset = 1;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
