// The first Qwen, in its authors' layout. qwen.hpp has the later ones.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Qwen1 : DecoderDefaults {
  static constexpr std::string_view name = "Qwen";
  using Qkv = FusedQkv<QkvLayout::blocks>;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "wte",
                                     .final_norm = "ln_f",
                                     .layer = "h.#.",
                                     .attention_norm = "ln_1",
                                     .qkv = "attn.c_attn",
                                     .output = "attn.c_proj",
                                     .mlp_norm = "ln_2",
                                     .gate = "mlp.w2",
                                     .up = "mlp.w1",
                                     .down = "mlp.c_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen"}); }

  static Dimensions read(const Config& config) {
    if (config.has("visual")) config.refuse("visual", "the first Qwen-VL is not supported");
    Dimensions model = read_sizes(
        config, {.head_size = 128, .positions = 8192},
        {.kv_heads = "", .head_size = "kv_channels", .norm_epsilon = "layer_norm_epsilon", .activation = ""});
    model.intermediate /= 2;  // It counts gate and up together.
    const bool bias = !config.get("no_bias", true);
    model.biases = {.qkv = true, .output = bias, .mlp = bias};
    model.rope =
        read_rope(config, model, {.fraction = 1, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct"});
    // Neither changes anything up to the trained length. Beyond it, the first would outdate the cache.
    if (config.get("use_dynamic_ntk", true) || config.get("use_logn_attn", true))
      model.positions = model.rope.base_length = config.count("seq_length", model.positions);
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
