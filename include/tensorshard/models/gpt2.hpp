// GPT-2, and the config keys that its descendants keep.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// The sizes of GPT-2, StarCoder, GPT-J and CodeGen.
inline Dimensions read_gpt2_sizes(const Config& config, size_t default_positions, size_t default_heads = 0) {
  return read_sizes(config,
                    {.expansion = 4, .positions = default_positions, .norm_epsilon = 1e-5F, .heads = default_heads},
                    {.hidden = "n_embd",
                     .intermediate = "n_inner",
                     .layers = "n_layer",
                     .heads = "n_head",
                     .kv_heads = "",
                     .head_size = "",
                     .positions = "n_positions",
                     .norm_epsilon = "layer_norm_epsilon",
                     .activation = "activation_function"});
}

}  // namespace detail

namespace models {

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
    require_switch(config, "add_cross_attention", false, "there is no encoder to attend to");
    Dimensions model = detail::read_gpt2_sizes(config, 1024);
    model.biases = {.qkv = true, .output = true, .mlp = true};
    if (!config.get("scale_attn_weights", true)) model.scores.scale = 1;
    model.scores.divide_by_layer = config.get("scale_attn_by_inverse_layer_idx", false);
    return model;
  }
};

}  // namespace models
}}  // namespace tensorshard::TENSORSHARD_TARGET
