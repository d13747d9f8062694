// SmolLM3: Llama with some layers that know no positions.
#pragma once

#include <vector>

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct SmolLm3 : DecoderDefaults {
  static constexpr std::string_view name = "SmolLM3";
  using Head = TiedHead;

  static bool accepts(const Config& config) { return is_model_type(config, {"smollm3"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.kv_heads = 4, .positions = 32768});
    const bool attention_bias = config.get("attention_bias", false);
    model.biases = {.qkv = attention_bias, .output = attention_bias, .mlp = config.get("mlp_bias", false)};
    model.rope = read_rope(config, model, {.theta = 2e6});
    const bool slides = config.get("use_sliding_window", false);
    model.windows = read_windows(config, model, read_window(config),
                                 [&](size_t layer) { return slides && !detail::layer_rotates(config, layer); });
    model.default_padding = 128004;
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    if (!detail::layer_rotates(config, layer.index)) layer.rope = {};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
