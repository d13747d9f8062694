// GPT-2.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::models {

struct Gpt2 : DecoderDefaults {
  static constexpr std::string_view name = "GPT-2";
  using Norm = LayerNorm;
  using Position = LearnedPositions<>;
  using Qkv = FusedQkv<QkvLayout::blocks>;
  using FeedForward = Mlp<GeluTanh>;
  using Head = TiedHead;
  static constexpr bool transposed = true;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "wte",
                                     .positions = "wpe",
                                     .final_norm = "ln_f",
                                     .layer = "h.#.",
                                     .attention_norm = "ln_1",
                                     .qkv = "attn.c_attn",
                                     .output = "attn.c_proj",
                                     .mlp_norm = "ln_2",
                                     .up = "mlp.c_fc",
                                     .down = "mlp.c_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt2"}); }

  static Dimensions read(const Config& config) {
    if (config.get("add_cross_attention", false))
      config.refuse("add_cross_attention", "there is no encoder to attend to");
    const size_t hidden = config.count("n_embd");
    Dimensions model{.vocabulary = config.count("vocab_size"),
                     .hidden = hidden,
                     .intermediate = config.count("n_inner", 4 * hidden),
                     .layers = config.count("n_layer"),
                     .heads = config.count("n_head"),
                     .positions = config.count("n_positions", 1024),
                     .norm_epsilon = config.get("layer_norm_epsilon", 1e-5F),
                     .biases = {.qkv = true, .output = true, .mlp = true},
                     .activation = read_activation(config, "activation_function")};
    if (!config.get("scale_attn_weights", true)) model.scores.scale = 1;
    model.scores.divide_by_layer = config.get("scale_attn_by_inverse_layer_idx", false);
    return model;
  }
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::models
