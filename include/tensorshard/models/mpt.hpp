// MPT. Where transformers ignores an option, this follows the authors' code in LLM Foundry.
#pragma once

#include <cmath>

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Mpt : DecoderDefaults {
  static constexpr std::string_view name = "MPT";
  using Norm = LayerNorm;
  using Position = Alibi;
  using Qkv = FusedQkv<QkvLayout::blocks>;
  using FeedForward = Mlp<GeluErf>;
  using Head = TiedHead;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "wte",
                                     .final_norm = "norm_f",
                                     .layer = "blocks.#.",
                                     .attention_norm = "norm_1",
                                     .qkv = "attn.Wqkv",
                                     .output = "attn.out_proj",
                                     .mlp_norm = "norm_2",
                                     .up = "ffn.up_proj",
                                     .down = "ffn.down_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"mpt"}); }

  static Dimensions read(const Config& config) {
    const Config attention = config.child("attn_config");
    refuse_variants(config, attention, config.child("ffn_config"));
    Dimensions model = read_sizes(config, {.expansion = config.count("expansion_ratio", 4), .norm_epsilon = 1e-5F},
                                  {.hidden = "d_model",
                                   .intermediate = "",
                                   .layers = "n_layers",
                                   .heads = "n_heads",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .positions = "max_seq_len",
                                   .norm_epsilon = config.first_of({"layer_norm_epsilon", "norm_eps"}),
                                   .activation = ""});
    model.biases.norm = false;
    model.scores = {.scale = attention.find<float>("softmax_scale"),
                    .clip = attention.get("clip_qkv", 0.0F),
                    .alibi_maximum = attention.get("alibi_bias_max", 8.0F)};
    const bool by_width = config.is_text("logit_scale") && config.get<std::string>("logit_scale") == "inv_sqrt_d_model";
    model.logit_scale = by_width ? 1 / std::sqrt(static_cast<float>(model.hidden)) : config.get("logit_scale", 1.0F);
    return model;
  }

 private:
  static void refuse_variants(const Config& config, const Config& attention, const Config& mlp) {
    constexpr std::string_view why = "only the layers of MPT-7B and MPT-30B are supported";
    require_switch(config, "no_bias", true, why);
    for (const char* key : {"alibi", "fused_qkv"}) require_switch(attention, key, true, why);
    for (const char* key : {"prefix_lm", "qk_ln", "qk_gn", "rope"}) require_switch(attention, key, false, why);
    const auto require = [&](bool holds, const Config& holder, std::string_view key) {
      if (!holds) holder.refuse(key, why);
    };
    require(config.get<std::string>("norm_type", "layernorm").ends_with("layernorm"), config, "norm_type");
    require(attention.get<std::string>("attn_type", "multihead_attention") == "multihead_attention", attention,
            "attn_type");
    require(attention.get("sliding_window_size", -1.0) == -1, attention, "sliding_window_size");
    require(!attention.has("attn_logit_softcapping"), attention, "attn_logit_softcapping");
    require(mlp.get<std::string>("ffn_type", "mptmlp") == "mptmlp", mlp, "ffn_type");
    for (const char* key : {"ffn_act_fn", "ffn_hidden_size"}) require(!mlp.has(key), mlp, key);
    for (const char* key : {"final_logit_softcapping", "block_overrides"}) require(!config.has(key), config, key);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
