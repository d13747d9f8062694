// StarCoder and SantaCoder, which are GPT-2 with one key-value head, and StarCoder2.
#pragma once

#include "tensorshard/models/gpt2.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct StarCoder : Gpt2 {
  static constexpr std::string_view name = "StarCoder";
  using Qkv = FusedQkv<QkvLayout::per_head>;
  static constexpr bool transposed = false;

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt_bigcode"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "scale_attn_by_inverse_layer_idx", false, "only GPT-2 scales its scores by layer");
    Dimensions model = Gpt2::read(config);
    if (config.get("multi_query", true)) model.kv_heads = 1;
    return model;
  }
};

struct StarCoder2 : DecoderDefaults {
  static constexpr std::string_view name = "StarCoder2";
  using Norm = LayerNorm;
  using FeedForward = Mlp<GeluTanh>;
  using Head = TiedHead;
  static constexpr TensorNames names{.up = "mlp.c_fc", .down = "mlp.c_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"starcoder2"}); }

  static Dimensions read(const Config& config) {
    Dimensions model =
        read_sizes(config, {.kv_heads = 2, .positions = 4096, .norm_epsilon = 1e-5F}, {.norm_epsilon = "norm_epsilon"});
    const bool bias = config.get("use_bias", true);
    model.biases = {.qkv = bias, .output = bias, .mlp = bias};
    model.rope = read_rope(config, model);
    model.windows = read_windows(config, model, read_window(config));
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
