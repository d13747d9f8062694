// Qwen3-Next, and the text models of Qwen3.5: gated DeltaNet, with gated attention in every few layers.
#pragma once

#include "tensorshard/layers/gated_delta_net.hpp"
#include "tensorshard/models/qwen.hpp"
#include "tensorshard/models/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Qwen35 : Qwen2 {
  static constexpr std::string_view name = "Qwen3.5";
  static constexpr std::string_view multimodal_type = "qwen3_5";
  static constexpr bool multimodal_tied = false;
  using Norm = OffsetRmsNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_5_text"}); }

  static Dimensions read(const Config& config) {
    return read_hybrid(config,
                       {.kv_heads = 4, .vocabulary = 248320, .hidden = 4096, .intermediate = 12288, .layers = 32});
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    describe_mixer(config, model, layer, /*by_key_head=*/false);
  }

 protected:
  /// Qwen3.5's rotary sections differ only for images: for text they are plain rotary.
  static Dimensions read_hybrid(const Config& config, SizeDefaults defaults) {
    require_switch(config, "attn_output_gate", true, "this family's attention always has its gate");
    defaults.heads = 16;
    defaults.head_size = 256;
    defaults.positions = 32768;
    Dimensions model = read_sizes(config, defaults);
    model.rope = read_rope(config, model, {.fraction = 0.25});
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.scores.normalize_heads = model.scores.output_gate = true;
    return model;
  }

  static void describe_mixer(const Config& config, const Dimensions& model, LayerSpec& layer, bool by_key_head) {
    using namespace detail;
    if (config.has("layer_types") ? !has_state(config, "layer_types", model, layer.index, {"linear_attention"})
                                  : (layer.index + 1) % config.count("full_attention_interval", 4) == 0) {
      return;
    }
    GatedDeltaNet mixer{.key_size = count_up_to(config, "linear_key_head_dim", 128, max_head_size),
                        .value_size = count_up_to(config, "linear_value_head_dim", 128, max_head_size),
                        .convolution = {.taps = count_up_to(config, "linear_conv_kernel_dim", 4, most_taps),
                                        .activation = layer.activation},
                        .by_key_head = by_key_head};
    mixer.value_heads = count_heads(config, "linear_num_value_heads", 32, mixer.value_size);
    mixer.key_heads = count_shared_heads(config, "linear_num_key_heads", 16, mixer.key_size, mixer.value_heads);
    layer.mixer = mixer;
  }
};

struct Qwen35Moe : Qwen35 {
  static constexpr std::string_view name = "Qwen3.5-MoE";
  static constexpr std::string_view multimodal_type = "qwen3_5_moe";
  static constexpr bool multimodal_tied = false;
  static constexpr TensorNames names{.expert_stack = ExpertStack::by_output};

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_5_moe_text"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "norm_topk_prob", true, "this family always renormalises");
    return read_with_experts(config, {.vocabulary = 248320, .layers = 40}, {.experts = 256, .chosen = 8, .width = 512});
  }

 protected:
  static Dimensions read_with_experts(const Config& config, SizeDefaults defaults, const Mixture& usual) {
    defaults.kv_heads = 2;
    defaults.hidden = 2048;
    defaults.intermediate = 5632;
    Dimensions model = read_hybrid(config, defaults);
    model.mixture = read_mixture(config, model.layers, usual);
    model.mixture.renormalize = config.get("norm_topk_prob", true);
    model.mixture.shared_width = config.get<size_t>("shared_expert_intermediate_size", 512);
    return model;
  }
};

struct Qwen3Next : Qwen35Moe {
  static constexpr std::string_view name = "Qwen3-Next";
  static constexpr std::string_view multimodal_type{};
  static constexpr TensorNames names{};

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_next"}); }

  static Dimensions read(const Config& config) {
    return read_with_experts(config, {.vocabulary = 151936, .layers = 48},
                             {.experts = 512, .chosen = 10, .width = 512});
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    describe_mixer(config, model, layer, /*by_key_head=*/true);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
