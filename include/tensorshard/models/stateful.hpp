// Readers for the keys that the families with a state share.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/layers/stateful.hpp"
#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Of one of a mixer's projections. The widest that is published has 16384.
inline constexpr size_t most_mixer_features = size_t{1} << 17U;

inline size_t count_up_to(const Config& config, std::string_view key, size_t fallback, size_t most) {
  const size_t count = config.count(key, fallback);
  if (count > most) config.refuse(key, concat("the most is ", most));
  return count;
}

/// A count of heads, each of `size` features.
inline size_t count_heads(const Config& config, std::string_view key, size_t fallback, size_t size) {
  return count_up_to(config, key, fallback, std::min<size_t>(1024, most_mixer_features / size));
}

/// A count of heads of which each serves equally many of `served`.
inline size_t count_shared_heads(const Config& config, std::string_view key, size_t fallback, size_t size,
                                 size_t served) {
  const size_t count = count_heads(config, key, fallback, size);
  if (served % count != 0) config.refuse(key, concat(count, " do not divide the ", served, " heads that read them"));
  return count;
}

/// Whether the list `key` gives `layer` one of the names in `stateful`. It may give the others only attention.
[[gnu::cold]] inline bool has_state(const Config& config, std::string_view key, const Dimensions& model, size_t layer,
                                    std::initializer_list<std::string_view> stateful) {
  const auto types = config.get<std::vector<std::string>>(key);
  if (types.size() != model.layers) config.refuse(key, concat("the model has ", model.layers, " layers"));
  if (types[layer] == "full_attention" || types[layer] == "attention") return false;
  if (std::ranges::count(stateful, types[layer]) == 0)
    config.refuse(key, concat("the types are full_attention and ", *stateful.begin()));
  return true;
}

/// A pair of numbers. transformers 5 writes infinity as an object.
[[gnu::cold]] inline StepLimits read_step_limits(const Config& config, std::string_view key) {
  if (!config.has(key)) return {};
  const nlohmann::json& pair = json_of(config).at(std::string(key));
  const bool open = pair.is_array() && pair.size() == 2 && pair[0].is_number() && pair[1].is_object() &&
                    pair[1].contains("__float__") && pair[1].at("__float__") == "Infinity";
  const std::vector<float> limits =
      open ? std::vector{pair[0].get<float>(), StepLimits().most} : config.get<std::vector<float>>(key);
  if (limits.size() != 2 || limits[0] > limits[1]) config.refuse(key, "it must be a least and a greatest step");
  return {limits[0], limits[1]};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
