// The first GPT: GPT-2's forerunner, with its norms after the branches.
#pragma once

#include <string>

#include "tensorshard/models/gpt2.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct OpenAiGpt : Gpt2 {
  static constexpr std::string_view name = "OpenAI GPT";
  using Block = PostNorm;
  static constexpr TensorNames names = [] {
    TensorNames own = Gpt2::names;
    own.embedding = "tokens_embed";
    own.positions = "positions_embed";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"openai-gpt"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = detail::read_gpt2_sizes(config, 512, 12);
    model.intermediate = 4 * model.hidden;
    // Here "gelu" means the tanh form.
    model.activation =
        config.get<std::string>("afn", "gelu") == "gelu" ? Activation::gelu_tanh : read_activation(config, "afn");
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.final_norm = false;
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
