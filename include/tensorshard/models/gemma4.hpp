// Gemma 4's text model: dense, with embeddings for each layer (E), and with experts.
#pragma once

#include <cmath>

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Gemma4Text : DecoderDefaults {
  static constexpr std::string_view name = "Gemma 4";
  static constexpr std::string_view multimodal_type = "gemma4";
  using Block = SandwichNorm;
  using FeedForward = GatedMlp<GeluTanh>;
  using Head = TiedHead;
  static constexpr TensorNames names{.mlp_norm = "pre_feedforward_layernorm",
                                     .router = "router.proj",
                                     .expert = "experts.#.",
                                     .expert_stack = ExpertStack::by_output};
  static constexpr bool reads_layer_configs = true;

  static bool accepts(const Config& config) { return is_model_type(config, {"gemma4_text"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, 131072, 512);
    model.layer_embedding_width = config.get<size_t>("hidden_size_per_layer_input", 256);
    if (model.layer_embedding_width > 0 && config.count("vocab_size_per_layer_input", 262144) != model.vocabulary)
      config.refuse("vocab_size_per_layer_input", "it must be the size of the vocabulary");
    if (!config.get("enable_moe_block", false)) return model;
    model.mixture = {.experts = config.count("num_experts"),
                     .chosen = config.count("top_k_experts"),
                     .width = config.count("moe_intermediate_size"),
                     .beside_mlp = true};
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    layer.closing = [](Ops& ops, Value x, const LayerSpec&) {
      return ops.multiply(x, builder_of(ops).buffer("layer_scalar", 1));
    };
    layer.scores.keys_as_values = layer.window == 0 && config.get("attention_k_eq_v", false);
    read_heads(config, layer);
    Dimensions sizes = model;
    sizes.head_size = layer.head_size;
    detail::check_limits(config, sizes);
    layer.rope = read_layer_rope(detail::with_default_rope(config, default_rope), sizes, layer, 10000);

    // The last layers read the cache of the last one before them with their window.
    const size_t owners = model.layers - std::min(model.layers, config.get<size_t>("num_kv_shared_layers", 0));
    if (layer.index < owners) return;
    for (size_t other = 0; other < owners; ++other) {
      if (model.windows[other] == layer.window) layer.keys_of = other;
    }
    if (!layer.keys_of) config.refuse("num_kv_shared_layers", "each type of layer needs one with keys of its own");
    if (config.get("use_double_wide_mlp", false)) layer.intermediate *= 2;
  }

 protected:
  static Dimensions read_common(const Config& config, size_t positions, size_t window) {
    if (config.get<std::string>("use_bidirectional_attention", "vision") != "vision")
      config.refuse("use_bidirectional_attention", "a decoder sees only earlier tokens");
    Dimensions model = read_sizes(config, {.kv_heads = 4, .head_size = 256, .positions = positions},
                                  {.activation = "hidden_activation"});
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.windows =
        read_windows(config, model, read_window(config, window), [](size_t layer) { return (layer + 1) % 6 != 0; });
    if (!model.windows.empty()) model.windows.back() = 0;  // As in transformers, whatever the config says.
    model.scores = {.scale = 1, .normalize_heads = true, .normalize_values = true};
    model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
    model.logit_cap = config.get("final_logit_softcapping", 0.0F);
    model.default_padding = 0;
    return model;
  }

 private:
  static constexpr std::string_view default_rope =
      R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";

  /// transformers 5 saves the heads of full layers by each layer's number, which may have leading zeros.
  static void read_heads(const Config& config, LayerSpec& layer) {
    if (!config.has("per_layer_config")) {
      if (layer.window == 0) layer.head_size = config.count("global_head_dim", 512);
      if (layer.scores.keys_as_values) layer.kv_heads = config.count("num_global_key_value_heads", layer.kv_heads);
      return;
    }
    const Config all = config.child("per_layer_config");
    for (const std::string& number : all.keys()) {
      if (number.substr(std::min(number.find_first_not_of('0'), number.size() - 1)) != std::to_string(layer.index))
        continue;
      const Config own = all.child(number);
      for (const std::string& key : own.keys()) {
        if (key != "head_dim" && key != "num_key_value_heads") own.refuse(key, "layers may differ only in their heads");
      }
      layer.head_size = own.count("head_dim", layer.head_size);
      layer.kv_heads = own.count("num_key_value_heads", layer.kv_heads);
    }
  }
};

/// The form with no towers, which has neither experts nor embeddings for each layer.
struct Gemma4Unified : Gemma4Text {
  static constexpr std::string_view name = "Gemma 4 unified";
  static constexpr std::string_view multimodal_type = "gemma4_unified";

  static bool accepts(const Config& config) { return is_model_type(config, {"gemma4_unified_text"}); }
  static Dimensions read(const Config& config) { return read_common(config, 262144, 1024); }
};

using Gemma4 = AnyOf<Gemma4Text, Gemma4Unified>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
