// One model, written down in different ways.
#include <clocale>
#include <cstring>
#include <locale>

#include "models/helpers.hpp"

namespace models_test {

TEST_CASE("a config in another spelling gives the same logits") {
  const std::pair<const char*, const char*> spellings[]{
      {"llama", R"({"dtype": "float16"})"},
      {"llama", R"({"torch_dtype": "bfloat16"})"},
      {"llama", R"({"dtype": "int8", "torch_dtype": "float32"})"},
      {"llama", R"({"max_position_embeddings": 10000000})"},
      {"llama", R"({"rope_scaling": {}, "hidden_act": "swish", "pretraining_tp": 2, "partial_rotary_factor": 1.0})"},
      {"mistral-layer-types", R"({"model_type": "ministral"})"},
      {"mixtral", R"({"num_local_experts": null, "num_experts": 5, "router_jitter_noise": 0.1})"},
      {"bloom", R"({"n_embed": null, "hidden_size": 48, "num_attention_heads": null, "n_head": 6})"},
      {"falcon-40b", R"({"hidden_size": null, "n_embed": 72, "num_ln_in_parallel_attn": 2, "multi_query": false})"},
      {"gptj", R"({"n_layer": 7, "num_hidden_layers": 2})"},
      {"t5", R"({"d_kv": null, "head_dim": 12, "d_model": null, "hidden_size": 40, "dense_act_fn": "relu"})"},
      {"mpt", R"({"attn_config": {"alibi": true, "attn_type": "multihead_attention", "prefix_lm": false},
                  "norm_type": "low_precision_layernorm", "learned_pos_emb": true, "no_bias": true, "logit_scale": 1})"},
      {"pythia", R"({"rotary_pct": 0.25, "rotary_emb_base": 10000})"},
      {"qwen2-moe", R"({"sliding_window": 0, "layer_types": ["full_attention", "full_attention"]})"},
      {"rope-linear", R"({"rope_scaling": null, "rope_parameters": {"rope_type": "linear", "factor": 4}})"},
      {"rope-dynamic", R"({"rope_scaling": null, "rope_parameters": {"rope_type": "dynamic", "factor": 2}})"},
      {"rope-long", R"({"rope_scaling": {"type": "su"}})"},
      {"rope-long", R"({"rope_scaling": {"type": "yarn"}})"},
      {"rope-long", R"({"rope_scaling": {"original_max_position_embeddings": 100}})"},
  };
  for (const auto& spelling : spellings) {
    INFO(std::string(spelling.first), " with ", std::string(spelling.second));
    CHECK(worst_error(patched(spelling.first, spelling.second)) < f32_error);
  }
}

TEST_CASE("each rotary scaling is read from rope_parameters, plain or nested by layer type") {
  for (const std::string name : {"rope-linear", "rope-dynamic", "rope-llama3", "rope-yarn", "rope-long"}) {
    CAPTURE(name);
    Json settings = sample(name).config.at("rope_scaling");
    settings["rope_theta"] = sample(name).config.value("rope_theta", 10000.0);
    Sample model = patched(name, R"({"rope_scaling": null, "rope_theta": null})");
    model.config["rope_parameters"] = settings;
    CHECK(worst_error(model) < f32_error);
    model.config["rope_parameters"] = {{"full_attention", settings}, {"sliding_attention", {{"rope_theta", 5}}}};
    model.config["layer_types"] =
        std::vector<std::string>(model.config.at("num_hidden_layers").get<size_t>(), "full_attention");
    CHECK(worst_error(model) < f32_error);
  }
}

TEST_CASE("a tie is resolved in either direction") {
  const std::string table = "model.embed_tokens.weight", head = "lm_head.weight";
  Sample model = sample("rope-llama3");
  REQUIRE(!model.tensors.contains(head));
  model.tensors[head] = model.tensors.at(table);
  CHECK(worst_error(model, {2}) < f32_error);
  model.tensors.erase(table);
  CHECK(worst_error(model, {2}) < f32_error);
}

TEST_CASE("a head of its own is used even though the config ties it") {
  CHECK(worst_error(patched("llama", R"({"tie_word_embeddings": true})"), {2}) < f32_error);
}

TEST_CASE("an untied head is never taken from the embedding") {
  const Sample model = patched("rope-llama3", R"({"tie_word_embeddings": false})");
  support::check_fails<ts::FileError>([&] { open(model); }, {"lm_head.weight is missing"});
}

TEST_CASE("a base model's checkpoint has no prefix") {
  for (const auto& [name, prefix] : {std::pair("bloom", "transformer."), std::pair("opt-350m", "model.")}) {
    Sample model = sample(name);
    model.tensors.clear();
    for (const auto& [stored, tensor] : sample(name).tensors)
      model.tensors[stored.substr(std::strlen(prefix))] = tensor;
    CHECK(worst_error(model) < f32_error);
  }
}

TEST_CASE("Baichuan's variant is inferred from the published sizes") {
  const auto inferred = [](const char* patch) {
    const auto model = architecture_of(patched("baichuan-13b", patch).config);
    return std::pair(model.rotary(), model.normalize_head);
  };
  CHECK(inferred(R"({"hidden_size": 4096, "num_attention_heads": 32, "vocab_size": 64000})") == std::pair(true, false));
  CHECK(inferred(R"({"hidden_size": 4096, "num_attention_heads": 32, "vocab_size": 125696})") == std::pair(true, true));
  CHECK(inferred(R"({"hidden_size": 5120, "num_attention_heads": 40, "vocab_size": 64000})") ==
        std::pair(false, false));
  CHECK(
      inferred(
          R"({"hidden_size": 5120, "num_attention_heads": 40, "vocab_size": 125700, "max_position_embeddings": 4096})") ==
      std::pair(false, true));
}

TEST_CASE("overrides correct a wrong inference about Baichuan") {
  const auto check_override = [](const Sample& misleading, const char* key, const char* value) {
    CHECK(worst_error(misleading) > 0.01);
    const support::ScratchFolder folder;
    misleading.write(folder.path());
    ts::Options options = Layout{2}.options();
    options.overrides = {{key, value}};
    CHECK(errors_of(compiled::open_engine(folder.path(), "f32", options), misleading).back() < f32_error);
  };
  check_override(patched("baichuan-7b", R"({"max_position_embeddings": null})"), "position_embedding", "rotary");
  check_override(patched("baichuan-13b", R"({"max_position_embeddings": 256})"), "position_embedding", "alibi");
  check_override(patched("baichuan2-13b", R"({"norm_head": null})"), "norm_head", "true");
  check_override(patched("baichuan-7b", R"({"z_loss_weight": 0})"), "norm_head", "false");
}

TEST_CASE("a rotary fraction is read alike where the decimal mark is a comma") {
  struct Comma : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
  };
  const support::ScratchFolder folder;
  patched("pythia", R"({"rotary_pct": 0.25})").write(folder.path());
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new Comma));
  if (std::setlocale(LC_NUMERIC, "de_DE.UTF-8") == nullptr)
    MESSAGE("de_DE.UTF-8 is not installed, so only the C++ locale is set");
  CHECK(errors_of(compiled::open_engine(folder.path(), "f32", Layout().options()), sample("pythia")).back() <
        f32_error);
  std::locale::global(before);
}

}  // namespace models_test
