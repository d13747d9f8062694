// Models from GGUF files, against transformers on the models that they were converted from.
#include <set>

#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "gguf/helpers.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"
#include "tensorshard/text/chat_template.hpp"

namespace gguf_test {

Json config_of(const Builder& file) { return json_of(ts::detail::config_at(Written(file.bytes()).path)); }

double error_of(const std::vector<float>& logits, const std::string& name) {
  const support::Sample reference{.ids = {0}, .logits = expected().at("logits").at(name).get<std::vector<float>>()};
  return reference.errors({logits.data(), 1, logits.size(), logits.size()})[0];
}

TEST_CASE("every architecture gives transformers' logits without a warning, and the same bits on three ranks") {
  const auto name_of = [](const auto& row) { return ts::detail::concat(row.architecture, " as ", row.model_type); };
  std::set<std::string> covered;
  for (const auto& entry : expected().at("logits").items()) {
    CAPTURE(entry.key());
    const auto warn = [](std::string_view warning) { FAIL_CHECK(std::string(warning)); };
    const std::vector<float> logits = logits_of(open(sample(entry.key()), {.ranks = 1, .on_warning = warn}));
    CHECK(error_of(logits, entry.key()) < support::f32_error);
    CHECK(logits_of(open(sample(entry.key()), {.ranks = 3})) == logits);
    const ts::detail::gguf::Contents contents(sample(entry.key()));
    covered.insert(name_of(mapping_of(ts::detail::gguf::Settings(contents))));
  }
  for (const auto& row : ts::detail::gguf::mappings) {
    // The converter drops Mistral's window, and so makes it a Llama.
    CHECK_MESSAGE((row.model_type == "mistral" || covered.contains(name_of(row))), name_of(row));
  }
}

TEST_CASE(
    "matrices that the converter stacked, transposed, split or reordered run as they are stored, and are sharded so") {
  for (const char* name :
       {"mixtral-q8_0", "gpt2-q8_0", "deepseek2-v3-q8_0", "gpt-oss-q8_0", "granitehybrid-q8_0", "qwen35-q8_0"}) {
    CAPTURE(name);
    const std::vector<float> logits = logits_of(open(sample(name), {.ranks = 1}, "stored"));
    const double error = error_of(logits, name);
    CHECK(error < 0.05);
    CHECK(error > support::f32_error);  // Only packed weights meet rounded activations.
    const support::ScratchFolder scratch;
    ts::detail::shard_model(sample(name), scratch / "sharded", compiled::families(), compiled::kernels("stored"),
                            {.ranks = 2, .threads = 1});
    CHECK(logits_of(open(scratch / "sharded", {.ranks = 2}, "stored")) == logits);
  }
}

TEST_CASE("a model is named by its file in any case, by its first part, or by a folder that has no other") {
  const std::vector<float> whole = logits_of(open(sample("llama-biases")));
  CHECK(logits_of(open(sample("split-00001-of-00003"))) == whole);
  const support::ScratchFolder folder;
  for (const std::string part : {"1", "2", "3"})
    fs::copy_file(sample("split-0000" + part + "-of-00003"), folder / ("m-0000" + part + "-of-00003.GGUF"));
  for (const char* other : {"mmproj-F16.gguf", "._m.gguf", "imatrix.gguf"}) support::write_file(folder / other, "");
  CHECK(logits_of(open(folder.path())) == whole);
  fs::copy_file(sample("llama-biases"), folder / "sha256-0123");
  CHECK(logits_of(open(folder / "sha256-0123")) == whole);
  fs::copy_file(sample("llama"), folder / "other.gguf");
  support::check_fails<ts::FileError>([&] { open(folder.path()); }, {"several", "m-00001-of-00003.GGUF, other.gguf"});
  support::write_file(folder / "config.json", R"({"model_type": "llama"})");
  support::check_fails<ts::FileError>([&] { open(folder.path()); }, {"name the file itself"});
}

TEST_CASE("shard and merge write folders that need the file no more") {
  for (const char* name : {"llama", "qwen2", "gemma3", "gpt2", "llama3", "mixtral-q8_0", "deepseek2-v3-q8_0", "gpt-oss",
                           "gemma4-experts", "granitehybrid", "qwen35-q8_0"}) {
    CAPTURE(name);
    const support::ScratchFolder scratch;
    const fs::path file = sample(name);
    ts::detail::shard_model(file, scratch / "sharded", compiled::families(), compiled::kernels("f32"),
                            {.ranks = 2, .threads = 1});
    CHECK(ts::merge(file, scratch / "merged").kind == "GGUF");
    for (const fs::path& folder : {scratch / "sharded", scratch / "merged"}) {
      CHECK(logits_of(open(folder)) == logits_of(open(file)));
      CHECK(open(folder).info().sampling.end_tokens == open(file).info().sampling.end_tokens);
      REQUIRE(ts::Tokenizer::exists_in(folder) == ts::Tokenizer::exists_in(file));
      if (!ts::Tokenizer::exists_in(file)) continue;
      const std::string text = expected().at("text");
      CHECK(ts::Tokenizer(folder).encode(text) == ts::Tokenizer(file).encode(text));
      CHECK(ts::ChatTemplate(folder).source() == ts::ChatTemplate(file).source());
    }
  }
}

TEST_CASE("the file's sampling settings and all its end tokens are the defaults") {
  const ts::SamplingDefaults stated = open(sample("llama")).info().sampling;
  CHECK(stated.temperature == 0.6F);
  CHECK(stated.top_k == 20);
  CHECK(stated.top_p == 0.9F);
  CHECK(stated.end_tokens == Ids{2, 340, 343});  // </s>, <|im_end|> and <|endoftext|>
  CHECK(open(sample("llama3")).info().sampling.temperature == 0);

  const Written file(Builder()
                         .with("tokenizer.ggml.eos_token_id", count(2))
                         .with("tokenizer.ggml.eot_token_id", count(0))
                         .with("tokenizer.ggml.eom_token_id", count(1))
                         .bytes());
  CHECK(ts::detail::ModelFiles(file.path).json("generation_config.json") == R"({"eos_token_id": [2, 0, 1]})"_json);
}

TEST_CASE("settings that today's converter does not write") {
  const Builder llama;
  CHECK(config_of(llama.with("llama.rope.scale_linear", number(4))).at("rope_scaling") ==
        R"({"rope_type": "linear", "factor": 4})"_json);
  const Builder scaled = llama.with("llama.rope.scaling.factor", number(4));
  CHECK(!config_of(scaled.with("llama.rope.scaling.type", string_value("none"))).contains("rope_scaling"));
  const Json windowed = config_of(llama.with("llama.attention.sliding_window", count(7)));
  CHECK(windowed.at("model_type") == "mistral");
  CHECK(windowed.at("sliding_window") == 7);
  CHECK(config_of(llama.with("llama.expert_count", count(0))) == config_of(llama));
  Builder older = llama;
  older.version = 2;
  CHECK(config_of(older) == config_of(llama));

  const Written unstacked(
      llama.with("llama.expert_count", count(2)).with({"blk.0.ffn_up.1.weight", {32, 1}, 0, 384}).bytes());
  CHECK(ts::detail::gguf::open_weights(ts::detail::gguf::Contents(unstacked.path))
            ->has("model.layers.0.block_sparse_moe.experts.1.w3.weight"));
}

TEST_CASE("Gemma's 27B scales its queries by width over heads") {
  for (const auto& [layers, scalar] : {std::pair{62U, 168}, {48U, 128}}) {
    const Builder gemma = Builder()
                              .with("general.architecture", string_value("gemma3"))
                              .with("gemma3.block_count", count(layers))
                              .with("gemma3.context_length", count(131072))
                              .with("gemma3.embedding_length", count(5376))
                              .with("gemma3.feed_forward_length", count(21504))
                              .with("gemma3.attention.head_count", count(32))
                              .with("gemma3.attention.key_length", count(128));
    CHECK(config_of(gemma).at("query_pre_attn_scalar") == scalar);
  }
}

TEST_CASE("Llama 4 gets what the converter drops from the configs of Scout and Maverick") {
  const Builder llama4 = Builder()
                             .with("general.architecture", string_value("llama4"))
                             .with("llama4.block_count", count(4))
                             .with("llama4.context_length", count(131072))
                             .with("llama4.embedding_length", count(32))
                             .with("llama4.attention.head_count", count(2));
  const Json scout = config_of(llama4.with("llama4.expert_count", count(16)));
  CHECK(scout.at("attention_chunk_size") == 8192);
  CHECK(scout.at("no_rope_layers") == Json{1, 1, 1, 0});
  CHECK(scout.at("use_qk_norm") == true);
  CHECK(config_of(llama4.with("llama4.expert_count", count(128))).at("use_qk_norm") == false);
}

TEST_CASE("keys and tensors that are not used give a warning") {
  std::string bytes = support::read_file(sample("llama3"));
  for (const char* name : {"llama.vocab_size", "output.weight"}) bytes[bytes.find(sized(name)) + 17] = 'X';
  std::string warnings;
  open(Written(bytes).path, {.ranks = 1, .on_warning = [&](std::string_view text) { warnings += text; }});
  CHECK(warnings.find("not applied: llama.vocXb_size") != std::string::npos);
  CHECK(warnings.find("does not use: lm_head.weXght") != std::string::npos);
}

}  // namespace gguf_test
