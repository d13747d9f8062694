// Gemma 2, and Gemma 3's text model.
#pragma once

#include <cmath>

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Gemma2 : DecoderDefaults {
  static constexpr std::string_view name = "Gemma 2";
  using Norm = OffsetRmsNorm;
  using Block = SandwichNorm;
  using FeedForward = GatedMlp<GeluTanh>;
  using Head = TiedHead;
  static constexpr TensorNames names{.mlp_norm = "pre_feedforward_layernorm"};

  static bool accepts(const Config& config) { return is_model_type(config, {"gemma2"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, 256000, 8192, 2);
    model.rope = read_rope(config, model);
    model.scores.soft_cap = read_cap(config, "attn_logit_softcapping", 50);
    model.logit_cap = read_cap(config, "final_logit_softcapping", 30);
    return model;
  }

 protected:
  static float read_cap(const Config& config, std::string_view key, float fallback) {
    return config.is_null(key) ? 0 : config.get(key, fallback);
  }

  /// Without "layer_types", all layers have a window but the last of each `period`.
  static Dimensions read_common(const Config& config, size_t vocabulary, size_t positions, size_t period) {
    require_switch(config, "use_bidirectional_attention", false, "a decoder sees only earlier tokens");
    Dimensions model = read_sizes(config,
                                  {.kv_heads = 4,
                                   .head_size = 256,
                                   .positions = positions,
                                   .vocabulary = vocabulary,
                                   .hidden = 2304,
                                   .intermediate = 9216,
                                   .layers = 26,
                                   .heads = 8},
                                  {.activation = "hidden_activation"});
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.windows =
        read_windows(config, model, read_window(config, 4096), [&](size_t layer) { return (layer + 1) % period != 0; });
    const auto scalar = config.get("query_pre_attn_scalar", 256.0F);
    if (!(scalar > 0)) config.refuse("query_pre_attn_scalar", "it must be positive");
    model.scores.scale = 1 / std::sqrt(scalar);
    model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
    model.default_padding = 0;
    return model;
  }
};

struct Gemma3Text : Gemma2 {
  static constexpr std::string_view name = "Gemma 3";

  static bool accepts(const Config& config) { return is_model_type(config, {"gemma3_text"}); }

  /// Its config may have "attn_logit_softcapping" too, which transformers never applies.
  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, 262208, 131072, config.count("sliding_window_pattern", 6));
    model.scores.normalize_heads = true;
    model.logit_cap = read_cap(config, "final_logit_softcapping", 0);
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    const double theta = layer.window > 0 ? config.get("rope_local_base_freq", 1e4) : config.get("rope_theta", 1e6);
    layer.rope = read_layer_rope(config, model, layer, theta);
  }
};

/// In a multimodal folder, transformers does not cap the logits either.
struct Gemma3Multimodal : Gemma3Text {
  static constexpr std::string_view name = "Gemma 3 multimodal";
  static constexpr std::string_view multimodal_type = "gemma3";

  static Dimensions read(const Config& config) {
    return Gemma3Text::read(config.with("final_logit_softcapping", "null"));
  }
};

using Gemma3 = AnyOf<Gemma3Text, Gemma3Multimodal>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
