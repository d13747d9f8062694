// GPT-Neo: GPT-2 with separate projections, unscaled scores, and windows in some layers.
#pragma once

#include <string>
#include <vector>

#include "tensorshard/models/gpt2.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct GptNeo : Gpt2 {
  static constexpr std::string_view name = "GPT-Neo";
  using Qkv = SeparateQkv;
  static constexpr bool transposed = false;
  static constexpr TensorNames names = [] {
    TensorNames own = Gpt2::names;
    own.query = "attn.attention.q_proj";
    own.key = "attn.attention.k_proj";
    own.value = "attn.attention.v_proj";
    own.output = "attn.attention.out_proj";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"gpt_neo"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.expansion = 4, .norm_epsilon = 1e-5F},
                                  {.layers = "num_layers",
                                   .heads = "num_heads",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .norm_epsilon = "layer_norm_epsilon",
                                   .activation = "activation_function"});
    model.biases = {.output = true, .mlp = true};
    model.scores.scale = 1;
    const std::string_view key = config.first_of({"attention_layers", "attention_types"});
    const std::vector<std::string> types =
        config.has("attention_layers") ? config.get<std::vector<std::string>>(key) : expanded_types(config);
    for (const std::string& type : types) {
      if (type != "global" && type != "local") config.refuse(key, "the types are global and local");
      model.windows.push_back(type == "local" ? config.count("window_size", 256) : 0);
    }
    if (types.empty()) config.refuse(key, "it needs a type for each layer");
    return model;
  }

 private:
  /// "attention_types" is a list of pairs: a list of types, and how often it is repeated.
  static std::vector<std::string> expanded_types(const Config& stated) {
    constexpr std::string_view key = "attention_types";
    const Config config = stated.has(key) ? stated : stated.with(key, R"([[["global", "local"], 12]])");
    const auto require = [&](bool holds) {
      if (!holds) config.refuse(key, R"(it must be like [[["global", "local"], 12]], with a type for each layer)");
    };
    std::vector<std::string> types;
    for (const auto& pair : *detail::find_member(json_of(config), key)) {
      require(pair.is_array() && pair.size() == 2 && pair[0].is_array() && !pair[0].empty() &&
              pair[1].is_number_unsigned());
      for (size_t repeat = 0; repeat < pair[1].get<size_t>(); ++repeat) {
        for (const auto& type : pair[0]) {
          require(type.is_string() && types.size() < detail::max_layers);
          types.push_back(type.get_ref<const std::string&>());
        }
      }
    }
    return types;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
