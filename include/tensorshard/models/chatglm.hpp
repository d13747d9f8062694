// ChatGLM2 and ChatGLM3.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct ChatGlm : DecoderDefaults {
  static constexpr std::string_view name = "ChatGLM";
  using Position = AdjacentRotary;
  using Qkv = FusedQkv<QkvLayout::blocks>;
  using FeedForward = FusedGatedMlp<Silu>;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "embedding.word_embeddings",
                                     .final_norm = "encoder.final_layernorm",
                                     .head = "output_layer",
                                     .layer = "encoder.layers.#.",
                                     .qkv = "self_attention.query_key_value",
                                     .output = "self_attention.dense",
                                     .up = "mlp.dense_h_to_4h",
                                     .down = "mlp.dense_4h_to_h"};

  static bool accepts(const Config& config) { return is_model_type(config, {"chatglm"}); }

  static Dimensions read(const Config& config) {
    if (config.has("position_encoding_2d")) config.refuse("position_encoding_2d", "the first ChatGLM is not supported");
    if (config.has("pre_seq_len")) config.refuse("pre_seq_len", "learned prefixes are not supported");
    if (config.get<size_t>("quantization_bit", 0) != 0)
      config.refuse("quantization_bit", "use the unquantised checkpoint, with the dtype int8 or int4");
    if (!config.get("multi_query_attention", false)) config.refuse("multi_query_attention", "it must be true");
    require_switch(config, "rmsnorm", true, "it must be true");

    Dimensions model = read_sizes(config, {.kv_heads = 1, .head_size = 128, .norm_epsilon = 1e-5F},
                                  {.vocabulary = "padded_vocab_size",
                                   .intermediate = "ffn_hidden_size",
                                   .layers = "num_layers",
                                   .kv_heads = "multi_query_group_num",
                                   .head_size = "kv_channels",
                                   .positions = "seq_length",
                                   .norm_epsilon = "layernorm_epsilon",
                                   .activation = ""});
    const bool bias = config.get("add_bias_linear", false);
    model.biases = {.qkv = bias || config.get("add_qkv_bias", false), .output = bias, .mlp = bias};
    model.final_norm = config.get("post_layer_norm", true);
    model.normed_residual = config.get("apply_residual_connection_post_layernorm", false);

    // ChatGLM3's code multiplies the base by the ratio. That of ChatGLM2-6B-32K divides the positions by its 16.
    const double ratio = config.get("rope_ratio", 1.0);
    if (ratio == 16) {
      config.refuse("rope_ratio",
                    R"(its meaning depends on the model's code: set it to 1, and for ChatGLM2 set )"
                    R"(rope_scaling to {"type": "linear", "factor": 16}, or for ChatGLM3 rope_theta to 160000)");
    }
    model.rope = read_rope(config, model, {.theta = 10000 * ratio, .fraction = 0.5});
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
