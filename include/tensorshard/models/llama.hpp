// Llama 1 to 3, and the many models that share its layout, such as SmolLM and TinyLlama.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Llama : DecoderDefaults {
  static constexpr std::string_view name = "Llama";

  static bool accepts(const Config& config) { return is_model_type(config, {"llama"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config);
    const bool attention_bias = config.get("attention_bias", false);
    model.biases = {.qkv = attention_bias, .output = attention_bias, .mlp = config.get("mlp_bias", false)};
    model.rope = read_rope(config, model);
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
