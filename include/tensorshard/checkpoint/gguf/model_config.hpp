// The config.json that a GGUF file's metadata stands for.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/architectures.hpp"
#include "tensorshard/checkpoint/gguf/vocabulary.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// Under this key, a config lists those of its architecture's keys that it does not follow.
inline constexpr std::string_view unused_keys = "unused_gguf_keys";

[[gnu::cold]] inline void warn_of_unused_keys(const Config& config, const WarningCallback& on_warning) {
  if (!config.has(unused_keys)) return;
  report(on_warning, concat(config.name(), " has settings that are not applied: ",
                            comma_list(config.get<std::vector<std::string>>(unused_keys))));
}

[[gnu::cold]] inline void describe_vocabulary(Settings& file) {
  const Contents& contents = file.contents();
  const TensorRecord* table = contents.find_tensor("token_embd.weight");
  if (table == nullptr) fail<FileError>(contents.path(), " lacks tensor token_embd.weight, so it holds no model");
  const size_t rows = table->shape[0], listed = contents.list(tokens_key).count;
  for (const size_t stated : {file.count("vocab_size", rows), listed == 0 ? rows : listed}) {
    if (stated == rows) continue;
    fail<FileError>(contents.path(), " is inconsistent: it has ", stated, " tokens, but an embedding for ", rows);
  }
  file.config["vocab_size"] = rows;
  file.config["tie_word_embeddings"] = !file.has_tensor("output.weight");
  file.config["pad_token_id"] = nullptr;  // Or transformers would assume the family's.
  for (const char* role : {"bos", "eos"}) {
    const std::optional<size_t> id = stated_token(contents, role);
    file.config[concat(role, "_token_id")] = id ? Json(*id) : Json();
  }
}

/// What a family's own function says comes first, then the keys that are copied, then what the architecture implies.
[[gnu::cold]] inline Json model_config(const Contents& contents) {
  Settings file(contents);
  Json& config = file.config;
  const Mapping& mapping = mapping_of(file);
  for (const char* required : {"embedding_length", "context_length", "attention.head_count"})
    std::ignore = file.count(required);
  if (!has_experts(file) && !file.is_list("feed_forward_length")) std::ignore = file.count("feed_forward_length");
  file.pass_over({"tensor_data_layout", "rope.dimension_sections", "n_deepstack_layers"});
  config["architectures"][0] = std::string(mapping.model_class);
  config["num_hidden_layers"] = file.layers();
  config["attention_bias"] = file.any_layer_has("attn_q.bias") || file.any_layer_has("attn_qkv.bias");
  if (file.any_layer_has("ffn_gate.bias")) config["mlp_bias"] = true;
  describe_vocabulary(file);
  mapping.describe(file);

  for (const Renamings list : {mapping.keys, Renamings(common_keys)}) {
    for (const Renaming& entry : list) {
      const std::string published(published_name(entry.gguf, mapping.keys, common_keys));
      config.contains(published) ? file.pass_over({entry.gguf}) : file.copy(entry.gguf, config, published);
    }
  }
  Json implied = parse_json(mapping.implied, "a GGUF architecture");
  config.get_ref<Json::object_t&>().merge(implied.get_ref<Json::object_t&>());
  if (!config.contains("model_type")) config["model_type"] = std::string(mapping.model_type);
  for (const std::string& unread : file.unread()) config[std::string(unused_keys)].push_back(unread);
  return std::move(config);
}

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
