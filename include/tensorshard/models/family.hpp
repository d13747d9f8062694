// Everything that a family's file needs, and readers for the keys that many configs share.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/dimensions.hpp"
#include "tensorshard/layers/tags.hpp"
#include "tensorshard/models/rope.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET {

inline bool is_model_type(const Config& config, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, config.get<std::string>("model_type", "")) > 0;
}

/// The activation that `key` names in transformers' words, if the config has it.
inline std::optional<Activation> read_activation(const Config& config, std::string_view key) {
  constexpr std::array<std::pair<std::string_view, Activation>, 10> names{{
      {"silu", Activation::silu},
      {"swish", Activation::silu},
      {"relu", Activation::relu},
      {"gelu", Activation::gelu_erf},
      {"gelu_python", Activation::gelu_erf},
      {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh},
      {"gelu_accurate", Activation::gelu_tanh},
      {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"linear", Activation::identity},
  }};
  if (!config.has(key)) return std::nullopt;
  for (const auto& [name, activation] : names) {
    if (name == config.get<std::string>(key)) return activation;
  }
  config.refuse(key, "the activations are silu, relu and the forms of gelu");
}

/// The sizes, the activation and the RMSNorm's epsilon, under the keys that most configs now use.
inline Dimensions read_sizes(const Config& config, float default_epsilon = 1e-6F) {
  return {.vocabulary = config.count("vocab_size"),
          .hidden = config.count("hidden_size"),
          .intermediate = config.count("intermediate_size"),
          .layers = config.count("num_hidden_layers"),
          .heads = config.count("num_attention_heads"),
          .kv_heads = config.count("num_key_value_heads", 0),
          .head_size = config.count("head_dim", 0),
          .positions = config.count("max_position_embeddings", 2048),
          .norm_epsilon = config.get("rms_norm_eps", default_epsilon),
          .activation = read_activation(config, "hidden_act")};
}

}  // namespace tensorshard::inline TENSORSHARD_TARGET
