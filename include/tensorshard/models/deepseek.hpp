// DeepSeek V2 and V3, and so R1 and Kimi K2.
#pragma once

#include <cmath>

#include "tensorshard/layers/latent_attention.hpp"
#include "tensorshard/models/mixture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct DeepSeekV3 : DecoderDefaults {
  static constexpr std::string_view name = "DeepSeek V3";
  using Mixer = detail::LatentAttention;
  static constexpr TensorNames names{.shared_expert = "mlp.shared_experts."};
  static constexpr std::string_view multimodal_type = "kimi_k25";

  static bool accepts(const Config& config) { return is_model_type(config, {"deepseek_v3", "kimi_k2"}); }

  static Dimensions read(const Config& config) {
    require_word(config, "scoring_func", "sigmoid");
    require_word(config, "topk_method", "noaux_tc");
    Dimensions model = read_latent(config, {.positions = 4096}, 128, {512, 1536, 64, 128});
    model.mixture = detail::read_grouped_mixture(
        config, model.layers,
        {.experts = 256, .chosen = 8, .width = 2048, .groups = 8, .kept_groups = 4, .scale = 2.5, .dense_layers = 3});
    return model;
  }

 protected:
  static void require_word(const Config& config, std::string_view key, const std::string& word) {
    if (config.get(key, word) != word) config.refuse(key, detail::concat("this family has ", word));
  }

  /// `unrotated` and `usual` hold where the config is silent. Its "head_dim" only repeats the rotary size.
  static Dimensions read_latent(const Config& config, const SizeDefaults& defaults, size_t unrotated, Latent usual) {
    Dimensions model = read_sizes(config, defaults, {.kv_heads = "", .head_size = ""});
    model.latent = {.rank = config.count("kv_lora_rank", usual.rank),
                    .query_rank = config.is_null("q_lora_rank") ? 0 : config.count("q_lora_rank", usual.query_rank),
                    .rotary = config.count("qk_rope_head_dim", usual.rotary),
                    .value_size = config.count("v_head_dim", usual.value_size),
                    .adjacent_pairs = config.get("rope_interleave", true)};
    model.kv_heads = 1;
    model.head_size = model.latent.rotary;
    model.rope = read_rope(config, model);
    model.head_size += config.count("qk_nope_head_dim", unrotated);
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);

    // YaRN's correction for length is put on all features, the unrotated too.
    const Config rope = config.child(config.first_of({"rope_scaling", "rope_parameters"}));
    const double boost = detail::yarn_boost(rope.get("factor", 1.0), rope.get("mscale_all_dim", 0.0));
    model.scores.scale = static_cast<float>(boost * boost / std::sqrt(static_cast<double>(model.head_size)));
    return model;
  }
};

struct DeepSeekV2 : DeepSeekV3 {
  static constexpr std::string_view name = "DeepSeek V2";
  static constexpr std::string_view multimodal_type{};

  static bool accepts(const Config& config) { return is_model_type(config, {"deepseek_v2"}); }

  static Dimensions read(const Config& config) {
    require_word(config, "scoring_func", "softmax");
    require_switch(config, "norm_topk_prob", false, "transformers and the authors' code disagree on what it does");
    require_switch(config, "mlp_bias", false, "experts of this family have no biases");
    const bool grouped = config.get<std::string>("topk_method", "") == "group_limited_greedy";
    if (!grouped) require_word(config, "topk_method", "greedy");
    Dimensions model = read_latent(config, {}, 128, {512, 1536, 64, 128});
    Mixture& mixture = model.mixture =
        detail::read_grouped_mixture(config, model.layers, {.experts = 64, .width = 1407, .shared = 2});
    mixture.scoring = Scoring::softmax;
    mixture.renormalize = mixture.choice_bias = mixture.groups.by_best_two = false;
    if (!grouped) mixture.groups = {};
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
