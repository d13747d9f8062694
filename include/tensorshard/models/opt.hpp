// OPT and Galactica. OPT-350M alone has its norms after the branches.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct OptPreNorm : DecoderDefaults {
  static constexpr std::string_view name = "OPT";
  using Norm = LayerNorm;
  using Position = LearnedPositions<2>;
  using FeedForward = Mlp<Relu>;
  using Head = TiedHead;
  static constexpr TensorNames names{.embedding = "decoder.embed_tokens",
                                     .positions = "decoder.embed_positions",
                                     .project_in = "decoder.project_in",
                                     .project_out = "decoder.project_out",
                                     .final_norm = "decoder.final_layer_norm",
                                     .layer = "decoder.layers.#.",
                                     .attention_norm = "self_attn_layer_norm",
                                     .output = "self_attn.out_proj",
                                     .mlp_norm = "final_layer_norm",
                                     .up = "fc1",
                                     .down = "fc2"};

  static bool accepts(const Config& config) { return is_model_type(config, {"opt"}) && norms_first(config); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.norm_epsilon = 1e-5F},
                                  {.intermediate = "ffn_dim",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .norm_epsilon = "",
                                   .activation = "activation_function"});
    const bool bias = config.get("enable_bias", true);
    model.biases = {.qkv = bias, .output = bias, .mlp = bias};
    model.embedding_width = config.count("word_embed_proj_dim", 0);
    model.norm_gain = config.get("layer_norm_elementwise_affine", true);
    model.final_norm = norms_first(config) && !config.get("_remove_final_layer_norm", false);
    return model;
  }

 protected:
  static bool norms_first(const Config& config) { return config.get("do_layer_norm_before", true); }
};

struct OptPostNorm : OptPreNorm {
  static constexpr std::string_view name = "OPT-350M";
  using Block = PostNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"opt"}) && !norms_first(config); }
};

using Opt = AnyOf<OptPreNorm, OptPostNorm>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
