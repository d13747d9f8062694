// What else a model's folder may hold, and the other names that its tensors may have.
#include "compiled/catalog.hpp"
#include "models/helpers.hpp"
#include "support/state_dict.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"

namespace models_test {
namespace {

using Overrides = std::vector<std::pair<std::string, std::string>>;

struct Folder : support::ScratchFolder {
  explicit Folder(const Sample& model) { model.write(path()); }

  [[nodiscard]] ts::Engine load() const { return compiled::open_engine(path(), "f32", Layout().options()); }

  /// Those about the folder. Loading and sharding must give the same.
  [[nodiscard]] std::string warnings(const Overrides& overrides = {}) const {
    std::string seen;
    ts::Options options = Layout().options();
    options.overrides = overrides;
    options.on_warning = [&](std::string_view message) {
      if (message.find(path().native()) != std::string_view::npos) seen += message;
    };
    compiled::open_engine(path(), "f32", options);
    std::string of_loading = std::exchange(seen, {});
    ts::detail::shard_model(path(), ScratchFolder() / "out", compiled::families(), compiled::kernels("f32"), options);
    CHECK(seen == of_loading);
    return of_loading;
  }
};

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

void check_loads_quietly(const Sample& model) {
  const Folder folder(model);
  CHECK(errors_of(folder.load(), model).back() < f32_error);
  CHECK(folder.warnings() == "");
}

}  // namespace

TEST_CASE("the names of transformers 5's state_dict() give the published model's bits, loaded or sharded") {
  for (const std::string name : {"mixtral", "qwen2-moe", "qwen3-moe", "pythia"}) {
    CAPTURE(name);
    const Sample model = support::as_state_dict(sample(name));
    REQUIRE(std::ranges::any_of(model.tensors, [&](auto& each) { return !sample(name).tensors.contains(each.first); }));
    check_loads_quietly(model);
    const Folder folder(model);
    for (const char* dtype : {"bf16", "f16", "int8"}) {
      for (const Layout& layout : {Layout{2}, Layout{3, megatron}}) {
        const std::vector<float> wanted = logits_of(open(name, layout, dtype), model);
        CHECK(logits_of(compiled::open_engine(folder.path(), dtype, layout.options()), model) == wanted);
        const support::ScratchFolder saved;
        ts::detail::shard_model(folder.path(), saved / "out", compiled::families(), compiled::kernels(dtype),
                                layout.options());
        CHECK(logits_of(compiled::open_engine(saved / "out", dtype, layout.options()), model) == wanted);
      }
    }
  }
}

TEST_CASE("every family loads from inside wrappers, and none has unused tensors") {
  for (const std::string& name : one_of_each_family()) {
    CAPTURE(name);
    check_loads_quietly(support::wrapped(support::as_state_dict(sample(name)), "module._orig_mod."));
  }
  for (const char* wrapper : {"_orig_mod.", "_orig_mod.module.module.", "model.", "_forward_module.student."}) {
    CAPTURE(wrapper);
    check_loads_quietly(support::wrapped(sample("llama"), wrapper));
  }
  check_loads_quietly(support::renamed(sample("llama"), ".mlp.", "._orig_mod._checkpoint_wrapped_module.mlp."));
}

TEST_CASE("a shared embedding may be stored under any one of its names") {
  const Sample head_only = support::renamed(sample("rope-llama3"), "model.embed_tokens.", "lm_head.");
  check_loads_quietly(support::wrapped(head_only, "module."));
  check_loads_quietly(support::renamed(sample("flan-t5"), "shared.", "decoder.embed_tokens."));
}

TEST_CASE("of two models in one file, neither is chosen") {
  Sample both = support::wrapped(sample("llama"), "student.");
  both.tensors.merge(support::wrapped(sample("llama"), "teacher.").tensors);
  support::check_fails<ts::FileError>([&] { open(both); }, {"embed_tokens.weight is missing"});
}

TEST_CASE("unused tensors are reported, but not buffers or copies of the embedding") {
  Sample model = sample("t5");
  for (const char* copy : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"})
    model.tensors[copy] = model.tensors.at("shared.weight");
  model.tensors["h.0.attn.bias"] = {{1, 1, 1, 1}, {1}};
  model.tensors["layers.0.self_attn.rotary_emb.inv_freq"] = {{1}, {1}};
  check_loads_quietly(model);

  model.tensors["decoder.embed_tokens.weight"].values.back() += 1;
  model.tensors["v_head\033[2J"] = {{1}, {1}};
  CHECK(mentions(Folder(model).warnings(), "does not use: decoder.embed_tokens.weight, v_head\\u001b[2J;"));
  CHECK(mentions(Folder(patched("llama", R"({"mlp_bias": false})")).warnings(), "layers.0.mlp.up_proj.bias"));
  CHECK(mentions(Folder(sample("llama")).warnings({{"num_hidden_layers", "1"}}), " more;"));
}

TEST_CASE("a head that differs from the embedding in its last value is kept") {
  Sample tied = sample("rope-llama3");
  support::SampleTensor& embedding = tied.tensors.at("model.embed_tokens.weight");
  tied.config["vocab_size"] = embedding.shape[0] = 3000;  // Several blocks of the comparison.
  embedding.values.resize(3000 * embedding.shape[1]);
  (tied.tensors["lm_head.weight"] = embedding).values.back() = 1;
  Sample untied = tied;
  untied.config["tie_word_embeddings"] = false;
  const std::vector<float> logits = logits_of(open(tied, {2}), tied);
  CHECK(logits.back() != 0);
  CHECK(logits == logits_of(open(untied), untied));
}

TEST_CASE("an override is reported if the config lacks its key and the family does not read it") {
  const Folder llama(patched("llama", R"({"use_cache": true, "eos_token_id": null, "rope_theta": null})"));
  CHECK(mentions(llama.warnings({{"rope_thetta", "5"}}), "\"rope_thetta\" has no effect"));
  CHECK(mentions(llama.warnings({{"rope_scaling.factor", "2"}}), "top-level"));
  CHECK(llama.warnings({{"use_cache", "false"}, {"rope_theta", "5"}, {"eos_token_id", "3"}}) == "");
  const Folder nested(patched("llama", R"({"rope_theta": null, "rope_parameters": {"rope_theta": 100}})"));
  CHECK(mentions(nested.warnings({{"rope_theta", "5"}}), "\"rope_theta\" has no effect"));
  const Folder multimodal(sample("gemma3"));
  CHECK(multimodal.warnings({{"use_bidirectional_attention", "false"}}) == "");
  CHECK(mentions(multimodal.warnings({{"sliding_windows", "4"}}), "sliding_windows"));
}

TEST_CASE("what is not a model folder is refused for what it is") {
  const Folder folder(sample("llama"));
  const auto load = [](const std::filesystem::path& path) { return [path] { compiled::open_engine(path, "f32"); }; };
  support::check_fails<ts::FileError>(load(folder / "absent"), {"absent does not exist"});
  support::check_fails<ts::FileError>(load(folder / "model.safetensors"), {"is not a folder"});

  support::write_file(folder / "adapter_config.json",
                      R"({"peft_type": "LORA", "base_model_name_or_path": "org/base"})");
  support::check_fails<ts::FileError>(load(folder.path()), {"no adapter_model.safetensors"});
  std::filesystem::rename(folder / "config.json", folder / "aside");
  support::check_fails<ts::Unsupported>(load(folder.path()), {"PEFT adapter", "org/base"});
  std::filesystem::remove(folder / "adapter_config.json");
  support::check_fails<ts::FileError>(load(folder.path()), {"config.json is missing"});

  std::filesystem::rename(folder / "model.safetensors", folder / "model.gguf");
  support::check_fails<ts::FileError>(load(folder.path()), {"model.gguf is not a GGUF file"});
  std::filesystem::rename(folder / "aside", folder / "config.json");
  support::check_fails<ts::FileError>(load(folder.path()), {"name the file itself, model.gguf"});

  Sample lora = support::renamed(sample("llama"), "q_proj.", "q_proj.base_layer.");
  lora.tensors["model.layers.0.self_attn.q_proj.lora_A.default.weight"] = {{1}, {1}};
  support::check_fails<ts::Unsupported>([&] { open(lora); }, {"PEFT", "lora_A"});
}

TEST_CASE("a config may name the weights' file, and what macOS leaves in a folder does not matter") {
  const Sample model = patched("llama", R"({"transformers_weights": "tuned.safetensors"})");
  const Folder folder(model);
  std::filesystem::rename(folder / "model.safetensors", folder / "tuned.safetensors");
  for (const char* stray : {"model.safetensors", ".DS_Store", "._config.json", "._model-00001-of-00002.safetensors",
                            "._rank-00000-of-00001.safetensors"})
    support::write_file(folder / stray, "not this");
  CHECK(errors_of(folder.load(), model).back() < f32_error);
  support::check_fails<ts::FileError>([&] { return folder.warnings({{"transformers_weights", "../a.safetensors"}}); },
                                      {"not a file within its folder"});
}

TEST_CASE("a type that cannot be read matters only in a tensor that is used") {
  Sample model = sample("llama");
  model.tensors["a_table"] = {{4}, {1, 2, 3, 4}};
  const Folder folder(model);
  const auto retype = [&](const std::string& name) {
    std::string bytes = support::read_file(folder / "model.safetensors");
    bytes.replace(bytes.find("\"BF16\"", bytes.find(name)), 6, "\"C64\" ");
    support::write_file(folder / "model.safetensors", bytes);
  };
  retype("a_table");
  CHECK(errors_of(folder.load(), model).back() < f32_error);
  CHECK(mentions(folder.warnings(), "a_table"));
  support::check_fails<ts::Unsupported>([&] { ts::merge(folder.path(), support::ScratchFolder() / "out"); },
                                        {"a_table", "C64"});
  retype("model.norm.weight");
  support::check_fails<ts::FileError>([&] { return folder.load(); }, {"model.norm.weight is not float32"});
}

}  // namespace models_test
