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
                                 [&](size_t layer) { return slides && !rotates(config, layer); });
    model.default_padding = 128004;
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    if (!rotates(config, layer.index)) layer.rope = {};
  }

 private:
  /// Despite its name, "no_rope_layers" has a 1 for each layer that does rotate.
  static bool rotates(const Config& config, size_t layer) {
    if (!config.has("no_rope_layers")) return (layer + 1) % config.count("no_rope_layer_interval", 4) != 0;
    const auto flags = config.get<std::vector<size_t>>("no_rope_layers");
    if (layer >= flags.size() || flags.size() > detail::max_layers) {
      config.refuse("no_rope_layers", "it needs a 0 or a 1 for each layer");
    }
    return flags[layer] != 0;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
