#include <cstring>

#include "cli/helpers.hpp"
#include "support/samples.hpp"

namespace cli_test {

TEST_CASE("generate prints text, or a line of JSON for each prompt in order") {
  CHECK(output_of(on_reciter("generate", {"--prompt", "a"})) == "bcde\n");
  CHECK(output_of(on_reciter("generate", {"--prompt", "a", "--prompt", "d", "--tp", "3", "--dtype", "int4"})) ==
        "bcde\ne\n");
  CHECK(json_lines(on_reciter("generate", {"--prompt", "a", "--set", "eos_token_id=99", "--json"}))[0].at("ids") ==
        Json{98, 99});
  CHECK(output_of(on_reciter("generate", {"--prompt-file", "-", "--stop", "x", "--stop", "de"}), "a") == "bc\n");
  CHECK(json_lines(on_reciter("generate", {"--ids", "1,97", "--ids", "[100]", "--max-new-tokens", "3", "--json"})) ==
        R"([{"ids": [98, 99, 100], "text": "bcd", "finish_reason": "length"},
            {"ids": [101, 256], "text": "e", "finish_reason": "end_token"}])"_json);
  CHECK(json_lines(on_reciter("generate", {"--prompt", "a", "--stop", "c", "--json"})) ==
        R"([{"ids": [98, 99], "text": "b", "finish_reason": "stop_string"}])"_json);
}

TEST_CASE("--draft changes no result, with stop strings and schemas too, and names what cannot draft") {
  support::BigramFolder looping, stranger;
  looping.recite("abcdea");
  looping.save();
  const std::string rows = R"({"prompt": "abcdeabcdea", "max_tokens": 40, "stop": "deab", "logprobs": 1}
{"prompt": "\"abcdeabcdea", "max_tokens": 40, "schema": {"type": "string", "pattern": "^(abcde){3}abd(eabcd){2}$"}}
{"prompt": "abcdeabcdea", "max_tokens": 40, "temperature": 4, "seed": 1, "n": 2, "frequency_penalty": 1}
)";
  const auto results = [&](const std::string& draft, const std::string& ranks) {
    return json_lines({"generate", "--model", looping.path(), "--input", "-", "--draft", draft, "--tp", ranks}, rows);
  };
  const Json expected = results("none", "1");
  CHECK(expected[0].at("text") == "bc");
  CHECK(results("lookup", "3") == expected);
  CHECK(results("int4", "2") == expected);
  CHECK(results(reciter(), "1") == expected);

  std::string tokenizer = support::read_file(stranger.save() / "tokenizer.json");
  std::swap(tokenizer[tokenizer.find(R"(": 97)") + 4], tokenizer[tokenizer.find(R"(": 98)") + 4]);
  support::write_file(stranger / "tokenizer.json", tokenizer);
  check_error(1, on_reciter("generate", {"--prompt", "a", "--draft", stranger.path()}), "token 97 differs");
  check_error(1, on_reciter("generate", {"--prompt", "a", "--draft", "f32"}), "f32 already");
  check_error(2, on_reciter("generate", {"--prompt", "a", "--draft", "int5"}), "--draft: \"int5\" is not");
  check_error(2, on_reciter("bench", {"--draft", "int4"}), "--draft");
}

TEST_CASE("generate names a prompt that cannot run, and finishes the others") {
  const Outcome outcome = run(on_reciter("generate", {"--ids", "100", "--ids", "260", "--ids", "101", "--json"}));
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.err, "error: prompt 2: token id 260"));
  CHECK(outcome.out == R"({"finish_reason":"end_token","ids":[101,256],"text":"e"}
{"error":"prompt 2: token id 260 is outside the model's vocabulary of 260","finish_reason":"error","ids":[],"text":""}
{"finish_reason":"end_token","ids":[256],"text":""}
)");
}

TEST_CASE("generate reports the options that greedy decoding ignores") {
  for (const std::string option : {"--top-p", "--top-k", "--seed"}) {
    CHECK(contains(run(on_reciter("generate", {"--prompt", "a", option, "1"})).err, "(" + option + ")"));
    CHECK(!contains(run(on_reciter("generate", {"--prompt", "a", option, "1", "--temperature", "1"})).err, "greedy"));
  }
}

TEST_CASE("generate takes the model's length unless it is given one, and hints at a chat template") {
  support::BigramFolder folder;
  folder.recite("abcde");
  folder.follow('?', support::BigramFolder::end_of_text);
  support::write_file(folder.save() / "generation_config.json", R"({"max_new_tokens": 2, "eos_token_id": 256})");
  CHECK(output_of({"generate", "--model", folder.path(), "--prompt", "a"}) == "bc\n");
  CHECK(output_of({"generate", "--model", folder.path(), "--prompt", "a", "--max-new-tokens", "3"}) == "bcd\n");

  const auto hints = [&](const std::string& prompt) {
    return contains(run({"generate", "--model", folder.path(), "--prompt", prompt}).err, "add --chat");
  };
  CHECK(!hints("why?"));
  support::write_file(folder / "chat_template.jinja", "{{ messages }}");
  CHECK(hints("why?"));
  CHECK(!hints("a"));
  CHECK(!hints("<|endoftext|>why?"));
}

TEST_CASE("generate needs no tokenizer for ids") {
  support::BigramFolder folder;
  folder.recite("abc");
  std::filesystem::remove(folder.save() / "tokenizer.json");
  CHECK(output_of({"generate", "--model", folder.path(), "--ids", "97", "--max-new-tokens", "2"}) == "98,99\n");
  check_error(1, {"generate", "--model", folder.path(), "--prompt", "a"}, "tokenizer");
}

TEST_CASE("generate takes its sampling options") {
  const auto sample = [](Words options) {
    options.insert(options.end(), {"--prompt", "a", "--max-new-tokens", "9", "--json"});
    return json_lines(on_reciter("generate", options))[0]["ids"];
  };
  const Json greedy = {98, 99, 100, 101, 256}, hot = sample({"--temperature", "9", "--seed", "1"});
  CHECK(hot != greedy);
  CHECK(sample({"--temperature", "9", "--seed", "1", "--tp", "2"}) == hot);
  CHECK(sample({"--temperature", "9", "--seed", "2"}) != hot);
  CHECK(sample({"--temperature", "9", "--top-k", "1"}) == greedy);
  CHECK(sample({"--temperature", "9", "--top-p", "0.01"}) == greedy);
}

TEST_CASE("generate searches with beams, for rows too, and takes languages") {
  const Words two = {"--prompt",         "a", "--beams",          "3", "-n",    "2",
                     "--length-penalty", "0", "--max-new-tokens", "2", "--json"};
  const Json choices = json_lines(on_reciter("generate", two))[0]["choices"];
  CHECK(choices[0]["text"] == "bc");
  CHECK(choices[0]["score"] == doctest::Approx(2 * (5 - std::log(std::exp(5) + 259))));
  CHECK(choices[1]["score"] < choices[0]["score"]);
  const std::string row = R"({"prompt": "a", "num_beams": 3, "n": 2, "length_penalty": 0, "max_tokens": 2})";
  CHECK(json_lines(on_reciter("generate", {"--input", "-"}), row)[0]["choices"] == choices);
  check_error(2, on_reciter("generate", {"--prompt", "a", "--beams", "2", "--temperature", "1"}), "sampling");
  check_error(1, on_reciter("generate", {"--prompt", "a", "--target-language", "de"}), "no target language");
}

TEST_CASE("a prompt arrives as it was typed") {
  for (const std::string prompt :
       {"[1, 2]", "[]", "[[a]]", "a,b", "-x", "--json", "-", "", " a ", "'a'", "\"a\"", "%%", "++", "{}", "a\nb"}) {
    CAPTURE(prompt);
    const Json bytes = Json::array({std::vector<unsigned char>(prompt.begin(), prompt.end())});
    CHECK(json_lines(on_reciter("tokenize", {"--prompt", prompt})) == bytes);
    if (!prompt.empty()) CHECK(json_lines(on_reciter("tokenize", {"--prompt=" + prompt})) == bytes);
  }
  CHECK(json_lines(on_reciter("tokenize", {"--prompt-file", "-"}),
                   "\xEF\xBB\xBF"
                   "a\n") == "[[97, 10]]"_json);
  CHECK(json_lines(on_reciter("tokenize", {"--prompt", "b", "--prompt", "<|endoftext|>"})) == "[[98], [256]]"_json);
}

TEST_CASE("logits writes NumPy's format 1.0") {
  const support::ScratchFolder folder;
  CHECK(output_of(on_reciter("logits", {"--ids", "97,99", "--tp", "2", "--output", folder / "l.npy"})).empty());
  const std::string file = support::read_file(folder / "l.npy");
  REQUIRE(file.starts_with(std::string_view("\x93NUMPY\x01\x00", 8)));
  const std::size_t start =
      10 + static_cast<unsigned char>(file[8]) + std::size_t{256} * static_cast<unsigned char>(file[9]);
  CHECK(file.substr(10).starts_with("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 260), }"));
  CHECK((start % 64 == 0 && file[start - 1] == '\n'));

  std::array<std::array<float, 260>, 2> logits{};
  REQUIRE(file.size() == start + sizeof logits);
  std::memcpy(logits.data(), &file[start], sizeof logits);
  for (std::size_t id = 0; id < 260; ++id) {
    CHECK(logits[0][id] == doctest::Approx(id == 98 ? 5 : 0));
    CHECK(logits[1][id] == doctest::Approx(id == 100 ? 5 : 0));
  }
}

TEST_CASE("perplexity scores windows that do not overlap") {
  std::string text;
  while (text.size() < 600) text += "abcde";
  const double total = std::exp(5.0) + 259;
  // Four tokens in five are the likely one. Windows of 5 leave out the others, and one of 600 takes several steps.
  for (const auto& [context, likely, predicted] : {std::tuple{"5", 480, 480}, {"600", 480, 599}}) {
    const Json report = json_lines(on_reciter("perplexity", {"--file", "-", "--context", context, "--json"}), text)[0];
    CHECK(report.at("tokens") == predicted);
    CHECK(report.at("perplexity").get<double>() == doctest::Approx(total / std::exp(5.0 * likely / predicted)));
  }
  CHECK(output_of(on_reciter("perplexity", {"--file", "-"}), "xy").starts_with("perplexity 260.0"));
}

TEST_CASE("perplexity compares with another model or dtype") {
  // After "a" it is less sure of "b" than the reciter, and after "b" it expects "x".
  struct Other : support::BigramFolder {
    Other() {
      follow('a', 'b', 3);
      follow('b', 'x', 3);
      save(R"("eos_token_id": 256,)");
    }
  } const other;
  const double own_total = std::exp(5.0) + 259, total = std::exp(3.0) + 259, likely = std::exp(3.0) / total;
  const double divergence = std::log(own_total / total) + (likely * (3 - 5) + likely * 3 - 5 / total) / 2;
  const auto against = [](const std::string& name) {
    return on_reciter("perplexity", {"--file", "-", "--against", name, "--json"});
  };
  const Json report = json_lines(against(other.path()), "abc")[0];
  CHECK(report.at("kl_divergence").get<double>() == doctest::Approx(divergence).epsilon(1e-4));
  CHECK(report.at("top1_agreement") == 0.5);
  CHECK(report.at("against_perplexity").get<double>() == doctest::Approx(total / std::exp(1.5)));
  CHECK(json_lines(against("f32"), "abc")[0].at("kl_divergence") == 0);
  CHECK(contains(run(against("f64"), "abc").err, "is not a dtype"));
  CHECK(contains(run(against(support::sample_folder("llama")), "abc").err, "a vocabulary of 101, not 260"));
}

TEST_CASE("shard calibrates on a text or on samples, and the folder loads with no flags") {
  const support::ScratchFolder folder;
  const std::string text = folder / "text.txt", saved = folder / "saved";
  const auto shard = [&](Words options) {
    options.insert(options.end(), {"--output", saved});
    return on_reciter("shard", options);
  };
  support::write_file(text, std::string(300, 'a'));
  for (const Words& options : {Words{"--calibrate", text, "--tokens", "256"}, {"--calibrate", "--tokens", "256"}}) {
    CHECK(output_of(shard(options)).starts_with("calibrated int4"));
    CHECK(output_of({"generate", "--model", saved, "--prompt", "a", "--tp", "3"}) == "bcde\n");
  }
  check_error(1, shard({"--calibrate", "--size", "1K"}), "1024 bytes cannot be met");
  check_error(1, shard({"--calibrate", folder / "absent.txt"}), "absent.txt");
  check_error(2, shard({"--calibrate", "--dtype", "int8"}), "--size");
  check_error(2, shard({"--calibrate", "--column", "body"}), "names none");
  check_error(2, shard({"--size", "1G"}), "--calibrate");
}

TEST_CASE("bench reports each phase that it is not told to skip") {
  const auto bench = [](const std::string& prompt_tokens, const std::string& new_tokens) {
    return json_lines(on_reciter("bench", {"--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens, "--depth", "3",
                                           "--batch", "2", "--repeat", "2", "--json"}))[0];
  };
  const Json report = bench("4", "2");
  for (const char* key :
       {"prefill_tokens_per_s", "decode_tokens_per_s", "ms_per_token", "load_seconds", "peak_memory_bytes"}) {
    CHECK_MESSAGE(report.at(key).get<double>() > 0, key);
  }
  CHECK(report.at("decode_by_rank").size() == report.at("ranks"));
  CHECK(!bench("0", "2").contains("prefill_tokens_per_s"));
  CHECK(!bench("4", "0").contains("decode_tokens_per_s"));
}

TEST_CASE("plan, and bench with random weights, need only a config") {
  const support::ScratchFolder folder;
  support::write_file(folder / "config.json", R"({"model_type": "mixtral", "vocab_size": 101, "hidden_size": 56,
      "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 7, "num_key_value_heads": 7,
      "num_local_experts": 4})");
  const Json plan = json_lines({"plan", "--model", folder.path(), "--tp", "2", "--ep", "2", "--json"})[0];
  CHECK(plan.at("dtype") == "f32");  // As in transformers, where the config names none.
  const Json& ranks = plan.at("ranks");
  REQUIRE(ranks.size() == 2);
  CHECK(ranks[0].at("heads") == Json{0, 1, 2, 3});
  CHECK(ranks[1].at("heads") == Json{4, 5, 6});
  CHECK(ranks[1].at("experts") == Json{2, 3});
  CHECK(ranks[0].at("weight_bytes").get<int>() > 2 * 3 * 56 * 64 * 4);  // Its two experts alone.
  CHECK(ranks[0].at("resident_bytes") == ranks[0].at("weight_bytes"));
  CHECK(contains(output_of({"plan", "--model", folder.path(), "--tp", "2", "--shares", "6,1"}), " 0-5 "));
  CHECK(contains(
      output_of({"bench", "--model", folder.path(), "--random-weights", "--prompt-tokens", "2", "--new-tokens", "2"}),
      "tokens/s"));
}

TEST_CASE("the config of an FP8 or MXFP4 model gives nearly the plan of its weights") {
  for (const char* name : {"fp8-latent-experts", "mxfp4-experts"}) {
    const std::filesystem::path whole = std::filesystem::path(TENSORSHARD_TEST_DATA) / "quantised" / name;
    const support::ScratchFolder folder;
    std::filesystem::copy(whole / "config.json", folder / "config.json");
    const auto bytes = [](const std::string& model) {
      return json_lines({"plan", "--model", model, "--tp", "1", "--json"})[0]["ranks"][0]["weight_bytes"].get<double>();
    };
    CHECK(bytes(folder.path()) == doctest::Approx(bytes(whole)).epsilon(0.1));
  }
}

TEST_CASE("--cache-dtype int8 shrinks the cache") {
  const support::ScratchFolder folder;
  support::write_file(folder / "config.json", R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 192,
      "intermediate_size": 64, "num_hidden_layers": 5, "num_attention_heads": 3})");
  const Json plan = json_lines({"plan", "--model", folder.path(), "--tp", "1", "--cache-dtype", "int8", "--json"})[0];
  CHECK(plan["ranks"][0]["cache_bytes_per_token"] == 5 * 3 * 2 * (64 + 4));  // A float32 scale for each 64 bytes.
  CHECK(output_of(on_reciter("generate", {"--prompt", "a", "--cache-dtype", "int8"})) == "bcde\n");
  check_error(2, on_reciter("plan", {"--cache-dtype", "int4"}), "int8");
  check_error(2, on_reciter("shard", {"--cache-dtype", "int8", "--output", "saved"}), "when you load it");
}

TEST_CASE("plan estimates from the speeds that it is given, in any of their units") {
  const auto plan = [](Words more) {
    more.insert(more.end(), {"--tp", "2", "--estimate", "--bandwidth", "1.5GB/s,500MB/s", "--peak", "2TFLOPS",
                             "--link-latency", "2 ms", "--link-bandwidth", "8Gbit/s"});
    return on_reciter("plan", more);
  };
  const Json report = json_lines(plan({"--batch", "4", "--json"}))[0].at("estimate");
  CHECK(report.at("bandwidth") == Json{1.5e9, 5e8});
  CHECK(report.at("peak") == Json{2e12, 2e12});
  CHECK(report.at("attention_peak") == Json{1e12, 1e12});
  CHECK(report.at("link_bandwidth") == 1e9);
  CHECK(report.at("measured").empty());
  CHECK(report.at("leaves_out_disk") == false);
  // So small a model spends nearly all its time waiting for the link.
  const double waiting = 2e-3 * report.at("decode").at("rounds").get<double>();
  CHECK(report.at("decode_tokens_per_s").get<double>() == doctest::Approx(4 / waiting).epsilon(0.1));
  CHECK(contains(output_of(plan({})), "An estimate"));
  CHECK(contains(output_of(plan({"--resident", "0"})), "stream from disk"));
  CHECK(!json_lines(on_reciter("plan", {"--json"}))[0].contains("estimate"));

  check_error(2, on_reciter("plan", {"--batch", "2"}), "--estimate");
  for (const char* wrong : {"100", "100Gb/s", "0GB/s", "-1GB/s", "infGB/s", "nanGB/s", "GB/s", "1GB/s,"})
    check_error(2, on_reciter("plan", {"--estimate", "--bandwidth", wrong}), "MB/s, GB/s");
  check_error(2, on_reciter("plan", {"--estimate", "--tp", "3", "--peak", "1TFLOPS,2TFLOPS"}), "2 figures for 3 ranks");
  check_error(2, on_reciter("plan", {"--estimate", "--tp", "2", "--threads", "4096"}), "give --bandwidth");
  const support::ScratchFolder folder;
  support::write_file(folder / "config.json", R"({"model_type": "gpt2", "vocab_size": 99, "n_embd": 48, "n_layer": 2,
      "n_head": 6, "n_positions": 600})");
  check_error(2, {"plan", "--model", folder.path(), "--estimate", "--depth", "600"}, "only 600 positions");
}

TEST_CASE("plan measures the speeds that it is not given") {
  const Json report =
      json_lines(on_reciter("plan", {"--tp", "1", "--estimate", "--attention-peak", "1GFLOPS", "--json"}))[0].at(
          "estimate");
  CHECK(report.at("measured") == Json::array({"--bandwidth", "--peak"}));
  CHECK(report.at("attention_peak") == Json::array({1e9}));
  CHECK(report.at("prefill_tokens_per_s").get<double>() > 0);
}

TEST_CASE("info describes the machine and the build") {
  const Json report = json_lines({"info", "--json"})[0];
  CHECK(report.at("usable_cores").get<int>() >= 1);
  CHECK(report.at("numa_nodes").get<int>() >= 1);
  CHECK(contains(report.at("instruction_sets").dump(), report.at("instruction_set").dump()));
  CHECK((report.at("matrix_unit").is_null() || report.at("matrix_unit").at("state") != "wrong"));
  CHECK(report.at("dtypes").size() == 5);
  CHECK(report.at("dtypes").at("f32") == "native");
  CHECK(contains(report.at("families").dump(), "\"Llama\""));
  CHECK(contains(output_of({"info"}), report.at("instruction_set").get<std::string>()));
}

TEST_CASE("shard writes a folder that loads in its own dtype, with its tokenizer") {
  const support::ScratchFolder folder;
  const std::string saved = folder / "saved";
  CHECK(contains(output_of(on_reciter("shard", {"--dtype", "int8", "--tp", "3", "--output", saved})), "3 ranks"));
  CHECK(json_lines({"plan", "--model", saved, "--json"})[0]["dtype"] == "int8");
  CHECK(output_of({"generate", "--model", saved, "--prompt", "a"}) == "bcde\n");
}

TEST_CASE("layers stream from disk, and plan shows what stays") {
  CHECK(output_of(on_reciter("generate", {"--prompt", "a", "--resident", "0"})) == "bcde\n");
  const Json rank = json_lines(on_reciter("plan", {"--tp", "1", "--resident", "0", "--json"}))[0]["ranks"][0];
  CHECK(rank["resident_bytes"].get<std::size_t>() < rank["weight_bytes"].get<std::size_t>());
  check_error(1, on_reciter("generate", {"--prompt", "a", "--max-memory", "1M"}), "the smallest that works");
}

TEST_CASE("merge writes a plain folder") {
  const support::ScratchFolder folder;
  const std::string out =
      output_of({"merge", "--checkpoint", support::data_folder() / "deepspeed/zero2", "--output", folder / "merged"});
  CHECK(contains(out, (folder / "merged").string()));
  CHECK(std::filesystem::file_size(folder / "merged/model.safetensors") > 0);
}

}  // namespace cli_test
