// A model's description, with how its authors generate from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/core/progress.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

using Overrides = std::span<const decltype(Options::overrides)::value_type>;

/// As in transformers, generation_config.json replaces all that config.json says about generating. Overrides, which the
/// config already has, replace both.
///
/// A rule that cannot be followed costs only a warning, since the model has other uses than generating.
class GenerationConfig {
 public:
  [[gnu::cold]] GenerationConfig(const std::filesystem::path& folder, const Config& config, const Architecture& model,
                                 Overrides overrides = {}, WarningCallback warn = {})
      : config_(config), model_(model), overrides_(overrides), warn_(std::move(warn)) {
    constexpr std::string_view name = "generation_config.json";
    if (const ModelFiles files(folder); files.has(name)) own_ = files.config(name);
  }

  [[gnu::cold]] [[nodiscard]] SamplingDefaults sampling() const {
    std::int64_t top_k = 50;
    read("top_k", [&](const Config& file, std::string_view key) { top_k = file.get<std::int64_t>(key); });
    return {.temperature = flag("do_sample") ? number("temperature", 0, largest).value_or(1) : 0.0F,
            .top_k = static_cast<size_t>(std::max<std::int64_t>(top_k, 0)),
            .top_p = std::min(number("top_p", 0, largest).value_or(1), 1.0F),
            .repetition_penalty = number("repetition_penalty", tiny, largest).value_or(1),
            .end_tokens = tokens(holder("eos_token_id"), "eos_token_id")};
  }

  /// Where transformers finds none and refuses to generate, it is that of training.
  [[gnu::cold]] [[nodiscard]] TokenId decoder_start() const {
    for (const std::string_view key : {"decoder_start_token_id", "bos_token_id"}) {
      if (const std::vector<TokenId> ids = tokens(holder(key), key); !ids.empty()) return ids[0];
    }
    return training_start();
  }

  /// Training takes these two from whichever file has them.
  [[gnu::cold]] [[nodiscard]] TokenId training_start() const {
    const std::optional<TokenId> start = token_anywhere("decoder_start_token_id");
    return start ? *start : token_anywhere("pad_token_id").value_or(0);
  }
  [[nodiscard]] std::optional<TokenId> training_end() const { return token_anywhere("eos_token_id"); }

  [[gnu::cold]] [[nodiscard]] GenerationRules rules() const {
    warn_of_unsupported();
    GenerationRules rules;
    rules.max_new_tokens = count("max_new_tokens");
    rules.max_length = count("max_length");
    const std::optional<size_t> least = count("min_new_tokens");
    rules.min_new_tokens = least.value_or(0);
    rules.min_length = least ? 0 : count("min_length").value_or(0);
    rules.max_time = number("max_time", 0, largest);
    read("stop_strings", [&](const Config& file, std::string_view key) {
      auto stops = file.get<std::vector<std::string>>(key);
      if (std::ranges::count(stops, "") > 0) file.refuse(key, "a stop string cannot be empty");
      rules.stop_strings = std::move(stops);
    });

    rules.sequence_bias = sequences("sequence_bias", true);
    rules.bad_words_ids = sequences("bad_words_ids", false);
    rules.encoder_repetition_penalty = number("encoder_repetition_penalty", tiny, largest).value_or(1);
    rules.no_repeat_ngram_size = count("no_repeat_ngram_size").value_or(0);
    rules.encoder_no_repeat_ngram_size = count("encoder_no_repeat_ngram_size").value_or(0);
    const bool forces_bos = (!own_ || flag("_from_model_config")) && flag("force_bos_token_to_be_generated");
    rules.forced_bos_token_id = token_list(forces_bos ? "bos_token_id" : "forced_bos_token_id");
    rules.forced_eos_token_id = token_list("forced_eos_token_id");
    rules.suppress_tokens = token_list("suppress_tokens");
    rules.begin_suppress_tokens = token_list("begin_suppress_tokens");
    rules.remove_invalid_values = flag("remove_invalid_values");
    read("exponential_decay_length_penalty", [&](const Config& file, std::string_view key) {
      const auto pair = file.get<std::vector<double>>(key);
      if (pair.size() != 2 || pair[1] <= 0) file.refuse(key, "it should be a start and a positive factor");
      rules.decay_start = pair[0];
      rules.decay_factor = pair[1];
    });

    rules.top_h = number("top_h", tiny, 1);
    rules.min_p = number("min_p", 0, 1).value_or(0);
    rules.typical_p = number("typical_p", tiny, largest).value_or(1);
    rules.epsilon_cutoff = number("epsilon_cutoff", 0, largest).value_or(0);
    rules.eta_cutoff = number("eta_cutoff", 0, largest).value_or(0);
    read_beams(rules);
    return rules;
  }

 private:
  using Json = nlohmann::json;
  static constexpr float tiny = std::numeric_limits<float>::min(), largest = std::numeric_limits<float>::max();

  [[nodiscard]] const Config& model_holder(std::string_view key) const {
    return config_.has(key) ? config_ : model_.config;
  }
  [[nodiscard]] const Config& holder(std::string_view key) const {
    for (const auto& override : overrides_) {
      if (override.first == key) return config_;
    }
    return own_ ? *own_ : model_holder(key);
  }

  /// Calls `reader` if the key has a value.
  [[gnu::cold, gnu::noinline]] void read(std::string_view key,
                                         FunctionRef<void(const Config&, std::string_view key)> reader) const {
    try {
      if (holder(key).has(key)) reader(holder(key), key);
    } catch (const Error& error) {
      report(warn_, concat(error.what(), ", so generation ignores it"));
    }
  }

  [[gnu::cold, gnu::noinline]] [[nodiscard]] bool flag(std::string_view key) const {
    return holder(key).get(key, false);
  }

  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<size_t> count(std::string_view key) const {
    std::optional<size_t> value;
    read(key, [&](const Config& file, std::string_view) { value = file.get<size_t>(key); });
    return value;
  }

  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<float> number(std::string_view key, float least,
                                                                         float most) const {
    std::optional<float> value;
    read(key, [&](const Config& file, std::string_view) {
      const auto stated = file.get<float>(key);
      if (stated < least || stated > most) file.refuse(key, "that is out of range");
      value = stated;
    });
    return value;
  }

  [[gnu::cold, gnu::noinline]] static std::vector<TokenId> tokens(const Config& file, std::string_view key) {
    std::vector<TokenId> ids;
    for (const std::int64_t id : file.get<std::vector<std::int64_t>>(key, {})) {
      if (id >= 0 && id <= std::numeric_limits<TokenId>::max()) ids.push_back(static_cast<TokenId>(id));
    }
    return ids;
  }

  [[gnu::cold]] [[nodiscard]] std::optional<TokenId> token_anywhere(std::string_view key) const {
    const std::vector<TokenId> ids = tokens(own_ && own_->has(key) ? *own_ : model_holder(key), key);
    return ids.empty() ? std::nullopt : std::optional(ids[0]);
  }

  /// Suppressing a token that the model lacks does no harm, but forcing one would leave none to choose.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::vector<TokenId> token_list(std::string_view key) const {
    std::vector<TokenId> ids;
    read(key, [&](const Config& file, std::string_view) {
      std::vector<TokenId> stated = tokens(file, key);
      for (const TokenId id : stated) {
        if (static_cast<size_t>(id) >= model_.vocabulary && !key.ends_with("suppress_tokens"))
          file.refuse(key, "that is outside the vocabulary");
      }
      ids = std::move(stated);
    });
    return ids;
  }

  /// Reads [[ids, bias], ...] if `biased`, and else [ids, ...]. Of two with the same ids, the later holds.
  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::vector<SequenceBias> sequences(std::string_view key,
                                                                                 bool biased) const {
    std::vector<SequenceBias> result;
    read(key, [&](const Config& file, std::string_view) {
      const auto require = [&](bool holds) {
        if (holds) return;
        file.refuse(key, biased ? "each item should be a list of token ids and a number"
                                : "each item should be a list of token ids");
      };
      const auto items_of = [&](const Json& value) -> const Json::array_t& {
        require(value.is_array());
        return value.get_ref<const Json::array_t&>();
      };
      const Json::array_t& items = items_of(*find_member(json_of(file), key));
      std::vector<SequenceBias> all(items.size());
      size_t distinct = 0;
      Json::object_t places;  // A map that is compiled already.
      for (const Json& item : items) {
        SequenceBias sequence{{}, -std::numeric_limits<float>::infinity()};
        if (biased) {
          require(items_of(item).size() == 2 && items_of(item)[1].is_number());
          const auto bias = items_of(item)[1].get<double>();
          if (bias >= -largest) sequence.bias = static_cast<float>(std::min<double>(bias, largest));
        }
        std::string spelling;
        for (const Json& id : items_of(biased ? items_of(item)[0] : item)) {
          require(id.is_number_unsigned() && id.get<size_t>() < model_.vocabulary);
          sequence.ids.push_back(static_cast<TokenId>(id.get<size_t>()));
          spelling += concat(id.get<size_t>(), ",");
        }
        require(!sequence.ids.empty());
        Json& place = places[spelling];
        if (place.is_null()) place = distinct++;
        all[place.get<size_t>()] = std::move(sequence);
      }
      while (all.size() > distinct) all.pop_back();
      result = std::move(all);
    });
    return result;
  }

  [[gnu::cold]] void read_beams(GenerationRules& rules) const {
    read("num_beams", [&](const Config& file, std::string_view key) {
      const auto beams = file.get<size_t>(key);
      if (beams == 0 || beams > most_beams) file.refuse(key, concat("it should be from 1 to ", most_beams));
      rules.num_beams = beams;
    });
    rules.length_penalty = number("length_penalty", -most_length_penalty, most_length_penalty).value_or(1);
    read("early_stopping", [&](const Config& file, std::string_view key) {
      const Json& value = *find_member(json_of(file), key);
      if (!value.is_boolean() && value != "never") file.refuse(key, "it should be true, false or \"never\"");
      using enum EarlyStopping;
      rules.early_stopping = !value.is_boolean() ? never : value.get<bool>() ? when_full : heuristic;
    });
    read("renormalize_logits",
         [&](const Config& file, std::string_view key) { rules.renormalize_logits = file.get<bool>(key); });
  }

  [[gnu::cold]] void warn_of_unsupported() const {
    const auto unsupported = [&](std::string_view key, std::string_view feature, bool asked_for = true) {
      if (!asked_for) return;
      read(key, [&](const Config& file, std::string_view) { file.refuse(key, concat(feature, " is not supported")); });
    };
    unsupported("num_beam_groups", "diverse beam search", count("num_beam_groups") > 1U);
    unsupported("constraints", "constrained beam search");
    unsupported("force_words_ids", "constrained beam search");
    unsupported("penalty_alpha", "contrastive search",
                number("penalty_alpha", 0, largest) > 0.0F && !flag("do_sample"));
    unsupported("dola_layers", "DoLa decoding");
    unsupported("guidance_scale", "classifier-free guidance",
                number("guidance_scale", -largest, largest).value_or(1) != 1);
    unsupported("mirostat", "Mirostat", count("mirostat") > 0U);
    unsupported("xtc_probability", "XTC", number("xtc_probability", 0, 1) > 0.0F);
    unsupported("watermarking_config", "watermarking");
    unsupported("token_healing", "token healing", flag("token_healing"));
    unsupported("num_return_sequences", "more than one completion of a prompt", count("num_return_sequences") > 1U);
    if (model_.hears()) {
      unsupported("num_beams", "beam search on speech", count("num_beams") > 1U);
      unsupported("do_sample", "sampling on speech", flag("do_sample"));
      unsupported("repetition_penalty", "a penalty on speech",
                  number("repetition_penalty", 0, largest).value_or(1) != 1);
      unsupported("no_repeat_ngram_size", "a ban on speech", count("no_repeat_ngram_size") > 0U);
      for (const char* key : {"bad_words_ids", "sequence_bias"}) unsupported(key, "a bias on speech");
    }
    read("cache_implementation", [](const Config& file, std::string_view key) {
      if (file.get<std::string>(key) == "quantized") file.refuse(key, "a quantised cache is not supported");
    });
  }

  const Config& config_;
  const Architecture& model_;
  Overrides overrides_;
  WarningCallback warn_;
  std::optional<Config> own_;
};

[[gnu::cold]] inline ModelInfo describe_model(const std::filesystem::path& folder, const Config& config,
                                              const Architecture& model, Overrides overrides = {},
                                              const WarningCallback& warn = {}) {
  const GenerationConfig generation(folder, config, model, overrides, warn);
  const bool has_encoder = model.encoder_layers > 0;
  return {.family = std::string(model.name),
          .vocabulary = model.vocabulary,
          .context = model.positions,
          .position_limit = model.position_limit(),
          .has_encoder = has_encoder,
          .decoder_start = has_encoder ? generation.decoder_start() : generation.training_start(),
          .sampling = generation.sampling(),
          .rules = generation.rules()};
}

/// Once the model has been fitted to its task.
[[gnu::cold]] inline void describe_task(const Architecture& model, ModelInfo& info) {
  const TaskHead& head = model.encoder_parts.head;
  info.task = model.task();
  info.head = head.kind;
  info.token_types = model.encoder_parts.types;
  if (head.kind != HeadKind::text && head.kind != HeadKind::token) return;
  const Config names = model.config.child("id2label");
  for (size_t label = 0; label < head.labels; ++label)
    info.labels.push_back(names.get(concat(label), concat("LABEL_", label)));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
