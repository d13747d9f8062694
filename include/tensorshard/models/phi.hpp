// Phi-1, -1.5 and -2; and Phi-3, whose layout Phi-3.5-mini and Phi-4 keep.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Phi : DecoderDefaults {
  static constexpr std::string_view name = "Phi";
  using Norm = LayerNorm;
  using FeedForward = Mlp<GeluTanh>;
  using Block = ParallelOneNorm;
  static constexpr TensorNames names{.final_norm = "final_layernorm",
                                     .output = "self_attn.dense",
                                     .query_norm = "self_attn.q_layernorm",
                                     .key_norm = "self_attn.k_layernorm",
                                     .up = "mlp.fc1",
                                     .down = "mlp.fc2"};

  static bool accepts(const Config& config) { return is_model_type(config, {"phi"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.norm_epsilon = 1e-5F}, {.norm_epsilon = "layer_norm_eps"});
    model.biases = {.qkv = true, .output = true, .mlp = true, .head = true};
    model.rope = read_rope(config, model, {.fraction = 0.5});
    model.scores.normalize_heads = config.get("qk_layernorm", false);
    return model;
  }
};

struct Phi3 : DecoderDefaults {
  static constexpr std::string_view name = "Phi-3";
  using Qkv = FusedQkv<QkvLayout::blocks>;
  using FeedForward = FusedGatedMlp<Silu>;
  static constexpr TensorNames names{.up = "mlp.gate_up_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"phi3"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.positions = 4096, .norm_epsilon = 1e-5F});
    // Even the default of this key overrules the one among the rotary settings.
    constexpr std::string_view original = "original_max_position_embeddings";
    model.rope = read_rope(config.has(original) ? config : config.with(original, "4096"), model, {.fraction = 1});
    model.windows = read_windows(config, model, read_window(config));
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
