// BLOOM and BLOOMZ.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Bloom : DecoderDefaults {
  static constexpr std::string_view name = "BLOOM";
  using Norm = LayerNorm;
  using Position = Alibi;
  using Qkv = FusedQkv<QkvLayout::per_head>;
  using FeedForward = Mlp<GeluTanh>;
  using Head = TiedHead;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "word_embeddings",
                                     .embedding_norm = "word_embeddings_layernorm",
                                     .final_norm = "ln_f",
                                     .layer = "h.#.",
                                     .qkv = "self_attention.query_key_value",
                                     .output = "self_attention.dense",
                                     .up = "mlp.dense_h_to_4h",
                                     .down = "mlp.dense_4h_to_h"};

  static bool accepts(const Config& config) { return is_model_type(config, {"bloom"}); }

  static Dimensions read(const Config& config) {
    if (config.count("pretraining_tp", 1) > 1)
      require_switch(config, "slow_but_exact", false,
                     "transformers then drops two biases in each layer; set it to false");
    Dimensions model = read_sizes(config, {.expansion = 4, .positions = 0, .norm_epsilon = 1e-5F},
                                  {.hidden = config.first_of({"hidden_size", "n_embed"}),
                                   .intermediate = "",
                                   .layers = "n_layer",
                                   .heads = "n_head",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .positions = "seq_length",
                                   .norm_epsilon = "layer_norm_epsilon",
                                   .activation = ""});
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.normed_residual = config.get("apply_residual_connection_post_layernorm", false);
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
