// Snowflake's Arctic: a small dense model, with experts beside its layers.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Arctic : DecoderDefaults {
  static constexpr std::string_view name = "Arctic";
  static constexpr TensorNames names{.gate = "block_sparse_moe.mlp.w1",
                                     .up = "block_sparse_moe.mlp.w3",
                                     .down = "block_sparse_moe.mlp.w2",
                                     .router = "block_sparse_moe.gate",
                                     .expert = "block_sparse_moe.experts.#.",
                                     .expert_gate = "w1",
                                     .expert_up = "w3",
                                     .expert_down = "w2"};

  static bool accepts(const Config& config) { return is_model_type(config, {"arctic"}); }

  static Dimensions read(const Config& config) {
    if (config.has("quantization")) config.refuse("quantization", "name a dtype instead");
    Dimensions model = read_sizes(config, {.positions = 4096, .norm_epsilon = 1e-5F});
    model.rope = read_rope(config, model, {.theta = 1e6});
    model.windows.assign(model.layers, read_window(config));
    const size_t chosen = config.count("num_experts_per_tok", 1);
    model.mixture = {.experts = config.count("num_local_experts", 8),
                     .chosen = chosen,
                     .width = model.intermediate,
                     .renormalize = chosen > 1,
                     .beside_layer = config.get("parallel_attn_mlp_res", false)};
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    if ((layer.index + 1) % config.count("moe_layer_frequency", 2) != 0) layer.mixture = {};
    if (!layer.mixture.beside_layer) return;
    layer.intermediate = model.hidden;
    layer.names.gate = "residual_mlp.w1";
    layer.names.up = "residual_mlp.w3";
    layer.names.down = "residual_mlp.w2";
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
