// Granite 3: Llama with four multipliers.
#pragma once

#include "tensorshard/models/llama.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Granite : Llama {
  static constexpr std::string_view name = "Granite";

  static bool accepts(const Config& config) { return is_model_type(config, {"granite"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = Llama::read(config);
    model.embedding_scale = config.get("embedding_multiplier", 1.0F);
    model.scores.scale = config.get("attention_multiplier", 1.0F);
    model.residual_scale = config.get("residual_multiplier", 1.0F);
    const auto divisor = config.get("logits_scaling", 1.0F);
    if (divisor == 0) config.refuse("logits_scaling", "the logits are divided by it");
    model.logit_scale = 1 / divisor;
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
