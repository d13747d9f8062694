// What a config says about how its weights were quantised. What is not read is refused here, before any download.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct Quantization {
  enum class Method : std::uint8_t { gptq, awq, compressed_tensors, fp8, bitsandbytes, mxfp4, mlx };

  Method method;
  Config settings;
};

/// The keys under which a config has them. mlx-lm writes both.
inline constexpr std::array<std::string_view, 2> quantization_keys{"quantization", "quantization_config"};

/// Returns the place of the value among `choices`, in any letter case. The first is the default.
[[gnu::cold]] inline size_t require_choice(const Config& settings, std::string_view key,
                                           std::initializer_list<std::string_view> choices) {
  if (!settings.has(key)) return 0;
  const auto* found = std::ranges::find(choices, ascii_lowercase(settings.get<std::string>(key)));
  if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
  std::string listed;
  for (const std::string_view choice : choices) listed += concat(listed.empty() ? "" : ", ", choice);
  settings.refuse(key, concat("only ", listed, choices.size() > 1 ? " are" : " is", " read"));
}

[[gnu::cold]] inline void require_unset(const Config& settings, std::string_view key, std::string_view why) {
  if (!settings.has(key)) return;
  const nlohmann::json& value = *find_member(json_of(settings), key);
  if (value.is_boolean() ? value.get<bool>() : !value.empty()) settings.refuse(key, why);
}

/// Whether zero points are stored one too low.
inline bool is_first_gptq_format(const Config& settings) {
  return require_choice(settings, settings.first_of({"checkpoint_format", "format"}), {"gptq", "gptq_v2"}) == 0;
}

[[gnu::cold]] inline void check_compressed_tensors(const Config& settings) {
  const std::initializer_list<std::string_view> formats{"pack-quantized",  "int-quantized", "float-quantized",
                                                        "naive-quantized", "dense",         "mixed-precision"};
  require_choice(settings, "format", formats);
  require_choice(settings.child("sparsity_config"), "format", {"dense"});
  require_unset(settings, "transform_config", "transformed activations are not supported");
  const Config groups = settings.child("config_groups");
  for (const std::string& name : groups.keys()) {
    if (!groups.is_object(name)) continue;  // A preset.
    require_choice(groups.child(name), "format", formats);
    require_choice(groups.child(name).child("weights"), "strategy", {"tensor", "channel", "group", "block"});
  }
}

/// Nothing for plain weights.
[[gnu::cold]] inline std::optional<Quantization> quantization_of(const Config& config) {
  using enum Quantization::Method;
  const auto* key =
      std::ranges::find_if(quantization_keys, [&](std::string_view each) { return config.is_object(each); });
  if (key == quantization_keys.end()) {
    return config.is_object("text_config") ? quantization_of(config.child("text_config")) : std::nullopt;
  }
  const Config settings = config.child(*key);
  // Only MLX and early versions of bitsandbytes name no method.
  const bool early = settings.has("load_in_4bit") || settings.has("load_in_8bit");
  Quantization::Method method = early ? bitsandbytes : mlx;
  if (settings.has("quant_method")) {
    method = static_cast<Quantization::Method>(require_choice(
        settings, "quant_method", {"gptq", "awq", "compressed-tensors", "fp8", "bitsandbytes", "mxfp4"}));
  } else if (!early && !settings.has("group_size")) {
    config.refuse(*key, "it names no quant_method");
  }

  if (method == gptq) {
    is_first_gptq_format(settings);
    if (const size_t bits = settings.count("bits"); bits != 2 && bits != 4 && bits != 8)
      settings.refuse("bits", "GPTQ is read with 2, 4 or 8 bits");
    require_unset(settings, "is_marlin_format", "Marlin's layout is not read");
    require_unset(settings, "rotation", "rotated activations are not supported");
  } else if (method == awq) {
    require_choice(settings, settings.first_of({"version", "format"}), {"gemm"});
    if (settings.count("bits", 4) != 4) settings.refuse("bits", "AWQ is read with 4 bits");
  } else if (method == compressed_tensors) {
    check_compressed_tensors(settings);
  } else if (method == fp8) {
    require_choice(settings, "fmt", {"e4m3"});
  } else if (method == bitsandbytes) {
    require_unset(settings, "load_in_8bit", "of bitsandbytes' types, only nf4 is read");
    require_choice(settings, "bnb_4bit_quant_type", {"nf4"});
  } else if (method == mlx) {
    require_choice(settings, "mode", {"affine"});
  }
  return Quantization{method, settings};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
