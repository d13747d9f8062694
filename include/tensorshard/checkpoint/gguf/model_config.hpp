// The config.json that a GGUF file's metadata stands for.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/vocabulary.hpp"
#include "tensorshard/checkpoint/gguf/weights.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// Under this key, a config lists those of its architecture's keys that it does not follow.
inline constexpr std::string_view unused_keys = "unused_gguf_keys";

[[gnu::cold]] inline void warn_of_unused_keys(const Config& config, const WarningCallback& on_warning) {
  if (!config.has(unused_keys)) return;
  report(on_warning, concat(config.name(), " has settings that are not applied: ",
                            comma_list(config.get<std::vector<std::string>>(unused_keys))));
}

class ConfigMaker {
 public:
  [[gnu::cold]] explicit ConfigMaker(const Contents& contents)
      : contents_(contents),
        mapping_(mapping_of(contents)),
        metadata_(watching(contents.metadata(), own_keys())),
        heads_(metadata_, mapping_),
        config_(parse_json(mapping_.implied, "a GGUF architecture")) {}

  [[gnu::cold]] Json make() && {
    config_["architectures"][0] = std::string(mapping_.model_class);
    config_["model_type"] = std::string(mapping_.model_type);
    for (const char* required : {"embedding_length", "block_count", "context_length", "feed_forward_length"})
      std::ignore = metadata_.count(key(required));
    for (const Renamings list : {mapping_.keys, Renamings(common_keys)}) {
      for (const Renaming& entry : list)
        copy(entry.gguf, config_, published_name(entry.gguf, mapping_.keys, common_keys));
    }
    add_attention();
    add_windows();
    add_rope();
    add_vocabulary();
    for (const std::string& unread : unread_keys(metadata_)) config_[std::string(unused_keys)].push_back(unread);
    return std::move(config_);
  }

 private:
  [[nodiscard]] std::string key(std::string_view name) const { return concat(mapping_.architecture, ".", name); }
  [[nodiscard]] double number(std::string_view name, double fallback) const {
    return metadata_.get(key(name), fallback);
  }
  /// Without noting that the key was read.
  [[nodiscard]] double peek(std::string_view name) const { return contents_.metadata().get(key(name), 0.0); }
  [[nodiscard]] bool has_tensor(std::string_view name) const { return contents_.find_tensor(name) != nullptr; }

  /// Those that could change the result. A value of 0 asks for nothing.
  [[nodiscard, gnu::cold]] std::vector<std::string> own_keys() const {
    std::vector<std::string> keys;
    for (const auto& [name, value] : json_of(contents_.metadata()).get_ref<const Json::object_t&>()) {
      const bool idle = (value.is_number() && value.get<double>() == 0) || name == key("tensor_data_layout") ||
                        (name == key("rope.scaling.finetuned") && value.is_boolean() && value.get<bool>());
      if (name.starts_with(key("")) && !idle) keys.push_back(name);
    }
    return keys;
  }

  [[gnu::cold]] void copy(std::string_view name, Json& object, std::string_view published) const {
    if (!metadata_.has(key(name))) return;
    const Json& value = *find_member(json_of(metadata_), key(name));
    if (!value.is_boolean()) std::ignore = metadata_.get<double>(key(name));  // So that an error names GGUF's key.
    object[std::string(published)] = value;
  }

  [[gnu::cold]] void add_attention() {
    config_["num_attention_heads"] = heads_.queries;
    config_["num_key_value_heads"] = heads_.keys;
    config_["head_dim"] = heads_.size;
    config_["attention_bias"] = has_tensor("blk.0.attn_q.bias") || has_tensor("blk.0.attn_qkv.bias");
    if (has_tensor("blk.0.ffn_gate.bias")) config_["mlp_bias"] = true;
    if (mapping_.layers_of_27b == 0) return;
    const bool by_width = metadata_.count(key("block_count")) == mapping_.layers_of_27b;
    config_["query_pre_attn_scalar"] =
        by_width ? metadata_.count(key("embedding_length")) / heads_.queries : heads_.size;
  }

  [[gnu::cold]] void add_windows() {
    if (number("attention.sliding_window", 0) != 0) copy("attention.sliding_window", config_, "sliding_window");
    if (mapping_.window_period == 0) return;
    const std::string pattern = key("attention.sliding_window_pattern");  // A period, or a flag for each layer.
    const size_t layers = std::min<size_t>(metadata_.count(key("block_count")), 4096);  // No family takes so many.
    std::vector<double> slides(layers);
    if (metadata_.is_object(pattern)) {
      slides = contents_.numbers(pattern);
    } else if (config_.contains("sliding_window")) {
      const size_t period = metadata_.count(pattern, mapping_.window_period);
      for (size_t layer = 0; layer < layers; ++layer) slides[layer] = (layer + 1) % period != 0 ? 1 : 0;
    }
    for (const double flag : slides)
      config_["layer_types"].push_back(std::string(flag != 0 ? "sliding_attention" : "full_attention"));
  }

  [[gnu::cold]] void add_rope() {
    const double theta = number("rope.freq_base", 10000);
    config_["rope_theta"] = theta;
    if (peek("rope.freq_base_swa") == theta) std::ignore = number("rope.freq_base_swa", 0);
    const auto size = static_cast<double>(heads_.size), rotated = number("rope.dimension_count", size);
    const double fraction = rotated / size;  // Readers multiply it again, and round down.
    config_["partial_rotary_factor"] = fraction * size < rotated ? std::nextafter(fraction, 2.0) : fraction;

    const std::string type_key = key("rope.scaling.type");
    const auto type = metadata_.get<std::string>(type_key, "linear");
    if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
      metadata_.refuse(type_key, "the rotary scalings are none, linear, yarn and longrope");
    double factor = number("rope.scaling.factor", number("rope.scale_linear", 1));
    if (type == "none" || factor == 0) factor = 1;
    Json scaling;
    if (has_tensor("rope_freqs.weight") || has_tensor("rope_factors_long.weight") || type == "longrope") {
      if (type == "yarn" && factor != 1) metadata_.refuse(type_key, "YaRN is not combined with a tensor of factors");
      scaling = divided_rope(factor);
    } else if (type == "yarn") {
      scaling = yarn(factor);
    } else if (factor != 1) {
      scaling["rope_type"] = "linear";
      scaling["factor"] = factor;
    }
    if (scaling.is_null()) return;
    if (mapping_.when == "attention.temperature_scale") copy(mapping_.when, scaling, "llama_4_scaling_beta");
    config_["rope_scaling"] = std::move(scaling);
  }

  [[nodiscard, gnu::cold]] Json stretched_rope(const char* type) const {
    Json scaling;
    scaling["rope_type"] = std::string(type);
    scaling["original_max_position_embeddings"] =
        metadata_.count(key("rope.scaling.original_context_length"), metadata_.count(key("context_length")));
    return scaling;
  }

  [[nodiscard, gnu::cold]] Json yarn(double factor) const {
    Json scaling = stretched_rope("yarn");
    scaling["factor"] = factor;
    copy("rope.scaling.yarn_beta_fast", scaling, "beta_fast");
    copy("rope.scaling.yarn_beta_slow", scaling, "beta_slow");
    const auto boost = [&](double strength) { return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1; };
    const double amplitude =
        boost(1) / boost(number("rope.scaling.yarn_log_multiplier", 0)) * number("rope.scaling.attn_factor", 1);
    scaling["attention_factor"] = amplitude;
    // Converters write two unlike settings under this key, and llama.cpp follows neither.
    constexpr std::string_view stated = "rope.scaling.yarn_attn_factor";
    if (std::abs(peek(stated) - amplitude) < 1e-4) std::ignore = number(stated, 0);
    return scaling;
  }

  /// A factor for each frequency is LongRoPE. Llama 3's scaling is the case with the same factors at all lengths.
  [[nodiscard, gnu::cold]] Json divided_rope(double factor) const {
    Json scaling = stretched_rope("longrope");
    const bool alike = has_tensor("rope_freqs.weight");
    scaling["short_factor"] = rope_factors(alike ? "rope_freqs.weight" : "rope_factors_short.weight", factor);
    scaling["long_factor"] = rope_factors(alike ? "rope_freqs.weight" : "rope_factors_long.weight", factor);
    scaling["attention_factor"] = number("rope.scaling.attn_factor", 1);
    scaling["factor"] = number("context_length", 0) / scaling["original_max_position_embeddings"].get<double>();
    return scaling;
  }

  [[nodiscard, gnu::cold]] Json rope_factors(std::string_view name, double scale) const {
    const TensorRecord* record = contents_.find_tensor(name);
    if (record == nullptr || record->shape.size() != 1 || record->shape[0] > std::min(heads_.size, max_json_values))
      fail<FileError>(contents_.path(), " lacks tensor ", name, " with a factor for each rotary frequency");
    std::vector<float> values(record->shape[0]);
    ggml_tensor(record->file, record->offset, type_of(name, *record), record->shape)
        ->read({{0, values.size()}, {0, 1}}, Destination::floats({values.data(), values.size(), 1, 1}));
    Json factors;
    for (const float value : values) factors.push_back(value * scale);
    return factors;
  }

  [[gnu::cold]] void add_vocabulary() {
    const TensorRecord* table = contents_.find_tensor("token_embd.weight");
    if (table == nullptr) fail<FileError>(contents_.path(), " lacks tensor token_embd.weight, so it holds no model");
    const size_t rows = table->shape[0], listed = contents_.list(tokens_key).count;
    for (const size_t stated : {metadata_.count(key("vocab_size"), rows), listed == 0 ? rows : listed}) {
      if (stated == rows) continue;
      fail<FileError>(contents_.path(), " is inconsistent: it has ", stated, " tokens, but an embedding for ", rows);
    }
    config_["vocab_size"] = rows;
    config_["tie_word_embeddings"] = !has_tensor("output.weight");
    config_["pad_token_id"] = nullptr;  // Or transformers would assume the family's.
    for (const char* role : {"bos", "eos"}) {
      const std::optional<size_t> id = stated_token(contents_, role);
      config_[concat(role, "_token_id")] = id ? Json(*id) : Json();
    }
  }

  const Contents& contents_;
  const Mapping& mapping_;
  Config metadata_;  ///< It notes which keys are read.
  Heads heads_;
  Json config_;
};

/// generation_config.json. A file does not say whether to sample, but has settings for it only if its authors do.
[[gnu::cold]] inline Json generation_config(const Contents& contents) {
  constexpr Renaming sampling[] = {{"temp", "temperature"},
                                   {"top_k", "top_k"},
                                   {"top_p", "top_p"},
                                   {"min_p", "min_p"},
                                   {"penalty_repeat", "repetition_penalty"},
                                   {"mirostat", "mirostat"},
                                   {"xtc_probability", "xtc_probability"}};
  Json config = Json::object();
  for (const auto& [name, published] : sampling) {
    const Json* value = find_member(json_of(contents.metadata()), concat("general.sampling.", name));
    if (value == nullptr) continue;
    config[std::string(published)] = *value;
    if (name != "penalty_repeat") config["do_sample"] = true;
  }
  if (const std::optional<size_t> id = stated_token(contents, "bos")) config["bos_token_id"] = *id;
  for (const size_t id : Vocabulary(contents).end_tokens) config["eos_token_id"].push_back(id);
  for (const double id : contents.numbers("tokenizer.ggml.suppress_tokens")) {
    if (id >= 0 && id < max_gguf_list_items) config["suppress_tokens"].push_back(static_cast<size_t>(id));
  }
  return config;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf
