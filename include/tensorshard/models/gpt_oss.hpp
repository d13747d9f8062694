// OpenAI's gpt-oss.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct GptOss : DecoderDefaults {
  static constexpr std::string_view name = "gpt-oss";
  static constexpr TensorNames names{.router = "mlp.router", .expert_stack = ExpertStack::interleaved};

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt_oss"}); }

  static Dimensions read(const Config& stated) {
    const Config config = detail::with_default_rope(stated, default_rope);
    Dimensions model = read_sizes(config, {.kv_heads = 8, .head_size = 64, .positions = 131072, .norm_epsilon = 1e-5F},
                                  {.activation = ""});
    const bool attention_bias = config.get("attention_bias", true);
    model.biases = {.qkv = attention_bias, .output = attention_bias, .mlp = true};
    model.rope = read_rope(config, model, {.theta = 150000});
    model.windows = read_windows(config, model, read_window(config, 128), [](size_t layer) { return layer % 2 == 0; });
    model.scores.sinks = true;
    model.mixture = {.experts = config.count(config.first_of({"num_local_experts", "num_experts"}), 128),
                     .chosen = config.count(config.first_of({"num_experts_per_tok", "experts_per_token"}), 4),
                     .width = model.intermediate,
                     .router_bias = true,
                     .clamp = {config.get("swiglu_limit", 7.0F), config.get("swiglu_alpha", 1.702F)}};
    if (!(model.mixture.clamp.limit > 0)) config.refuse("swiglu_limit", "it must be positive");
    return model;
  }

 private:
  static constexpr std::string_view default_rope =
      R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
