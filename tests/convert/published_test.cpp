// Families whose published tensors are not those that the graph names.
#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "compiled/families.hpp"
#include "convert/helpers.hpp"
#include "support/state_dict.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"

namespace published_test {

using namespace checkpoint_support;
using support::Sample;

/// Returns the warnings.
std::string check_logits(const Sample& model) {
  const ScratchFolder folder;
  model.write(folder.path());
  std::string warnings;
  ts::Engine engine = compiled::open_engine(
      folder.path(), "f32", {.ranks = 2, .threads = 1, .on_warning = [&](std::string_view text) { warnings += text; }});
  ts::Sequence sequence = engine.new_sequence();
  CHECK(model.errors(engine.forward(sequence, model.ids, ts::Rows::all)).back() < support::f32_error);
  return warnings;
}

TEST_CASE("merge gives a pre-sharded model back the tensors that transformers saved") {
  for (const char* name : {"deepseek-v3", "gemma4-moe", "gpt-oss", "llama4", "granite-hybrid", "qwen3-next"}) {
    CAPTURE(name);
    const ScratchFolder scratch;
    ts::detail::shard_model(support::sample_folder(name), scratch / "sharded", compiled::families(),
                            compiled::kernels("bf16"), {.ranks = 3, .threads = 1});
    ts::merge(scratch / "sharded", scratch / "merged");
    const ts::detail::TensorTable merged = safetensors_at(scratch / "merged/model.safetensors");
    CHECK(merged.tensors().size() == support::sample(name).tensors.size());
    convert_support::check_weights(merged, support::sample(name), "bf16");
  }
}

TEST_CASE("merge says so if it cannot tell how a family publishes its experts") {
  const ScratchFolder scratch;
  ts::detail::shard_model(support::sample_folder("gpt-oss"), scratch / "sharded", compiled::families(),
                          compiled::kernels("bf16"), {.ranks = 1, .threads = 1});
  support::write_file(scratch / "sharded/config.json", R"({"model_type": "own"})");
  std::string warnings;
  ts::merge(scratch / "sharded", scratch / "merged", {.on_warning = [&](std::string_view text) { warnings += text; }});
  CHECK(warnings.find("stay so") != std::string::npos);
  CHECK(safetensors_at(scratch / "merged/model.safetensors").has("model.layers.0.mlp.experts.0.up_proj.weight"));
}

TEST_CASE("the names that transformers 5 has in memory are understood for Granite and Nemotron-H") {
  Sample granite = support::sample("granite-hybrid");
  for (const auto& [from, to] : {std::pair{"moe.input_linear.weight", "moe.experts.gate_up_proj"},
                                 {"moe.output_linear.weight", "moe.experts.down_proj"},
                                 {"router.layer.", "router."}}) {
    granite = support::renamed(std::move(granite), from, to);
  }
  CHECK(check_logits(granite).empty());

  Sample nemotron = support::renamed(support::sample("nemotron-h"), "backbone.", "model.");
  for (const std::string part : {"up_proj", "down_proj"}) {
    const std::string experts = "model.layers.1.mixer.experts.";
    support::SampleTensor& stack = nemotron.tensors[experts + part];
    for (size_t expert = 0; expert < nemotron.config.at("n_routed_experts").get<size_t>(); ++expert) {
      const std::string name = ts::detail::concat(experts, expert, ".", part, ".weight");
      const support::SampleTensor matrix = nemotron.tensors.at(name);
      nemotron.tensors.erase(name);
      stack.shape = {expert + 1, matrix.shape[0], matrix.shape[1]};
      stack.values.insert(stack.values.end(), matrix.values.begin(), matrix.values.end());
    }
  }
  CHECK(check_logits(nemotron).empty());
}

TEST_CASE("towers, layers for further tokens and the keys of sharing layers give no warning, but other tensors do") {
  const auto with = [](const char* sample, std::initializer_list<const char*> names) {
    Sample model = support::sample(sample);
    for (const char* name : names) model.tensors[name] = {{1}, {1}};
    return model;
  };
  CHECK(check_logits(with("gemma4-e", {"model.audio_tower.w", "model.embed_audio.w", "model.embed_vision.w", "mtp.w",
                                       "model.visual.w", "vision_model.w", "model.layers.4.self_attn.k_proj.weight"}))
            .empty());
  Sample deepseek = with("deepseek-v3", {"model.layers.2.eh_proj.weight"});
  CHECK(check_logits(deepseek).find("does not use: model.layers.2.eh_proj") != std::string::npos);
  deepseek.config["num_nextn_predict_layers"] = 1;
  CHECK(check_logits(deepseek).empty());
}

TEST_CASE("a stack or a latent's matrix of another shape is named") {
  const auto check = [](const char* sample, const char* key, size_t value, std::string_view mention) {
    Sample model = support::sample(sample);
    model.config[key] = value;
    check_fails<ts::FileError>([&] { check_logits(model); }, {mention});
  };
  check("deepseek-v3", "v_head_dim", 11, "kv_b_proj.weight has the shape [69, 20], not [72, 20]");
  check("gpt-oss", "intermediate_size", 35, "experts.0.up_proj.weight has the shape [36, 48], not [35, 48]");
}

}  // namespace published_test
