// Ministral 3: Mistral with queries that sharpen as the context grows.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Ministral3 : DecoderDefaults {
  static constexpr std::string_view name = "Ministral 3";
  static constexpr std::string_view multimodal_type = "mistral3";

  static bool accepts(const Config& config) { return is_model_type(config, {"ministral3"}); }

  static Dimensions read(const Config& stated) {
    const Config config = detail::with_default_rope(stated, default_rope);
    Dimensions model =
        read_sizes(config, {.kv_heads = 8, .head_size = 128, .positions = 262144, .norm_epsilon = 1e-5F});
    model.rope = read_rope(config, model);
    model.windows.assign(model.layers, read_window(config));
    const Config rope = config.child(config.first_of({"rope_scaling", "rope_parameters"}));
    constexpr std::string_view original = "original_max_position_embeddings";
    model.scores.temperature = rope.get<float>("llama_4_scaling_beta");
    model.scores.temperature_period = config.count(original, rope.count(original, model.positions));
    model.default_padding = 11;
    return model;
  }

 private:
  static constexpr std::string_view default_rope =
      R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
          "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})";
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
