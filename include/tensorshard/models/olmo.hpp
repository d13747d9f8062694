// OLMo 2, and OLMo 3 with its windows.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Olmo2 : DecoderDefaults {
  static constexpr std::string_view name = "OLMo 2";
  using Block = OutputNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"olmo2"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config);
    model.rope = read_rope(config, model);
    return model;
  }

 protected:
  static Dimensions read_common(const Config& config) {
    Dimensions model = read_sizes(config, {.norm_epsilon = 1e-5F});
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.scores = {.normalize_heads = true, .across_heads = true};
    model.default_padding = 1;
    return model;
  }
};

struct Olmo3 : Olmo2 {
  static constexpr std::string_view name = "OLMo 3";

  static bool accepts(const Config& config) { return is_model_type(config, {"olmo3"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config);
    model.windows = read_windows(config, model, read_window(config, 4096), [](size_t layer) { return layer % 4 != 3; });
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    layer.rope = read_layer_rope(config, model, layer, config.get("rope_theta", 5e5));
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
