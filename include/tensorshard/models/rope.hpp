// Rotary settings, in the spellings of transformers 4 and 5.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/layer_spec.hpp"
#include "tensorshard/layers/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// What a family assumes where its config is silent.
struct RopeDefaults {
  double theta = 10000;
  /// Of a head's features that are rotated. Without it the family rotates whole heads, and refuses anything else.
  std::optional<double> fraction{};
  std::string_view theta_key = "rope_theta";  ///< The family's own names for the two, at the top of its config.
  std::string_view fraction_key = "partial_rotary_factor";
};

namespace detail {

inline std::vector<float> rope_frequencies(double theta, size_t features) {
  std::vector<float> frequencies(features / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * pair) / static_cast<float>(features));
  }
  return frequencies;
}

/// YaRN's factor on queries and on keys, for a context that is `extension` times as long.
inline double yarn_boost(double extension, double strength) {
  return extension <= 1 ? 1 : 0.1 * strength * std::log(extension) + 1;
}

/// For a family whose config class has rotary settings of its own. `settings` is JSON.
inline Config with_default_rope(const Config& config, std::string_view settings) {
  return config.has("rope_scaling") || config.has("rope_parameters") ? config
                                                                     : config.with("rope_parameters", settings);
}

/// One set of rotary settings, which may lean on keys at the top of the config.
class RopeReader {
 public:
  [[gnu::cold]] RopeReader(const Config& config, const Config& settings, const Dimensions& sizes, RopeDefaults defaults)
      : config_(config), settings_(settings), positions_(sizes.positions) {
    constexpr RopeDefaults common;
    theta_ = settings.has(common.theta_key)
                 ? positive(settings, common.theta_key)
                 : positive(config, config.first_of({defaults.theta_key, common.theta_key}), defaults.theta);
    const bool inside = settings.has(common.fraction_key);
    const Config& holder = inside ? settings : config;
    const std::string_view part =
        inside ? common.fraction_key : config.first_of({defaults.fraction_key, common.fraction_key});
    const double fraction = holder.get(part, defaults.fraction.value_or(1));
    const bool proportional = settings.get<std::string>(settings.first_of({"rope_type", "type"}), "") == "proportional";
    if (!defaults.fraction && !proportional && fraction != 1) holder.refuse(part, "this family rotates whole heads");
    if (fraction < 0 || fraction > 1) holder.refuse(part, "it must be from 0 to 1");
    if (sizes.head_size == 0 && sizes.heads == 0) fail<InvalidArgument>("read_rope needs the heads or their size");
    const size_t head_size = sizes.head_size > 0 ? sizes.head_size : sizes.hidden / sizes.heads;
    const auto turned = static_cast<size_t>(static_cast<double>(head_size) * fraction);
    features_ = proportional ? head_size : turned;
    if (features_ % 2 != 0) fail<Unsupported>(config.name(), " would rotate an odd number of features: ", features_);
    rope_.frequencies = rope_frequencies(theta_, features_);
    // Proportional pairs span the whole head, but only the first of them turn.
    std::ranges::fill(std::span(rope_.frequencies).subspan(turned / 2), 0.0F);
  }

  Rope read() && {
    const std::string_view key = settings_.first_of({"rope_type", "type"});
    const auto kind = settings_.get<std::string>(key, "default");
    if (kind == "linear") {
      stretch([](size_t, double) { return 1.0; }, positive(settings_, "factor"));
    } else if (kind == "proportional") {
      stretch([](size_t, double) { return 1.0; }, positive(settings_, "factor", 1));
    } else if (kind == "dynamic") {
      // Up to there it changes nothing; beyond, it would outdate the cache at each step.
      rope_.base_length = positions_;
    } else if (kind == "llama3") {
      llama3();
    } else if (kind == "longrope" || kind == "su" || (kind == "yarn" && settings_.has("long_factor"))) {
      long_rope();  // Early configs give it the other two names.
    } else if (kind == "yarn") {
      yarn();
    } else if (kind != "default") {
      settings_.refuse(key,
                       "the rotary scalings are default, linear, proportional, dynamic, llama3, yarn and longrope");
    }
    const auto finite = [](float value) { return std::isfinite(value); };
    if (!finite(rope_.amplitude) || !std::ranges::all_of(rope_.frequencies, finite) ||
        !std::ranges::all_of(rope_.long_frequencies, finite)) {
      fail<Unsupported>(config_.name(), " has rotary settings whose frequencies or amplitude are not finite");
    }
    return std::move(rope_);
  }

 private:
  static double positive(const Config& config, std::string_view key, std::optional<double> fallback = {}) {
    const double value = fallback ? config.get(key, *fallback) : config.get<double>(key);
    if (!(value > 0)) config.refuse(key, "it must be positive");
    return value;
  }

  [[nodiscard]] double original_length() const {
    constexpr std::string_view key = "original_max_position_embeddings";
    return static_cast<double>(config_.count(key, settings_.count(key, positions_)));
  }

  [[nodiscard]] double extension() const {
    return positive(settings_, "factor", static_cast<double>(positions_) / original_length());
  }

  /// Moves each frequency `share(pair, frequency)` of the way to frequency / factor.
  template <class Share>
  void stretch(const Share& share, double factor) {
    for (size_t pair = 0; pair < rope_.frequencies.size(); ++pair) {
      const double frequency = rope_.frequencies[pair];
      rope_.frequencies[pair] =
          static_cast<float>(std::lerp(frequency, frequency / factor, std::clamp(share(pair, frequency), 0.0, 1.0)));
    }
  }

  [[gnu::cold]] void llama3() {
    const double low = positive(settings_, "low_freq_factor"), high = positive(settings_, "high_freq_factor");
    if (high < low) settings_.refuse("high_freq_factor", "it must not be below low_freq_factor");
    const double length = original_length();
    stretch(
        [&](size_t, double frequency) { return (high - length * frequency / (2 * std::numbers::pi)) / (high - low); },
        positive(settings_, "factor"));
  }

  [[gnu::cold]] void yarn() {
    const double factor = extension();
    const auto pair_that_turns = [&](double turns) {
      return static_cast<double>(features_) * std::log(original_length() / (2 * std::numbers::pi * turns)) /
             (2 * std::log(theta_));
    };
    double low = pair_that_turns(positive(settings_, "beta_fast", 32)),
           high = pair_that_turns(positive(settings_, "beta_slow", 1));
    if (settings_.get("truncate", true)) low = std::floor(low), high = std::ceil(high);
    low = std::max(low, 0.0), high = std::min(high, static_cast<double>(features_) - 1);
    stretch([&](size_t pair, double) { return (static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low); },
            factor);

    const auto boost = [&](double strength) { return yarn_boost(factor, strength); };
    const double own = settings_.get("mscale", 0.0), all = settings_.get("mscale_all_dim", 0.0);
    rope_.amplitude = static_cast<float>(
        settings_.get("attention_factor", own != 0 && all != 0 ? boost(own) / boost(all) : boost(1)));
  }

  [[gnu::cold]] void long_rope() {
    const auto divided = [&](std::string_view key) {
      const auto factors = settings_.get<std::vector<float>>(key);
      std::vector<float> frequencies = rope_frequencies(theta_, features_);
      if (factors.size() != frequencies.size())
        settings_.refuse(key, concat("it must have ", frequencies.size(), " factors"));
      if (std::ranges::any_of(factors, [](float factor) { return factor <= 0; }))
        settings_.refuse(key, "the factors must be positive");
      for (size_t pair = 0; pair < factors.size(); ++pair) frequencies[pair] /= factors[pair];
      return frequencies;
    };
    for (const std::string_view key : {"short_mscale", "long_mscale"}) {
      if (settings_.has(key)) settings_.refuse(key, "both lengths must share one attention_factor");
    }
    rope_.frequencies = divided("short_factor");
    rope_.long_frequencies = divided("long_factor");
    rope_.base_length = static_cast<size_t>(original_length());
    const double boost = extension() <= 1 ? 1 : std::sqrt(1 + std::log(extension()) / std::log(original_length()));
    rope_.amplitude = static_cast<float>(settings_.get("attention_factor", boost));
  }

  const Config& config_;
  const Config& settings_;
  size_t positions_;
  double theta_ = 0;
  size_t features_ = 0;
  Rope rope_;
};

}  // namespace detail

/// Reads "rope_parameters", or "rope_theta" and "rope_scaling". `sizes` needs its heads and positions.
[[gnu::cold]] inline Rope read_rope(const Config& config, const Dimensions& sizes, RopeDefaults defaults = {}) {
  detail::check_limits(config, sizes);
  const std::string_view key = config.child("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling";
  const Config settings = config.child(key);
  const bool nested = std::ranges::any_of(settings.keys(), [&](const auto& name) { return settings.is_object(name); });
  std::optional<Rope> common;
  const auto types = config.get<std::vector<std::string>>("layer_types", {"full_attention"});
  if (types.size() > detail::max_layers) config.refuse("layer_types", "no model may have so many layers");
  for (const std::string& type : types) {
    if (nested && !settings.is_object(type)) config.refuse(key, detail::concat("it has no settings for ", type));
    const Config own = nested ? settings.child(type) : settings;
    Rope rope = detail::RopeReader(config, own, sizes, defaults).read();
    if (common && *common != rope) config.refuse(key, "all layers must rotate alike");
    common = std::move(rope);
  }
  if (!common) config.refuse("layer_types", "it is empty");
  return *common;
}

/// For a family whose layers with a window rotate otherwise than the rest. Reads the layer's entry of
/// "rope_parameters", or else `theta`; "rope_scaling" holds only for the layers without a window.
[[gnu::cold]] inline Rope read_layer_rope(const Config& config, const Dimensions& sizes, const LayerSpec& layer,
                                          double theta) {
  const Config by_type = config.child("rope_parameters"), scaling = config.child("rope_scaling");
  for (const std::string& type : by_type.keys()) {
    if (by_type.has(type) && !by_type.is_object(type))
      config.refuse("rope_parameters", "it needs an entry for each type of layer");
  }
  const Config own = by_type.child(layer.window > 0 ? "sliding_attention" : "full_attention");
  Config settings = layer.window > 0 || scaling.keys().empty() ? own : scaling;
  if (!settings.has("rope_theta")) settings = settings.with("rope_theta", detail::concat(own.get("rope_theta", theta)));
  return detail::RopeReader(config, settings, sizes, {}).read();
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
