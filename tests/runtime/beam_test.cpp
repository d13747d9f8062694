// Beam search, against what tests/reference/make_generation.py got from transformers.
#include "runtime/service.hpp"
#include "support/samples.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"

namespace runtime_test::beams {

using Json = nlohmann::json;
using Results = std::vector<ts::Completion>;

struct Folder : support::ScratchFolder {
  Folder(const std::string& sample, const Json& settings) {
    support::sample(sample).write(path());
    support::write_file(*this / "generation_config.json", settings.dump());
  }

  [[nodiscard]] ts::Engine load() const { return compiled::open_engine(path(), "f32", {.ranks = 1, .threads = 1}); }
};

Results results_for(ts::Engine& engine, const Ids& prompt, const ts::GenerateOptions& options,
                    const ts::TokenCallback& on_token = {}) {
  return ts::generate(engine, {&prompt, 1}, options, on_token);
}

void check_results(std::span<const ts::Completion> results, const Results& expected) {
  REQUIRE(results.size() == expected.size());
  for (size_t rank = 0; rank < results.size(); ++rank) {
    check_same(results[rank], expected[rank]);
    CHECK(results[rank].score == expected[rank].score);
    CHECK(results[rank].finish_reason == expected[rank].finish_reason);
  }
}

ts::GenerateOptions three_beams(size_t tokens) {
  return {.max_new_tokens = tokens, .end_tokens = Ids(), .n = 2, .logprobs = 1, .beams = 3};
}

TEST_CASE("beams give the results and scores of transformers, as a stream too, and the same bits on any ranks") {
  for (const Json& reference : Json::parse(support::read_file(support::data_folder() / "generate/beams.json"))) {
    INFO(reference.at("model").dump(), reference.at("settings").dump());
    const Folder folder(reference.at("model"), reference.at("settings"));
    const auto prompt = reference.at("prompt").get<Ids>();
    const auto expected = reference.at("ids").get<std::vector<Ids>>();
    const ts::GenerateOptions options{.max_new_tokens = 12, .length_from_model = true, .n = expected.size()};
    ts::Engine engine = folder.load();
    std::vector<Ids> streams(options.n);
    const Results results = results_for(engine, prompt, options,
                                        [&](const ts::Token& token) { streams[token.choice].push_back(token.id); });
    CHECK(streams == expected);
    for (size_t rank = 0; rank < options.n; ++rank) {
      CHECK(results[rank].ids == expected[rank]);
      CHECK(results[rank].score.value_or(0) == doctest::Approx(reference.at("scores")[rank]).epsilon(1e-5));
      const bool ended = std::ranges::count(engine.info().sampling.end_tokens, expected[rank].back()) > 0;
      CHECK(results[rank].finish_reason == (ended ? ts::FinishReason::end_token : ts::FinishReason::length));
    }
    std::vector<Results> ranks(2);
    CHECK(support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
            ts::Engine part = compiled::open_engine(folder.path(), "f32", {.threads = 1}, ts::detail::erase(end));
            ranks[end.rank()] = results_for(part, prompt, end.rank() == 0 ? options : ts::GenerateOptions());
          }) == std::vector<std::string>(2));
    for (const Results& each : ranks) check_results(each, results);
  }
}

TEST_CASE("a search gives the same alone, in a batch, among other requests and after preemption") {
  for_kinds([](const Kind& kind) {
    const std::vector<Ids> prompts{Draws(1).ids(3, vocabulary), Draws(2).ids(70, vocabulary)};
    ts::Engine engine = open(kind);
    const Results alone = results_for(engine, prompts[1], three_beams(16));
    check_results(std::span<const ts::Completion>(ts::generate(engine, prompts, three_beams(16))).last(2), alone);
    CHECK(backend_of(engine).room().free_cache_bytes == backend_of(engine).room().cache_bytes);

    // A beam's logprobs are those that its tokens have in a sequence that was never forked.
    ts::Sequence plain = engine.new_sequence(engine.info().has_encoder ? prompts[1] : Ids());
    Ids pending = engine.info().has_encoder ? Ids{engine.info().decoder_start} : prompts[1];
    float sum = 0;
    for (const ts::TokenLogprobs& token : alone[1].logprobs) {
      const std::span<const float> logits = engine.forward(plain, pending)[0];
      CHECK(token.logprob == logits[static_cast<size_t>(token.id)] - backend_of(engine).log_sum_exp(logits));
      sum += token.logprob;
      pending = {token.id};
    }
    CHECK(alone[1].score == sum / 16);

    ts::Options small = with_cache_for(kind, 512);
    small.cache_bytes += 6 * backend_of(engine).room().state_bytes;
    ts::Engine tight = open(kind, small);
    Service service(tight, {.step_tokens = 23});
    for (size_t other = 0; other < 3; ++other)
      service.submit(Ids(60, static_cast<ts::TokenId>(1 + other)), scored(20, other));
    Ids stream;
    Answer last = service.submit(prompts[1], three_beams(16), [&](const ts::Token& token) {
      if (token.choice == 0) stream.push_back(token.id);
    });
    service.start();
    check_results(last.get(), alone);
    CHECK(stream == alone[0].ids);
    if (std::string_view(kind.name) == "gpt2") CHECK(service.statistics().preemptions > 0);
  });
}

TEST_CASE("a token is announced once every beam has it, and a callback can then cancel the search") {
  ts::Engine engine = Folder("llama", {{"forced_bos_token_id", 9}, {"num_beams", 4}}).load();
  size_t beams_seen = 0;
  const ts::LogitsHook count = [&](IdSpan, std::span<float>) { ++beams_seen; };
  const Results results =
      results_for(engine, {5}, {.n = 2, .on_logits = count}, [](const ts::Token&) { return false; });
  CHECK(beams_seen == 1);
  CHECK(results[0].ids == Ids{9});
  for (const ts::Completion& result : results) CHECK(result.finish_reason == ts::FinishReason::cancelled);
}

TEST_CASE("a sequence that a search continues holds the best result") {
  ts::Engine engine = open(kinds::llama);
  const Ids prompt = Draws(3).ids(9, vocabulary);
  for (ts::TokenId end = 0; end < 20; ++end) {
    const ts::GenerateOptions options{.max_new_tokens = 9, .end_tokens = Ids{end, 20 + end, 40 + end}, .beams = 4};
    ts::Sequence sequence = engine.new_sequence();
    Ids all = prompt;
    for (const ts::TokenId id : ts::generate(engine, sequence, prompt, options).ids) all.push_back(id);
    CHECK(ids_of(sequence) == all);
    CHECK(Ids(all.begin() + 9, all.end()) == results_for(engine, prompt, options)[0].ids);
  }
}

TEST_CASE("a model's beams give way to sampling with a warning, and beams that were asked for are refused") {
  const support::Sample& llama = support::sample("llama");
  ts::Engine engine = Folder("llama", {{"num_beams", 3}}).load(), plain = Folder("llama", Json::object()).load();
  CHECK(results_for(engine, llama.prompt, {.max_new_tokens = 12, .beams = 1})[0].ids == llama.greedy);
  std::string warnings;
  ts::GenerateOptions sampling = scored(12);
  sampling.on_warning = [&](std::string_view message) { warnings += message; };
  check_results(results_for(engine, llama.prompt, sampling), results_for(plain, llama.prompt, scored(12)));
  CHECK(warnings == "the model's 3 beams are not used: they cannot go with sampling at a temperature above 0");

  const auto refused = [&](const ts::GenerateOptions& options, std::string_view mention) {
    check_fails<ts::InvalidArgument>([&] { results_for(engine, llama.prompt, options); }, {mention});
  };
  refused({.temperature = 1, .beams = 2}, "sampling");
  refused({.n = 3, .beams = 2}, "more completions than beams");
  refused({.beams = 0}, "from 1 to 64");
  refused({.length_penalty = 9}, "length penalty");
  refused({.first_token = 101}, "the first token");
  refused({.decoder_start = 1}, "encoder");
  refused({.on_logits = [](IdSpan, std::span<float> all) { std::ranges::fill(all, -INFINITY); }}, "banned");

  ts::Engine tight = open(kinds::llama, with_cache_for(kinds::llama, 192));
  check_fails<ts::OutOfMemory>([&] { results_for(tight, {1}, {.beams = 8}); }, {"fewer than 8 beams"});
}

TEST_CASE("the first token and the decoder's start replace the model's") {
  const Ids source = support::sample("bart").prompt;
  ts::Engine stated = Folder("bart", {{"decoder_start_token_id", 7}, {"forced_bos_token_id", 9}}).load();
  const Folder other("bart", {{"decoder_start_token_id", 0}, {"forced_bos_token_id", 1}});
  const Results expected = results_for(stated, source, {.max_new_tokens = 6});
  std::vector<Results> ranks(2);
  CHECK(support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
          ts::Engine part = compiled::open_engine(other.path(), "f32", {.threads = 1}, ts::detail::erase(end));
          const ts::GenerateOptions options{.max_new_tokens = 6, .first_token = 9, .decoder_start = 7};
          ranks[end.rank()] = results_for(part, source, end.rank() == 0 ? options : ts::GenerateOptions());
        }) == std::vector<std::string>(2));
  check_results(ranks[1], expected);
}

}  // namespace runtime_test::beams
