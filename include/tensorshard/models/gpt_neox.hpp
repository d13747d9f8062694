// GPT-NeoX and Pythia, and the models such as RedPajama-INCITE that run its branches one after the other.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct GptNeoXParallel : DecoderDefaults {
  static constexpr std::string_view name = "GPT-NeoX";
  using Norm = LayerNorm;
  using Qkv = FusedQkv<QkvLayout::per_head>;
  using FeedForward = Mlp<GeluErf>;
  using Block = Parallel;
  static constexpr TensorNames names{.prefix = "gpt_neox.",
                                     .embedding = "embed_in",
                                     .final_norm = "final_layer_norm",
                                     .head = "embed_out",
                                     .qkv = "attention.query_key_value",
                                     .output = "attention.dense",
                                     .up = "mlp.dense_h_to_4h",
                                     .down = "mlp.dense_4h_to_h"};

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt_neox"}) && parallel(config); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.norm_epsilon = 1e-5F},
                                  {.kv_heads = "", .head_size = "", .norm_epsilon = "layer_norm_eps"});
    const bool attention_bias = config.get("attention_bias", true);
    model.biases = {.qkv = attention_bias, .output = attention_bias, .mlp = true};
    model.rope =
        read_rope(config, model, {.fraction = 0.25, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct"});
    return model;
  }

 protected:
  static bool parallel(const Config& config) { return config.get("use_parallel_residual", true); }
};

struct GptNeoXSequential : GptNeoXParallel {
  static constexpr std::string_view name = "GPT-NeoX (sequential)";
  using Block = PreNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt_neox"}) && !parallel(config); }
};

using GptNeoX = AnyOf<GptNeoXParallel, GptNeoXSequential>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
