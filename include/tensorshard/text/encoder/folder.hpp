// What a model's folder says about using it on whole texts.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/checkpoint/module_list.hpp"
#include "tensorshard/core/progress.hpp"
#include "tensorshard/core/strings.hpp"
#include "tensorshard/layers/task.hpp"
#include "tensorshard/text/encoder/modules.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

struct Folder {
  size_t max_tokens = 0;  ///< 0 if it does not say.
  bool lowercase = false;
  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt;

  std::vector<PoolingMode> pooling;  ///< Their vectors are joined. None leaves the states of the tokens.
  bool pools_prompt = true;
  std::vector<VectorModule> modules;
  bool ends_with_unit = false;
  size_t kept_dimensions = 0;  ///< 0 for all.

  std::string problem_type;
  ScalarFunction relevance = logistic;

  /// A `chosen_pooling` replaces the modules.
  [[gnu::cold]] Folder(const std::filesystem::path& path, Task task, const std::string& chosen_pooling,
                       const WarningCallback& warn) {
    const Config config = config_at(path);
    const Config own = optional_config(path / "config_sentence_transformers.json");
    const auto settings = std::ranges::find_if(
        settings_names, [&](const char* name) { return is_folder(path) && is_present(path / name); });
    if (settings != settings_names.end()) read_text_settings(Config(path / *settings));
    read_prompts(own);
    if (task == Task::classify) read_scoring(config, own);
    if (!chosen_pooling.empty()) {
      choose_pooling(chosen_pooling);
      return;
    }
    kept_dimensions = own.count("truncate_dim", 0);
    const std::vector<ListedModule> listed = listed_modules(path);
    for (const ListedModule& module : listed) add(path, module, task);
    if (task != Task::embed || !pooling.empty()) return;
    if (!listed.empty()) fail<Unsupported>(path / "modules.json", " lists no Pooling: choose a pooling");
    const auto classes = config.get<std::vector<std::string>>("architectures", {});
    const bool causal = !classes.empty() && classes[0].ends_with("ForCausalLM") && config.get("is_causal", true);
    pooling = {causal ? PoolingMode::last : PoolingMode::mean};
    report(warn, concat(path, " has no modules.json, so a vector is ",
                        causal ? "the last token's state" : "the mean of the tokens' states",
                        ": choose a pooling if the model was trained for another"));
  }

 private:
  [[gnu::cold]] static Config optional_config(const std::filesystem::path& file) {
    return is_folder(file.parent_path()) && is_present(file) ? Config(file) : Config::parse("{}", file.string());
  }

  [[gnu::cold]] void read_text_settings(const Config& settings) {
    max_tokens = settings.count("max_seq_length", 0);
    lowercase = settings.get("do_lower_case", false);
    for (const char* key : {"query_length", "document_length", "query_expansion", "tokenizer_name_or_path"}) {
      if (settings.has(key)) settings.refuse(key, "that is not supported");
    }
    for (const char* key : {"processing_kwargs", "processor_kwargs", "tokenizer_args", "config_kwargs", "config_args",
                            "model_kwargs", "model_args"}) {
      for (const std::string& inner : settings.child(key).keys()) {
        if (inner != "trust_remote_code") settings.child(key).refuse(inner, "that is not supported");
      }
    }
    if (settings.child("modality_config").has("message"))
      settings.refuse("modality_config", "putting texts in a chat template is not supported");
  }

  [[gnu::cold]] void read_prompts(const Config& own) {
    const Config named = own.child("prompts");
    for (const std::string& name : named.keys()) prompts[name] = named.get<std::string>(name, "");
    const auto name = own.find<std::string>("default_prompt_name");
    if (name && !prompts.contains(*name)) own.refuse("default_prompt_name", "it is not among the prompts");
    if (name) default_prompt = prompts[*name];
  }

  /// A cross-encoder's activation has had three homes.
  [[gnu::cold]] void read_scoring(const Config& config, const Config& own) {
    problem_type = config.get<std::string>("problem_type", "");
    const Config newer = own.has("activation_fn") ? own : config.child("sentence_transformers");
    relevance = newer.has("activation_fn") ? read_activation(newer, "activation_fn", "")
                                           : read_activation(config, "sbert_ce_default_activation_function", "Sigmoid");
  }

  static std::optional<PoolingMode> mode_named(std::string_view name) {
    const auto found = std::ranges::find(pooling_names, name == "last" ? "lasttoken" : name, &PoolingName::name);
    return found == pooling_names.end() ? std::nullopt : std::optional(found->mode);
  }

  [[gnu::cold]] void choose_pooling(const std::string& name) {
    if (const auto mode = mode_named(name)) pooling = {*mode};
    if (!pooling.empty() || name == "none") return;
    fail<InvalidArgument>("the pooling \"", name,
                          "\" is not none, cls, max, mean, mean_sqrt_len_tokens, weightedmean or last");
  }

  [[gnu::cold]] void read_pooling(const Config& config) {
    pools_prompt = config.get("include_prompt", true);
    for (const std::string& name : config.get<std::vector<std::string>>("pooling_mode", {})) {
      const auto mode = mode_named(name);
      if (!mode || pooling.size() == pooling_names.size()) config.refuse("pooling_mode", "that is no known pooling");
      pooling.push_back(*mode);
    }
    for (const PoolingName& each : pooling_names) {
      if (!config.has("pooling_mode") && config.get(each.flag, false)) pooling.push_back(each.mode);
    }
    if (pooling.empty()) pooling = {PoolingMode::mean};
  }

  [[gnu::cold]] void add(const std::filesystem::path& root, const ListedModule& module, Task task) {
    const auto& [type, path] = module;
    const auto refuse = [&](std::string_view why) {
      fail<Unsupported>(root / "modules.json", " lists the module ", module.type, ", which ", why);
    };
    if (type == "Transformer" && !path.empty()) refuse("must be the folder itself");
    if (type == "Transformer" || type == "Dropout") return;
    if (!is_listed(type, "Pooling Dense LayerNorm Normalize")) refuse("is not supported");
    if (task != Task::embed) refuse("makes embeddings, so the model cannot classify");
    if (pooling.empty() != (type == "Pooling")) refuse("must follow the one Pooling");

    const std::filesystem::path folder = root / path;
    const Config config =
        type == "Normalize" ? optional_config(folder / "config.json") : Config(folder / "config.json");
    for (const char* key : {"module_input_name", "module_output_name"}) {
      if (config.get<std::string>(key, "sentence_embedding") != "sentence_embedding")
        config.refuse(key, "a module can only change the sentence_embedding");
    }
    if (type == "Pooling") read_pooling(config);
    if (type == "Dense") modules.emplace_back(Dense(folder, config));
    if (type == "LayerNorm") modules.push_back(layer_norm(folder, config));
    ends_with_unit = type == "Normalize";
    if (ends_with_unit) modules.emplace_back(make_unit);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence
