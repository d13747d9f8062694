// GLM-4-9B and GLM-Edge, in transformers' own layout. chatglm.hpp has that of their authors.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Glm : DecoderDefaults {
  static constexpr std::string_view name = "GLM";
  using Position = AdjacentRotary;
  using FeedForward = FusedGatedMlp<Silu>;
  static constexpr TensorNames names{.up = "mlp.gate_up_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"glm"}); }

  static Dimensions read(const Config& config) {
    Dimensions model =
        read_sizes(config, {.kv_heads = 2, .head_size = 128, .positions = 131072, .norm_epsilon = 1.5625e-7F});
    model.biases.qkv = config.get("attention_bias", true);
    model.rope = read_rope(config, model, {.fraction = config.is_null("partial_rotary_factor") ? 1 : 0.5});
    model.default_padding = 151329;
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
