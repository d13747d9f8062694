// The "compression_training" section of a DeepSpeed config. docs/compression.md lists its keys.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/core/progress.hpp"
#include "tensorshard/core/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// One of the techniques that work on modules.
struct Technique {
  Config shared;
  std::vector<Config> groups;
  size_t first_step;  ///< It applies once so many steps are done.
};

class CompressionConfig {
 public:
  /// The file may be a whole config, or only the section. Refuses every key that it does not know.
  [[gnu::cold]] CompressionConfig(const std::filesystem::path& file, const WarningCallback& warn) : section_(file) {
    constexpr std::string_view key = "compression_training";
    if (section_.has(key)) {
      std::vector<std::string> others = section_.keys();
      std::erase(others, key);
      if (!others.empty())
        report(warn, concat("of ", file, " only \"", key, "\" is read, and not ", comma_list(others)));
      section_ = section_.child(key);
    }
    constexpr std::string_view techniques =
        "weight_quantization activation_quantization sparse_pruning row_pruning head_pruning channel_pruning "
        "layer_reduction";
    if (std::ranges::none_of(section_.keys(), [&](const std::string& own) { return is_listed(own, techniques); }))
      fail<FileError>(file, " has no \"", key, "\" with any of: ", techniques);
    allow(section_, techniques);
    allow(layer_reduction(), "enabled keep_number_layer module_name_prefix teacher_layer other_module_name");
    bool any = reduces_layers();
    for (const Keys& keys : known) {
      const Config technique = section_.child(keys.technique), shared = technique.child("shared_parameters");
      allow(technique, "shared_parameters different_groups");
      allow(shared, concat("enabled schedule_offset ", keys.shared));
      allow(shared.child("fp16_mixed_quantize"), "enabled quantize_change_ratio");
      for (const Config& group : groups_of(technique)) {
        allow(group, "params modules related_modules");
        allow(group.child("params"), keys.parameters);
      }
      any = any || shared.get("enabled", false);
    }
    if (const std::optional<Technique> channels = technique("channel_pruning"))
      channels->shared.refuse("enabled", "channels are those of convolutions, which no model here has");
    if (!any) fail<FileError>(file, " enables no technique of compression: set \"enabled\" to true for one");
    if (const std::vector<std::string> idle = idle_keys(); !idle.empty())
      report(warn, concat("in ", file, ", these change nothing: ", comma_list(idle)));
  }

  /// Nothing if it is not enabled.
  [[nodiscard, gnu::cold]] std::optional<Technique> technique(std::string_view name) const {
    const Config own = section_.child(name), shared = own.child("shared_parameters");
    if (!shared.get("enabled", false)) return std::nullopt;
    return Technique{shared, groups_of(own),
                     shared.get<size_t>("schedule_offset", name == "weight_quantization" ? 0 : 1000)};
  }

  [[nodiscard]] Config layer_reduction() const { return section_.child("layer_reduction"); }
  [[nodiscard]] bool reduces_layers() const { return layer_reduction().get("enabled", false); }
  [[nodiscard]] std::string fingerprint() const { return hexadecimal(xxh64(json_of(section_).dump())); }

 private:
  struct Keys {
    std::string_view technique, shared, parameters;
  };
  static constexpr std::array known{
      Keys{"weight_quantization",
           "quantize_groups quantization_type rounding quantize_weight_in_forward quantizer_kernel quantize_verbose "
           "fp16_mixed_quantize",
           "start_bits target_bits quantization_period"},
      Keys{"activation_quantization", "quantization_type range_calibration", "bits"},
      Keys{"sparse_pruning",
           "method schedule_offset_end schedule_offset_stride block_pattern dense_ratio excluded_modules",
           "dense_ratio"},
      Keys{"row_pruning", "method", "dense_ratio"},
      Keys{"head_pruning", "method num_heads", "dense_ratio"},
      Keys{"channel_pruning", "method", "dense_ratio"}};

  static void allow(const Config& object, std::string_view keys) {
    for (const std::string& key : object.keys()) {
      if (!is_listed(key, keys)) object.refuse(key, concat("this key is unknown; those of its place are: ", keys));
    }
  }

  static std::vector<Config> groups_of(const Config& technique) {
    const Config all = technique.child("different_groups");
    std::vector<Config> groups;
    for (const std::string& name : all.keys()) groups.push_back(all.child(name));
    return groups;
  }

  /// Those that ask for something which a run does not do.
  [[nodiscard, gnu::cold]] std::vector<std::string> idle_keys() const {
    std::vector<std::string> keys;
    const auto note = [&](bool idle, const char* key) {
      if (idle && std::ranges::count(keys, key) == 0) keys.emplace_back(key);
    };
    if (const std::optional<Technique> weights = technique("weight_quantization")) {
      const Config& shared = weights->shared;
      const bool in_forward = shared.get("quantize_weight_in_forward", false);
      for (const char* key : {"quantizer_kernel", "quantize_verbose"}) note(shared.get(key, false), key);
      note(in_forward && shared.get<std::string>("rounding", "") == "stochastic",
           "rounding (with quantize_weight_in_forward)");
      for (const Config& group : weights->groups) {
        const Config own = group.child("params");
        note(in_forward && own.count("start_bits", 1) > own.count("target_bits"),
             "start_bits (with quantize_weight_in_forward)");
      }
    }
    if (const std::optional<Technique> sparse = technique("sparse_pruning"))
      note(sparse->shared.has("schedule_offset_end"), "schedule_offset_end");
    if (const std::optional<Technique> heads = technique("head_pruning")) {
      for (const Config& group : heads->groups)
        note(group.has("related_modules"), "related_modules (pruned heads stay as zeros)");
    }
    return keys;
  }

  Config section_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
