// ESM-2, for proteins.
#pragma once

#include "tensorshard/models/bert.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Esm : Bert {
  static constexpr std::string_view name = "ESM-2";
  using Position = Rotary;
  using Block = PreNorm;
  static constexpr TensorNames names = [] {
    TensorNames own = renamed("esm.", "lm_head.decoder");
    own.embedding_norm = {};
    own.final_norm = "encoder.emb_layer_norm_after";
    own.attention_norm = "attention.LayerNorm";
    own.mlp_norm = "LayerNorm";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"esm"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "emb_layer_norm_before", false, "that is ESM-1");
    require_switch(config, "is_folding_model", false, "only the language model is supported");
    if (!config.has("position_embedding_type")) config.refuse("position_embedding_type", "this family's is rotary");
    Dimensions model = read_encoder(config, {.positions = 1026, .norm_epsilon = 1e-12F}, 0,
                                    {.norm_epsilon = "layer_norm_eps", .activation = ""}, "rotary");
    model.final_norm = true;
    model.rope = read_rope(config, model);
    if (config.get("token_dropout", false))
      model.encoder_parts.dropped_token = static_cast<TokenId>(config.get<size_t>("mask_token_id"));
    return with_head(config, model, projector, lm_head);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
