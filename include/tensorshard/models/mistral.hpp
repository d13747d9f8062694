// Mistral, with its sliding window, and Mixtral, with its experts.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Mistral : DecoderDefaults {
  static constexpr std::string_view name = "Mistral";
  static constexpr std::string_view multimodal_type = "mistral3";

  static bool accepts(const Config& config) { return is_model_type(config, {"mistral", "ministral"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.kv_heads = 8, .positions = 131072});
    model.rope = read_rope(config, model);
    model.windows = read_windows(config, model, read_window(config, 4096));
    return model;
  }
};

struct Mixtral : DecoderDefaults {
  static constexpr std::string_view name = "Mixtral";
  static constexpr TensorNames names{.router = "block_sparse_moe.gate",
                                     .expert = "block_sparse_moe.experts.#.",
                                     .expert_gate = "w1",
                                     .expert_up = "w3",
                                     .expert_down = "w2"};

  static bool accepts(const Config& config) { return is_model_type(config, {"mixtral"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.kv_heads = 8, .positions = 131072, .norm_epsilon = 1e-5F});
    model.rope = read_rope(config, model, {.theta = 1e6});
    model.windows = read_windows(config, model, read_window(config));
    model.mixture = {.experts = config.count(config.first_of({"num_experts", "num_local_experts"}), 8),
                     .chosen = config.count("num_experts_per_tok", 2),
                     .width = model.intermediate};
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
