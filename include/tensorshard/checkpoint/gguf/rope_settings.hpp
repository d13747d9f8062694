// A GGUF file's rotary settings, as a config spells them.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/records.hpp"
#include "tensorshard/checkpoint/gguf/settings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// Readers multiply it by `whole` again, and round down.
inline double fraction_of(double part, size_t whole) {
  const auto size = static_cast<double>(whole);
  const double fraction = part / size;
  return fraction * size < part ? std::nextafter(fraction, 2.0) : fraction;
}

/// A tensor of numbers that divide the frequencies.
[[gnu::cold]] inline std::vector<float> rope_factors(const Settings& file, std::string_view name) {
  const TensorRecord* record = file.contents().find_tensor(name);
  if (record == nullptr || record->shape.size() != 1 || record->shape[0] > std::min(file.head_size(), max_json_values))
    fail<FileError>(file.contents().path(), " lacks tensor ", name, " with a factor for each rotary frequency");
  return read_all<float>(*tensor_of(name, *record, 0, record->shape));
}

[[gnu::cold]] inline Json stretched_rope(const Settings& file, const char* type) {
  Json scaling;
  scaling["rope_type"] = std::string(type);
  scaling["original_max_position_embeddings"] =
      file.count("rope.scaling.original_context_length", file.count("context_length"));
  return scaling;
}

[[gnu::cold]] inline Json yarn(const Settings& file, double factor) {
  Json scaling = stretched_rope(file, "yarn");
  scaling["factor"] = factor;
  file.copy("rope.scaling.yarn_beta_fast", scaling, "beta_fast");
  file.copy("rope.scaling.yarn_beta_slow", scaling, "beta_slow");
  const auto boost = [&](double strength) { return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1; };
  const double stated = file.get("rope.scaling.yarn_log_multiplier", 0.0);
  double amplitude = boost(1) / boost(stated);
  if (file.architecture() == "deepseek2" && stated != 0) {  // There it is a tenth, and its boost goes to the scores.
    scaling["mscale"] = scaling["mscale_all_dim"] = static_cast<float>(10 * stated);
    amplitude = 1;
  }
  amplitude *= file.get("rope.scaling.attn_factor", 1.0);
  scaling["attention_factor"] = amplitude;
  // Converters write two unlike settings under this key, and llama.cpp follows neither.
  constexpr std::string_view ambiguous = "rope.scaling.yarn_attn_factor";
  if (std::abs(file.peek(ambiguous) - amplitude) < 1e-4) file.pass_over({ambiguous});
  return scaling;
}

/// A factor for each frequency is LongRoPE. Llama 3's scaling is the case with the same factors at all lengths.
[[gnu::cold]] inline Json divided_rope(const Settings& file, double factor) {
  Json scaling = stretched_rope(file, "longrope");
  const bool alike = file.has_tensor("rope_freqs.weight");
  for (const std::string_view length : {"short", "long"}) {
    for (const float own : rope_factors(file, alike ? "rope_freqs.weight" : concat("rope_factors_", length, ".weight")))
      scaling[concat(length, "_factor")].push_back(own * factor);
  }
  scaling["attention_factor"] = file.get("rope.scaling.attn_factor", 1.0);
  scaling["factor"] = file.get("context_length", 0.0) / scaling["original_max_position_embeddings"].get<double>();
  return scaling;
}

/// The base, and the scaling if there is one.
[[gnu::cold]] inline void describe_frequencies(Settings& file) {
  const double theta = file.get("rope.freq_base", 10000.0);
  file.config["rope_theta"] = theta;
  if (file.peek("rope.freq_base_swa") == theta) file.pass_over({"rope.freq_base_swa"});

  const auto type = file.get<std::string>("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
    file.refuse("rope.scaling.type", "the rotary scalings are none, linear, yarn and longrope");
  double factor = file.get("rope.scaling.factor", file.get("rope.scale_linear", 1.0));
  if (type == "none" || factor == 0) factor = 1;
  Json scaling;
  if (file.has_tensor("rope_freqs.weight") || file.has_tensor("rope_factors_long.weight") || type == "longrope") {
    if (type == "yarn" && factor != 1)
      file.refuse("rope.scaling.type", "YaRN is not combined with a tensor of factors");
    scaling = divided_rope(file, factor);
  } else if (type == "yarn") {
    scaling = yarn(file, factor);
  } else if (factor != 1) {
    scaling["rope_type"] = "linear";
    scaling["factor"] = factor;
  }
  if (!scaling.is_null()) file.config["rope_scaling"] = std::move(scaling);
}

[[gnu::cold]] inline void describe_rope(Settings& file) {
  const size_t size = file.head_size();
  file.config["partial_rotary_factor"] = fraction_of(file.get("rope.dimension_count", static_cast<double>(size)), size);
  describe_frequencies(file);
}

/// Gemma 4's full layers turn only their first pairs, which the file says by dividing the others' frequencies by 1e30.
[[gnu::cold]] inline void describe_proportional_rope(Settings& file) {
  const std::vector<float> factors = rope_factors(file, "rope_freqs.weight");
  const auto still = std::ranges::find_if(factors, [](float factor) { return factor != 1; });
  if (2 * factors.size() != file.head_size() ||
      !std::all_of(still, factors.end(), [](float factor) { return factor > 1e20F; })) {
    fail<Unsupported>(file.contents().path(),
                      ": tensor rope_freqs.weight must leave a head's first pairs as they are, ",
                      "and stop the others");
  }
  for (const std::string_view end : {"", "_swa"}) {
    const std::string rotated = concat("rope.dimension_count", end);
    const size_t size = file.count(concat("attention.key_length", end));
    if (file.count(rotated, size) != size) file.refuse(rotated, "this family's pairs span whole heads");
  }
  Json &full = file.config["rope_parameters"]["full_attention"],
       &sliding = file.config["rope_parameters"]["sliding_attention"];
  full["rope_type"] = "proportional";
  full["rope_theta"] = file.get("rope.freq_base", 1e6);
  full["partial_rotary_factor"] = fraction_of(static_cast<double>(still - factors.begin()), factors.size());
  sliding["rope_type"] = "default";
  sliding["rope_theta"] = file.get("rope.freq_base_swa", 1e4);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
