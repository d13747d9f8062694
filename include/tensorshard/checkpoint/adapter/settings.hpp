// What a PEFT adapter's adapter_config.json says.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/adapter/module_pattern.hpp"
#include "tensorshard/checkpoint/config.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class AdapterSettings {
 public:
  /// Refuses every setting that would change the results and is not implemented.
  [[gnu::cold]] explicit AdapterSettings(const std::filesystem::path& file) : config_(file) {
    if (config_.get<std::string>("peft_type") != "LORA")
      config_.refuse("peft_type", "only LORA is supported, which includes rsLoRA and DoRA");
    for (const std::string& key : config_.keys()) {
      if (is_known(key) || !is_set(*find_member(json_of(config_), key))) continue;
      config_.refuse(key, "that is not supported; if it does not change inference, remove it");
    }
    constexpr std::array<std::string_view, 5> plain_starts{"gaussian", "eva", "orthogonal", "mica", "nora"};
    if (config_.is_text("init_lora_weights") &&
        std::ranges::count(plain_starts, config_.get<std::string>("init_lora_weights")) == 0) {
      config_.refuse("init_lora_weights",
                     "such an adapter is for weights that this method has changed; convert it to plain LoRA with PEFT, "
                     "or set this to true if the model holds the changed weights");
    }
    const std::string text = read_file(file);
    rank_patterns_ = patterns_in(text, "rank_pattern");
    alpha_patterns_ = patterns_in(text, "alpha_pattern");
  }

  [[nodiscard]] bool uses_dora() const { return config_.get("use_dora", false); }

  [[nodiscard, gnu::cold]] size_t rank_of(std::string_view module) const {
    const std::string* key = first_match("rank_pattern", rank_patterns_, module);
    return key != nullptr ? config_.child("rank_pattern").count(*key) : config_.count("r", 8);
  }

  /// The factor of BA.
  [[nodiscard, gnu::cold]] float scale_of(std::string_view module) const {
    const std::string* key = first_match("alpha_pattern", alpha_patterns_, module);
    const double alpha =
        key != nullptr ? config_.child("alpha_pattern").get<double>(*key) : config_.get("lora_alpha", 8.0);
    const auto rank = static_cast<double>(rank_of(module));
    return static_cast<float>(alpha / (config_.get("use_rslora", false) ? std::sqrt(rank) : rank));
  }

 private:
  [[gnu::cold]] static bool is_known(std::string_view key) {
    constexpr std::string_view read =
        " peft_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora init_lora_weights ";
    constexpr std::string_view shown_by_tensors =
        " target_modules exclude_modules layers_to_transform layers_pattern modules_to_save modules_to_tie "
        "target_modules_to_tie ensure_weight_tying bias fan_in_fan_out task_type ";
    constexpr std::string_view idle_in_inference =
        " auto_mapping base_model_name_or_path revision peft_version inference_mode runtime_config lora_dropout "
        "megatron_core qalora_group_size velora_config eva_config loftq_config corda_config astra_config "
        "lora_ga_config ";
    return concat(read, shown_by_tensors, idle_in_inference).find(concat(" ", key, " ")) != std::string::npos;
  }

  /// PEFT writes every key, and those of features that are off as null, false or empty.
  static bool is_set(const nlohmann::json& value) { return value.is_boolean() ? value.get<bool>() : !value.empty(); }

  /// In the order of the file, which a `Config` forgets.
  [[nodiscard, gnu::cold]] std::vector<std::string> patterns_in(std::string_view text, std::string_view key) const {
    constexpr size_t most_patterns = 4096;
    std::vector<std::string> patterns = config_.child(key).keys();
    require_at_most(patterns.size(), most_patterns, config_.name(), concat("entries in ", key));
    const auto quoted = [](std::string_view word) {
      std::string spelling = "\"";
      for (const char letter : word) spelling.append(letter == '\\' ? 2 : 1, letter);
      return spelling + '"';
    };
    const size_t start = text.find(quoted(key));
    std::vector<size_t> places;
    for (size_t index = 0; index < patterns.size(); ++index) {
      places.push_back(text.find(quoted(patterns[index]), start));
      for (size_t at = index; at > 0 && places[at - 1] > places[at]; --at) {
        std::swap(places[at - 1], places[at]);
        patterns[at - 1].swap(patterns[at]);
      }
    }
    return patterns;
  }

  [[nodiscard, gnu::cold]] const std::string* first_match(std::string_view key,
                                                          const std::vector<std::string>& patterns,
                                                          std::string_view module) const {
    for (const std::string& pattern : patterns) {
      const std::optional<bool> matches = ModulePattern::matches(pattern, module);
      if (!matches) {
        fail<Unsupported>(config_.name(), ": the regular expression \"", pattern, "\" in ", key,
                          " is malformed or too complex: list the modules by name");
      }
      if (*matches) return &pattern;
    }
    return nullptr;
  }

  Config config_;
  std::vector<std::string> rank_patterns_;
  std::vector<std::string> alpha_patterns_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
