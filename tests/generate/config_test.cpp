// The keys of generation_config.json, against what tests/reference/make_generation.py got from transformers.
#include "generate/helpers.hpp"
#include "support/samples.hpp"
#include "tensorshard/models/t5.hpp"

namespace generate_test {

using Json = nlohmann::json;

struct SampleFolder : support::ScratchFolder {
  SampleFolder(const std::string& name, const Json& settings) {
    support::sample(name).write(path());
    support::write_file(*this / "generation_config.json", settings.dump());
  }
};

Json reference_cases() { return Json::parse(support::read_file(support::data_folder() / "generate/settings.json")); }

/// What one rank generates, which three engines must generate too.
std::vector<Ids> on_any_ranks(const Json& reference, const ts::GenerateOptions& options, size_t seeds) {
  const SampleFolder folder(reference.at("model"), reference.at("settings"));
  const auto run = [&](ts::Engine&& engine) {
    std::vector<Ids> results;
    for (ts::GenerateOptions seeded = options; results.size() < seeds;) {
      seeded.seed = results.size();
      results.push_back(ts::generate(engine, Prompts{reference.at("prompt").get<Ids>()}, seeded)[0].ids);
    }
    return results;
  };
  using Families = ts::AnyOf<Llama, ts::models::T5>;
  const std::vector<Ids> alone = run(ts::Model<Families, ts::f32>(folder.path(), one_thread));
  std::vector<std::vector<Ids>> ranks(3);
  CHECK(support::on_shm_ranks(3, [&](ts::comm::Shm& world) {
          ranks[world.rank()] = run(ts::Model<Families, ts::f32, ts::comm::Shm>(folder.path(), world, one_thread));
        }) == Strings(3));
  CHECK(ranks == std::vector(3, alone));
  return alone;
}

TEST_CASE("each key of generation_config.json gives the ids of transformers, on any ranks") {
  for (const Json& reference : reference_cases()) {
    INFO(reference.at("settings").dump());
    const std::vector<Ids> results =
        on_any_ranks(reference, {.max_new_tokens = 12, .length_from_model = true}, reference.contains("ids") ? 1 : 2);
    if (reference.contains("ids")) CHECK(results[0] == reference.at("ids").get<Ids>());
  }
}

TEST_CASE("each filter of generation_config.json leaves the probabilities of transformers") {
  constexpr int trials = 2000;
  for (const Json& reference : reference_cases()) {
    if (!reference.contains("probabilities")) continue;
    INFO(reference.at("settings").dump());
    ts::Engine engine = open(SampleFolder(reference.at("model"), reference.at("settings")).path());
    const auto prompt = reference.at("prompt").get<Ids>();
    ts::Sequence sequence = engine.new_sequence();
    const std::span<const float> logits = engine.forward(sequence, prompt)[0];
    ts::detail::Sampler sampler(engine.info().rules);
    std::map<ts::TokenId, int> counts;
    for (int seed = 0; seed < trials; ++seed)
      ++counts[sampler.pick({engine.info().sampling}, logits, {prompt, prompt}, seed)];

    CHECK(counts.size() == reference.at("probabilities").size());
    for (const Json& pair : reference.at("probabilities")) {
      const double probability = pair[1], mean = trials * probability;
      CHECK(std::abs(counts[pair[0]] - mean) <= 4.5 * std::sqrt(mean * (1 - probability)));
    }
  }
}

TEST_CASE("the model's length holds only when it is asked for") {
  ts::Engine engine = open(SampleFolder("llama", {{"max_length", 4}}).path());
  CHECK(ts::generate(engine, Prompts{{5}})[0].ids.size() == 128);
  const auto batch = ts::generate(engine, Prompts{{5}, {5, 6, 7, 8}}, {.length_from_model = true});
  CHECK(batch[0].ids.size() == 3);
  CHECK(batch[1].error.starts_with("prompt 2: the model's max_length of 4"));
}

TEST_CASE("a key that cannot be followed is named, and changes nothing") {
  const support::Sample& llama = support::sample("llama");
  const auto warnings_of = [&](const Json& settings) {
    std::string all;
    ts::Options options = one_thread;
    options.on_warning = [&](std::string_view message) {
      if (message.find("generation_config.json") != std::string::npos) all += message;
    };
    ts::Engine engine = ts::load<ts::f32, Llama>(SampleFolder("llama", settings).path(), options);
    CHECK(ts::generate(engine, Prompts{llama.prompt}, {.max_new_tokens = 12})[0].ids == llama.greedy);
    return all;
  };
  const Json unusable = R"({"num_beams": 65, "num_beam_groups": 2, "early_stopping": "soon", "length_penalty": 9,
      "penalty_alpha": 0.6, "guidance_scale": 1.5, "dola_layers": "high",
      "watermarking_config": {"bias": 2}, "token_healing": true, "force_words_ids": [[3]], "constraints": [],
      "num_return_sequences": 2, "cache_implementation": "quantized", "bad_words_ids": [[89], 41], "min_p": 2,
      "sequence_bias": {"41": -9}, "forced_eos_token_id": 101, "no_repeat_ngram_size": -1, "stop_strings": [""],
      "exponential_decay_length_penalty": [1], "suppress_tokens": "89"})"_json;
  const std::string warnings = warnings_of(unusable);
  for (const auto& item : unusable.items()) {
    CHECK_MESSAGE(warnings.find('"' + item.key() + '"') != std::string::npos, item.key());
  }
  CHECK(warnings_of(R"({"num_beams": 1, "penalty_alpha": 0, "guidance_scale": 1, "token_healing": false, "top_p": 0,
      "num_return_sequences": 1, "cache_implementation": "hybrid", "bad_words_ids": null})"_json)
            .empty());
}

}  // namespace generate_test
