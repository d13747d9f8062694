#include "generate/helpers.hpp"

namespace generate_test {

/// Counts from 1 up to 9, and starts again.
struct CountingFolder : BigramFolder {
  CountingFolder() {
    for (ts::TokenId id = 1; id <= 9; ++id) follow(id, id % 9 + 1);
    save();
  }
};

void check_completion(const ts::Completion& completion, const Ids& ids, FinishReason reason) {
  const auto& [own_ids, text, own_reason] = completion;
  CHECK(own_ids == ids);
  CHECK(own_reason == reason);
}

TEST_CASE("each prompt of a batch ends on its own, and tokens are reported as they come") {
  ts::Engine engine = open(CountingFolder().path());
  Prompts seen(3);
  const auto completions =
      ts::generate(engine, Prompts{{1}, {9, 9, 5}, {7}}, {.max_new_tokens = 4, .end_tokens = Ids{7, 2}},
                   [&](const ts::Token& token) { seen.at(token.prompt).push_back(token.id); });
  check_completion(completions[0], {2}, FinishReason::end_token);
  check_completion(completions[1], {6, 7}, FinishReason::end_token);
  check_completion(completions[2], {8, 9, 1, 2}, FinishReason::end_token);
  for (size_t prompt = 0; prompt < 3; ++prompt) CHECK(seen[prompt] == completions[prompt].ids);

  check_completion(ts::generate(engine, Prompts{{1}}, {.max_new_tokens = 3})[0], {2, 3, 4}, FinishReason::length);
  check_completion(ts::generate(engine, Prompts{{1}}, {.max_new_tokens = 0})[0], {}, FinishReason::length);
  CHECK(ts::generate(engine, Prompts{}).empty());
}

TEST_CASE("an empty callback is none") {
  ts::Engine engine = open(CountingFolder().path());
  const std::function<void(const ts::Token&)> empty;
  bool (*const null)(const ts::Token&) = nullptr;
  check_completion(ts::generate(engine, Prompts{{1}}, {.max_new_tokens = 2}, empty)[0], {2, 3}, FinishReason::length);
  check_completion(ts::generate(engine, Prompts{{1}}, {.max_new_tokens = 2}, null)[0], {2, 3}, FinishReason::length);
}

TEST_CASE("end tokens may be an integer, a list or null, and generation_config.json replaces config.json") {
  const CountingFolder folder;
  const auto last_token = [&](std::string_view config, std::string_view generation,
                              const ts::GenerateOptions& options = {}) {
    if (!generation.empty()) support::write_file(folder / "generation_config.json", generation);
    ts::Engine engine = open(folder.save(config));
    return ts::generate(engine, Prompts{{2}}, options)[0].ids.back();
  };
  CHECK(last_token(R"("eos_token_id": 5,)", "") == 5);
  CHECK(last_token(R"("eos_token_id": [8, 6],)", "") == 6);
  CHECK(last_token(R"("eos_token_id": null,)", "", {.max_new_tokens = 10}) == 3);
  CHECK(last_token(R"("eos_token_id": 2,)", R"({"eos_token_id": [2, 7]})") == 7);
  CHECK(last_token(R"("eos_token_id": 3,)", R"({"eos_token_id": 4})") == 4);
  CHECK(last_token(R"("eos_token_id": null,)", R"({"eos_token_id": null})", {.max_new_tokens = 10}) == 3);
  CHECK(last_token(R"("eos_token_id": 4,)", "{}", {.max_new_tokens = 10}) == 3);
  CHECK(last_token("", R"({"eos_token_id": 4})", {.max_new_tokens = 7, .end_tokens = Ids()}) == 9);
}

TEST_CASE("sampling defaults come from generation_config.json, and apply only with do_sample") {
  const CountingFolder folder;
  const auto defaults = [&](std::string_view generation) {
    support::write_file(folder / "generation_config.json", generation);
    return open(folder.path()).info().sampling;
  };
  CHECK(defaults(R"({"temperature": 0.5})").temperature == 0);
  CHECK(defaults(R"({"repetition_penalty": 0})").repetition_penalty == 1);
  const auto bare = defaults(R"({"do_sample": true})");
  CHECK((bare.temperature == 1 && bare.top_k == 50 && bare.top_p == 1 && bare.repetition_penalty == 1));
  const auto own =
      defaults(R"({"do_sample": true, "temperature": 0.5, "top_k": 3, "top_p": 0.25, "repetition_penalty": 2})");
  CHECK((own.temperature == 0.5F && own.top_k == 3 && own.top_p == 0.25F && own.repetition_penalty == 2));
}

TEST_CASE("a seed repeats a completion, alone and in any batch") {
  ts::Engine engine = open(support::LlamaFolder().save());
  const auto sample = [&](const Prompts& prompts, std::optional<std::uint64_t> seed) {
    return ts::generate(engine, prompts, {.max_new_tokens = 20, .temperature = 1, .seed = seed});
  };
  const Ids prompt{5, 6, 7}, alone = sample({prompt}, 1)[0].ids;
  CHECK(sample({{9}, prompt, Ids(70, 2)}, 1)[1].ids == alone);
  CHECK(sample({prompt}, 2)[0].ids != alone);
  const auto unseeded = sample({prompt, prompt}, std::nullopt);
  CHECK(unseeded[0].ids != unseeded[1].ids);
  CHECK(unseeded[0].ids != sample({prompt}, std::nullopt)[0].ids);
}

TEST_CASE("a callback or a stop token cancels what has not ended") {
  ts::Engine engine = open(CountingFolder().path());
  const Prompts prompts{{1}, {4}, {6}};
  std::stop_source source;
  const auto by_callback =
      ts::generate(engine, prompts, {.end_tokens = Ids{2}}, [](const ts::Token& token) { return token.id != 6; });
  const auto by_token =
      ts::generate(engine, prompts, {.end_tokens = Ids{2}, .cancel = source.get_token()}, [&](const ts::Token& token) {
        if (token.id == 6) source.request_stop();
      });
  for (const auto& completions : {by_callback, by_token}) {
    check_completion(completions[0], {2}, FinishReason::end_token);
    check_completion(completions[1], {5, 6}, FinishReason::cancelled);
    check_completion(completions[2], {7}, FinishReason::cancelled);
  }
  check_completion(ts::generate(engine, prompts, {.cancel = source.get_token()})[0], {}, FinishReason::cancelled);
}

TEST_CASE("generation ends at the model's last position") {
  ts::Engine engine =
      open(CountingFolder().save(R"("max_position_embeddings": 5, "rope_scaling": {"type": "dynamic", "factor": 2},)"));
  const auto completions = ts::generate(engine, Prompts{{1, 1, 1}, {1, 1, 1, 1, 1}});
  check_completion(completions[0], {2, 3, 4}, FinishReason::length);
  check_completion(completions[1], {2}, FinishReason::length);
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, Prompts{Ids(6)}); }, {"5 positions"});
}

TEST_CASE("bad prompts and options are refused, and the engine goes on") {
  ts::Engine engine = open(CountingFolder().path());
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, Prompts{{}}); }, {"no tokens"});
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, Prompts{{260}}); }, {"token id 260"});
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, Prompts{{1}}, {.stop = {"a"}}); }, {"tokenizer"});
  CHECK_THROWS_AS(ts::generate(engine, Prompts{{1}}, {}, [](const ts::Token&) { throw std::logic_error("mine"); }),
                  std::logic_error);
  CHECK(ts::generate(engine, Prompts{{1}}, {.max_new_tokens = 2})[0].ids == Ids{2, 3});
}

TEST_CASE("rank 0 decides each token and the end for all") {
  const BigramFolder flat;
  flat.save();
  std::array<ts::Completion, 3> completions;
  std::array<int, 3> calls{};
  const Strings errors = support::on_shm_ranks(3, [&](ts::comm::Shm& world) {
    ShmModel model(flat.path(), world, one_thread);
    completions[world.rank()] = ts::generate(model, Prompts{{1}}, {.temperature = 1},
                                             [&](const ts::Token&) { return ++calls[world.rank()] < 12; })[0];
  });
  CHECK(errors == Strings(3));
  CHECK(calls == std::array{12, 0, 0});
  CHECK(completions[0].ids.size() == 12);
  for (const ts::Completion& completion : completions)
    check_completion(completion, completions[0].ids, FinishReason::cancelled);
}

TEST_CASE("ranks that send only their best tokens draw what one rank draws") {
  const support::LlamaFolder varied;
  const BigramFolder tied;
  const Prompts prompts{{1, 50, 100}, {7}};
  const std::vector<ts::GenerateOptions> cases{
      {.max_new_tokens = 12},
      {.max_new_tokens = 12, .repetition_penalty = 3},
      {.max_new_tokens = 12, .temperature = 2, .top_k = 5, .seed = 1},
      {.max_new_tokens = 12, .temperature = 1, .top_k = 12, .top_p = 0.8, .repetition_penalty = 0.5, .seed = 2},
      {.max_new_tokens = 12, .temperature = 1, .top_k = 100, .seed = 3}};  // Too many to be worth it.
  const auto draw_all = [&](ts::Engine& engine) {
    Prompts drawn;
    for (const ts::GenerateOptions& options : cases) {
      const bool leads = engine.info().rank == 0;  // The others' settings must not matter.
      for (const auto& completion : ts::generate(engine, prompts, leads ? options : ts::GenerateOptions{}))
        drawn.push_back(completion.ids);
    }
    return drawn;
  };
  for (const auto& folder : {varied.save(), tied.save()}) {
    ts::Engine alone = open(folder);
    std::vector<Prompts> drawn(4);
    CHECK(support::on_shm_ranks(4, [&](ts::comm::Shm& world) {
            ShmModel model(folder, world, {.threads = 1, .shares = {1, 20, 9, 4}});  // Rank 0 gets no vocabulary.
            drawn[world.rank()] = draw_all(model);
          }) == Strings(4));
    CHECK(drawn == std::vector(4, draw_all(alone)));
  }
}

TEST_CASE("logits that are not finite on one rank stop generation on all") {
  support::LlamaFolder folder;
  folder.head()(100, 0) = std::numeric_limits<float>::quiet_NaN();
  folder.save();
  for (const std::string& error : support::on_shm_ranks(2, [&](ts::comm::Shm& world) {
         ShmModel model(folder.path(), world, one_thread);
         ts::generate(model, Prompts{{1}});
       })) {
    CHECK(error.find("not finite") != std::string::npos);
  }
}

TEST_CASE("whatever a callback throws on rank 0 frees the other ranks") {
  const CountingFolder folder;
  const auto errors_after = [&](const ts::TokenCallback& on_token) {
    return support::on_shm_ranks(2, [&](ts::comm::Shm& world) {
      ShmModel model(folder.path(), world, one_thread);
      ts::generate(model, Prompts{{1}}, {}, on_token);
    });
  };
  CHECK(errors_after([](const ts::Token&) { throw std::runtime_error("disk full"); })[1].ends_with("disk full"));
  CHECK(errors_after([](const ts::Token&) { throw 1; })[1].find("rank 0") != std::string::npos);
}

}  // namespace generate_test
