// Everything that a family's file needs, and readers for the keys that many configs share.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/dimensions.hpp"
#include "tensorshard/layers/limits.hpp"
#include "tensorshard/layers/localized_filter.hpp"
#include "tensorshard/layers/tags.hpp"
#include "tensorshard/models/rope.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

inline bool is_model_type(const Config& config, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, config.get<std::string>("model_type", "")) > 0;
}

/// Refuses a switch that is set to anything but `supported`.
inline void require_switch(const Config& config, std::string_view key, bool supported, std::string_view why) {
  if (config.get(key, supported) != supported) config.refuse(key, why);
}

/// The activation that `key` names in transformers' words, if the config has it.
inline std::optional<Activation> read_activation(const Config& config, std::string_view key) {
  constexpr std::array<std::pair<std::string_view, Activation>, 13> names{{
      {"silu", Activation::silu},
      {"swish", Activation::silu},
      {"relu", Activation::relu},
      {"relu2", Activation::relu_squared},
      {"gelu", Activation::gelu_erf},
      {"gelu_python", Activation::gelu_erf},
      {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh},
      {"gelu_accurate", Activation::gelu_tanh},
      {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"gelu_python_tanh", Activation::gelu_tanh},
      {"tanh", Activation::tanh},
      {"linear", Activation::identity},
  }};
  if (!config.has(key)) return std::nullopt;
  for (const auto& [name, activation] : names) {
    if (name == config.get<std::string>(key)) return activation;
  }
  config.refuse(key, "the activations are silu, relu, relu2, tanh, linear, and gelu in its erf and tanh forms");
}

/// What a family's config class assumes for keys that are missing.
struct SizeDefaults {
  size_t expansion = 0;  ///< The MLP's width in hidden sizes; 0 if the config must give the width.
  size_t kv_heads = 0;
  size_t head_size = 0;
  size_t positions = 2048;
  float norm_epsilon = 1e-6F;
  // If not 0, these may be missing too, as they are in the "text_config" of a multimodal model.
  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t intermediate = 0;
  size_t layers = 0;
  size_t heads = 0;
};

/// What a family calls its sizes. An empty key is one that it does not have.
struct SizeKeys {
  std::string_view vocabulary = "vocab_size";
  std::string_view hidden = "hidden_size";
  std::string_view intermediate = "intermediate_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view kv_heads = "num_key_value_heads";
  std::string_view head_size = "head_dim";
  std::string_view positions = "max_position_embeddings";
  std::string_view norm_epsilon = "rms_norm_eps";
  std::string_view activation = "hidden_act";
};

/// The sizes, the norms' epsilon and the activation. As in transformers, the common name of a size overrules a
/// family's own.
[[gnu::cold]] inline Dimensions read_sizes(const Config& config, const SizeDefaults& defaults = {},
                                           const SizeKeys& keys = {}) {
  const auto key = [&](std::string_view SizeKeys::* which) {
    const std::string_view own = keys.*which, common = SizeKeys{}.*which;
    return !own.empty() && config.has(common) ? common : own;
  };
  const auto size = [&](std::string_view name, size_t fallback) {
    return fallback == 0 ? config.count(name) : config.count(name, fallback);
  };
  const size_t hidden = size(key(&SizeKeys::hidden), defaults.hidden);
  Dimensions model{.vocabulary = size(keys.vocabulary, defaults.vocabulary),
                   .hidden = hidden,
                   .intermediate = size(keys.intermediate,
                                        defaults.expansion == 0 ? defaults.intermediate : defaults.expansion * hidden),
                   .layers = size(key(&SizeKeys::layers), defaults.layers),
                   .heads = size(key(&SizeKeys::heads), defaults.heads),
                   .kv_heads = config.is_null(keys.kv_heads) ? 0 : config.count(keys.kv_heads, defaults.kv_heads),
                   .head_size = config.count(key(&SizeKeys::head_size), defaults.head_size),
                   .positions = config.count(key(&SizeKeys::positions), defaults.positions),
                   .norm_epsilon = config.get(keys.norm_epsilon, defaults.norm_epsilon),
                   .activation = read_activation(config, keys.activation)};
  detail::check_limits(config, model);
  return model;
}

/// "sliding_window", or 0 for none. Null means none, and a missing key `fallback`.
inline size_t read_window(const Config& config, size_t fallback = 0) {
  return config.is_null("sliding_window") ? 0 : config.count("sliding_window", fallback);
}

/// Gives `window` to the layers that "layer_types" names, or without that key to those for which `slides` holds.
inline std::vector<size_t> read_windows(
    const Config& config, const Dimensions& sizes, size_t window,
    const std::function<bool(size_t layer)>& slides = [](size_t) { return true; }) {
  detail::check_limits(config, sizes);
  std::vector<size_t> windows;
  if (!config.has("layer_types")) {
    for (size_t layer = 0; layer < sizes.layers; ++layer) windows.push_back(slides(layer) ? window : 0);
    return windows;
  }
  for (const std::string& type : config.get<std::vector<std::string>>("layer_types")) {
    const bool sliding = type == "sliding_attention";
    if (!sliding && type != "full_attention" && type != "attention")
      config.refuse("layer_types", "the types are full_attention and sliding_attention");
    if (sliding && window == 0) config.refuse("layer_types", "no sliding_window is in use");
    windows.push_back(sliding ? window : 0);
  }
  return windows;
}

namespace detail {

/// The layers that the list `key` calls `type`. It may call the rest only `other`.
inline std::vector<size_t> layers_of_type(const Config& config, std::string_view key, size_t layers,
                                          std::string_view type, std::string_view other) {
  const auto types = config.get<std::vector<std::string>>(key);
  if (types.size() != layers) config.refuse(key, concat("the model has ", layers, " layers"));
  std::vector<size_t> found;
  for (size_t layer = 0; layer < layers; ++layer) {
    if (types[layer] != type && types[layer] != other)
      config.refuse(key, concat("the types are ", type, " and ", other));
    if (types[layer] == type) found.push_back(layer);
  }
  return found;
}

/// Despite its name, "no_rope_layers" has a 1 for each layer that does rotate.
inline bool layer_rotates(const Config& config, size_t layer) {
  const auto listed = config.get<std::vector<size_t>>("no_rope_layers", {});
  if (listed.empty()) return (layer + 1) % config.count("no_rope_layer_interval", 4) != 0;
  if (layer >= listed.size() || listed.size() > max_layers)
    config.refuse("no_rope_layers", "it needs a 0 or a 1 for each layer");
  return listed[layer] != 0;
}

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
