// LFM2, dense and with experts: short convolutions, with attention in some layers.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/layers/short_convolution.hpp"
#include "tensorshard/models/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Lfm2 : DecoderDefaults {
  static constexpr std::string_view name = "LFM2";
  using Head = TiedHead;
  static constexpr TensorNames names{.final_norm = "embedding_norm",
                                     .attention_norm = "operator_norm",
                                     .output = "self_attn.out_proj",
                                     .query_norm = "self_attn.q_layernorm",
                                     .key_norm = "self_attn.k_layernorm",
                                     .mlp_norm = "ffn_norm",
                                     .gate = "feed_forward.w1",
                                     .up = "feed_forward.w3",
                                     .down = "feed_forward.w2",
                                     .router = "feed_forward.gate",
                                     .expert = "feed_forward.experts.#.",
                                     .expert_gate = "w1",
                                     .expert_up = "w3",
                                     .expert_down = "w2",
                                     .choice_bias = "feed_forward.expert_bias"};

  static bool accepts(const Config& config) { return is_model_type(config, {"lfm2"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, config.first_of({"block_ff_dim", "intermediate_size"}), 12288);
    if (!config.get("block_auto_adjust_ff_dim", true)) return model;
    model.intermediate = 2 * model.intermediate / 3;
    constexpr std::string_view key = "block_ffn_dim_multiplier";
    const double width = config.get(key, 1.0) * static_cast<double>(model.intermediate);
    if (width < 1 || width > 0x1p31) config.refuse(key, "the MLP would have no features, or too many");
    if (!config.is_null(key))
      model.intermediate = detail::round_up(static_cast<size_t>(width), config.count("block_multiple_of", 256));
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    using namespace detail;
    if (config.has("layer_types")
            ? has_state(config, "layer_types", model, layer.index, {"conv"})
            : std::ranges::count(config.get<std::vector<size_t>>("full_attn_idxs", {layer.index}), layer.index) == 0) {
      layer.mixer =
          ShortConvolution{{count_up_to(config, "conv_L_cache", 3, most_taps), config.get("conv_bias", false)}};
    }
  }

 protected:
  static Dimensions read_common(const Config& config, std::string_view width_key, size_t width) {
    require_switch(config, "tie_embedding", config.get("tie_word_embeddings", true),
                   "give tie_word_embeddings the same value");
    Dimensions model =
        read_sizes(config, {.kv_heads = 8, .positions = 128000, .norm_epsilon = 1e-5F, .intermediate = width},
                   {.intermediate = width_key, .norm_epsilon = "norm_eps", .activation = ""});
    model.rope = read_rope(config, model, {1e6});
    model.scores.normalize_heads = true;
    return model;
  }
};

struct Lfm2Moe : Lfm2 {
  static constexpr std::string_view name = "LFM2-MoE";

  static bool accepts(const Config& config) { return is_model_type(config, {"lfm2_moe"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, "intermediate_size", 7168);
    model.mixture = {.experts = config.count("num_experts", 32),
                     .chosen = config.count("num_experts_per_tok", 4),
                     .width = config.count("moe_intermediate_size", 1792),
                     .renormalize = config.get("norm_topk_prob", true),
                     .scoring = Scoring::sigmoid,
                     .scale = config.get("routed_scaling_factor", 1.0F),
                     .choice_bias = config.get("use_expert_bias", true)};
    const size_t dense = std::min(config.get<size_t>("num_dense_layers", 2), model.layers);
    for (size_t layer = 0; layer < dense; ++layer) model.mixture.dense_layers.push_back(layer);
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
