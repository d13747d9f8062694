// Users' files as the commands take them, and what is given as a model by mistake.
#include <cmath>

#include "cli/helpers.hpp"
#include "support/adapters.hpp"
#include "support/samples.hpp"

namespace cli_test {

TEST_CASE("a prompt comes from a pipe, and a bad file is named") {
  const Words piping{"bash", "-c", R"("$@" --prompt-file <(printf 'a\r\nb'))", "bash", TENSORSHARD_PROGRAM};
  CHECK(run(on_reciter("tokenize", {}), "", "", piping).out == "[97,10,98]\n");
  const support::ScratchFolder folder;
  support::write_file(folder / "latin.txt", "tea\ncaf\xE9");
  check_error(1, on_reciter("generate", {"--prompt-file", folder / "latin.txt"}), "latin.txt, line 2");
  check_error(2, on_reciter("generate", {"--prompt-file", "-", "--prompt-file", "-"}), "standard input");
}

TEST_CASE("perplexity scores each row by itself, with its end token") {
  // Of the five tokens predicted, only the end after "b" is not the likely one.
  for (const auto& [options, rows] : {std::pair<Words, std::string>{{}, "{\"text\": \"ab\"}\r\n{\"text\": \"cde\"}"},
                                      {{}, R"([{"input_ids": [97, 98, 256]}, {"input_ids": [99, 100, 101, 256]}])"},
                                      {{"--format", "csv"}, "id,text\n1,ab\n2,cde\n"},
                                      {{"--column", "body"}, "Body\tid\nab\t1\ncde\t2\n"}}) {
    Words arguments = on_reciter("perplexity", {"--file", "-", "--json"});
    arguments.insert(arguments.end(), options.begin(), options.end());
    const Json report = json_lines(arguments, rows)[0];
    CHECK(report.at("tokens") == 5);
    CHECK(report.at("perplexity").get<double>() == doctest::Approx((std::exp(5.0) + 259) / std::exp(4.0)));
  }
}

TEST_CASE("a padded row has the loss that transformers' logits give its tokens") {
  const support::Sample& llama = support::sample("llama");
  constexpr std::size_t kept = 5;
  double loss = 0;
  for (std::size_t row = 0; row + 1 < kept; ++row) {
    const float* logits = &llama.logits[row * llama.vocabulary()];
    double total = 0;
    for (std::size_t id = 0; id < llama.vocabulary(); ++id) total += std::exp(logits[id]);
    loss += (std::log(total) - logits[llama.ids[row + 1]]) / (kept - 1);
  }
  std::vector<bool> mask(kept, true);
  mask.resize(llama.ids.size());
  const Json steps = json_lines({"train", "--model", support::sample_folder("llama"), "--data", "-", "--output", "run",
                                 "--steps", "1", "--batch", "1", "--dtype", "f32", "--json"},
                                Json{{"input_ids", llama.ids}, {"attention_mask", mask}}.dump());
  CHECK(steps[0].at("loss").get<double>() == doctest::Approx(loss).epsilon(1e-4));
}

TEST_CASE("rows are checked against the model") {
  const support::ScratchFolder folder;
  for (const auto& [row, mention] : {std::pair<Json, std::string>{{{"input_ids", {1, 101}}}, "token id 101"},
                                     {{{"input_ids", {1, -1}}}, "token id -1"},
                                     {{{"input_ids", std::vector<int>(129)}}, "129 tokens"},
                                     {{{"input_ids", {1, 2}}, {"token_type_ids", {0, 0}}}, "token_type_ids"}}) {
    support::write_file(folder / "rows.jsonl", row.dump());
    check_error(1, {"perplexity", "--model", support::sample_folder("gpt2"), "--file", folder / "rows.jsonl"}, mention);
  }
}

TEST_CASE("what is no model is called by its name, before the tokenizer is missed") {
  const support::ScratchFolder folder;
  for (const char* name : {"gguf", "adapter", "clip"}) std::filesystem::create_directory(folder / name);
  support::write_file(folder / "gguf/m.gguf", "GGUF\3");
  support::write_file(folder / "adapter/adapter_config.json", "{}");
  support::write_file(folder / "clip/config.json", R"({"model_type": "clip"})");
  support::write_file(folder / "clip/model.safetensors", "");
  support::write_file(folder / "text.txt", "abc");
  for (const auto& [name, cause] : {std::pair{"gguf/m.gguf", "m.gguf is cut short"},
                                    {"gguf", "m.gguf is cut short"},
                                    {"absent.gguf", "the file"},
                                    {"adapter", "PEFT adapter"},
                                    {"clip", "type \"clip\""},
                                    {"clip/model.safetensors", "is not a folder"},
                                    {"absent", "does not exist"}}) {
    const std::string model = folder / name, text = folder / "text.txt";
    check_error(1, {"generate", "--model", model, "--prompt", "a"}, cause);
    check_error(1, {"perplexity", "--model", model, "--file", text}, cause);
    check_error(1, {"train", "--model", model, "--data", text, "--output", "run"}, cause);
  }
  check_error(1, {"tokenize", "--model", folder / "gguf/m.gguf", "--prompt", "a"}, "m.gguf is cut short");
}

TEST_CASE("an adapter is named, finds its base, is merged, and is never left out in silence") {
  const support::ScratchFolder folder;
  const std::string base = support::sample_folder("llama"), tuned = folder / "tuned", both = folder / "both";
  support::AdapterSample adapter("dora");
  adapter.config["base_model_name_or_path"] = base;
  adapter.save(tuned);
  support::sample("llama").write(both);
  adapter.save(both);
  const auto continued = [](Words words) {
    words.insert(words.begin(), {"generate", "--ids", "5,6,7", "--max-new-tokens", "8", "--dtype", "f32", "--model"});
    return output_of(words);
  };
  const std::string plain = continued({base}), adapted = continued({base, "--adapter", tuned});
  CHECK(adapted != plain);
  CHECK(continued({tuned}) == adapted);
  CHECK(continued({both}) == adapted);
  CHECK(continued({both, "--adapter", "none"}) == plain);
  output_of({"merge", "--checkpoint", tuned, "--output", folder / "merged", "--dtype", "f32"});
  CHECK(continued({folder / "merged"}) == adapted);

  const auto planned = [&](const std::string& model) {
    return json_lines({"plan", "--model", model, "--dtype", "f32", "--tp", "1", "--json"})[0]["ranks"][0];
  };
  const size_t head_bytes =
      adapter.tensors.at("base_model.model.lm_head.base_layer.weight").values.size() * sizeof(float);
  for (const char* key : {"weight_bytes", "resident_bytes"})
    CHECK(planned(both)[key].get<size_t>() > planned(base)[key].get<size_t>() + head_bytes);

  support::write_file(folder / "rows.jsonl", R"({"input_ids": [5, 6, 7]})");
  for (const Words& words :
       {Words{"shard", "--model", both, "--output", "shards"},
        Words{"train", "--model", both, "--data", folder / "rows.jsonl", "--output", "run", "--steps", "1"}}) {
    const Outcome on_base = run(words);
    CHECK(on_base.status == 0);
    CHECK(contains(on_base.err, "ing does not apply"));
  }
  check_error(1, {"shard", "--model", base, "--adapter", tuned, "--output", "shards"}, "sharding does not apply");
  check_error(1, {"bench", "--model", base, "--adapter", folder / "absent"}, "the adapter folder");
  check_error(1, {"bench", "--model", base, "--adapter", base}, "is no PEFT adapter");
  check_error(2, {"bench", "--model", base, "--adapter", "name=" + tuned}, "only serve");
  adapter.config["base_model_name_or_path"] = "/absent/base";
  check_error(1, {"bench", "--model", adapter.save(folder / "lost")}, "/absent/base, which is not here");
}

TEST_CASE("a GGUF file serves as the model, as the draft, and as the start of training") {
  const support::ScratchFolder folder;
  const std::string model = support::data_folder() / "gguf/llama.gguf", text = folder / "text.txt";
  support::write_file(text, "the ranks say yes to the rank");
  const auto on = [](const std::string& source, Words words) {
    words.insert(words.end(), {"--model", source});
    return output_of(words);
  };
  const Words generating{"generate", "--chat", "--prompt", "say yes", "--max-new-tokens", "6", "--temperature", "0"};
  Words drafting = generating;
  drafting.insert(drafting.end(), {"--draft", model});
  CHECK(on(model, drafting) == on(model, generating));
  CHECK(Json::parse(on(model, {"plan", "--json"})).at("family") == "Llama");
  on(model, {"train", "--data", text, "--output", folder / "run", "--steps", "1"});
  const Words tokenizing{"tokenize", "--prompt-file", text};
  CHECK(on(folder / "run", tokenizing) == on(model, tokenizing));
}

TEST_CASE("--help starts with what is required, and spells out choices") {
  const std::string help = output_of({"generate", "--help"});
  CHECK(contains(help, "Required:\n  --model FOLDER|FILE|NAME"));
  CHECK(contains(help, "--sharding exact|megatron"));
  CHECK(help.find("--prompt TEXT") < help.find("--temperature X"));
  CHECK(help.find("--temperature X") < help.find("--comm hybrid|mpi"));
}

}  // namespace cli_test
