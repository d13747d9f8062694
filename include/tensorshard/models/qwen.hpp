// Qwen2 (also 1.5 and 2.5) and Qwen3, dense and with experts, and Qwen3-VL's text model.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Qwen2 : DecoderDefaults {
  static constexpr std::string_view name = "Qwen2";

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen2"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, {.kv_heads = 32}, upper_layers);
    model.biases.qkv = true;
    return model;
  }

 protected:
  /// Which layers slide when there are no "layer_types", given "max_window_layers". Each generation has its own rule.
  using WindowRule = bool (*)(size_t layer, size_t border);
  static bool upper_layers(size_t layer, size_t border) { return layer >= border; }

  static Dimensions read_common(const Config& config, SizeDefaults defaults, WindowRule rule, double theta = 10000) {
    if (config.has("dual_chunk_attention_config"))
      config.refuse("dual_chunk_attention_config", "set it to null for plain attention, as in transformers");
    if (defaults.positions == SizeDefaults{}.positions) defaults.positions = 32768;
    Dimensions model = read_sizes(config, defaults);
    model.rope = read_rope(config, model, {theta});
    const size_t window = config.get("use_sliding_window", false) ? read_window(config, 4096) : 0;
    const auto border = config.get<size_t>("max_window_layers", 28);
    model.windows = read_windows(config, model, window, [&](size_t layer) { return rule(layer, border); });
    return model;
  }

  static Mixture read_mixture(const Config& config, size_t layers, const Mixture& defaults) {
    Mixture mixture{.experts = config.count(config.first_of({"num_local_experts", "num_experts"}), defaults.experts),
                    .chosen = config.count("num_experts_per_tok", defaults.chosen),
                    .width = config.count("moe_intermediate_size", defaults.width),
                    .renormalize = config.get("norm_topk_prob", false),
                    .dense_layers = config.get<std::vector<size_t>>("mlp_only_layers", {})};
    const size_t step = config.count("decoder_sparse_step", 1);
    for (size_t layer = 0; layer < layers; ++layer) {
      if ((layer + 1) % step != 0) mixture.dense_layers.push_back(layer);
    }
    return mixture;
  }
};

struct Qwen2Moe : Qwen2 {
  static constexpr std::string_view name = "Qwen2-MoE";

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen2_moe"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, {.kv_heads = 16},
                                   [](size_t layer, size_t border) { return layer % 2 == 0 && layer < border; });
    model.biases.qkv = config.get("qkv_bias", true);
    model.mixture = read_mixture(config, model.layers, {.experts = 60, .chosen = 4, .width = 1408});
    model.mixture.shared_width = config.get<size_t>("shared_expert_intermediate_size", 5632);
    return model;
  }
};

struct Qwen3 : Qwen2 {
  static constexpr std::string_view name = "Qwen3";

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3"}); }
  static Dimensions read(const Config& config) {
    return read_third(config, {.kv_heads = 32, .head_size = 128}, upper_layers);
  }

 protected:
  static Dimensions read_third(const Config& config, const SizeDefaults& defaults, WindowRule rule,
                               double theta = 10000) {
    Dimensions model = read_common(config, defaults, rule, theta);
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.scores.normalize_heads = true;
    return model;
  }
};

struct Qwen3Moe : Qwen3 {
  static constexpr std::string_view name = "Qwen3-MoE";

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_moe"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_third(config, {.kv_heads = 4}, [](size_t, size_t) { return true; });
    model.mixture = read_mixture(config, model.layers, {.experts = 128, .chosen = 8, .width = 768});
    return model;
  }
};

/// Its rotary sections differ only for images: for text they are plain rotary.
struct Qwen3Vl : Qwen3 {
  static constexpr std::string_view name = "Qwen3-VL";
  static constexpr std::string_view multimodal_type = "qwen3_vl";
  static constexpr bool multimodal_tied = false;

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_vl_text"}); }
  static Dimensions read(const Config& config) {
    return read_third(config, {.kv_heads = 32, .head_size = 128, .positions = 128000}, upper_layers, 500000);
  }
};

struct Qwen3VlMoe : Qwen3 {
  static constexpr std::string_view name = "Qwen3-VL-MoE";
  static constexpr std::string_view multimodal_type = "qwen3_vl_moe";
  static constexpr bool multimodal_tied = false;
  using Head = TiedHead;
  static constexpr TensorNames names{.expert_stack = ExpertStack::by_input};

  static bool accepts(const Config& config) { return is_model_type(config, {"qwen3_vl_moe_text"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_third(config, {.kv_heads = 16, .positions = 128000}, upper_layers, 500000);
    model.mixture = read_mixture(config, model.layers, {.experts = 60, .chosen = 4, .width = 1408});
    model.mixture.renormalize = true;
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
