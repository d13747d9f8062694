// Loading, Engine, Sequence, generate and the errors.
#include <limits>
#include <stop_token>

#include "helpers.hpp"
#include "tensorshard/core/require_cpu.hpp"

namespace release_0_1_0 {

using LlamaModel = ts::Model<ts::models::Llama, ts::f32>;

static_assert(std::is_same_v<LlamaModel, ts::Model<ts::models::Llama, ts::f32, ts::comm::Single, ts::simd::Default>>);
static_assert(std::derived_from<ts::Model<ts::models::Llama, ts::f16>, ts::Engine>);
static_assert(std::derived_from<ts::Model<ts::models::Llama, ts::bf16>, ts::Engine>);
static_assert(std::derived_from<ts::Model<ts::models::Llama, ts::int8>, ts::Engine>);
static_assert(std::movable<ts::Engine> && std::movable<ts::Sequence> && !std::copyable<ts::Sequence>);

TEST_CASE("ModelInfo") {
  const ScratchFolder folder;
  sample("gpt2").write(folder.path());
  support::write_file(folder / "generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 7,
      "top_p": 0.75, "repetition_penalty": 1.5, "eos_token_id": [2, 3]})");
  const ts::ModelInfo info = ts::load<ts::f32, ts::models::Gpt2>(folder.path(), {.ranks = 3, .threads = 2}).info();
  CHECK((info.family == "GPT-2" && info.dtype == "f32" && info.vocabulary == 101));
  CHECK((info.context == 128 && info.position_limit == 128 && !info.has_encoder));
  CHECK((info.ranks == 3 && info.threads == 2 && info.rank == 0));
  const ts::SamplingDefaults& sampling = info.sampling;
  CHECK((sampling.temperature == 0.5F && sampling.top_k == 7 && sampling.top_p == 0.75F));
  CHECK((sampling.repetition_penalty == 1.5F && sampling.end_tokens == Ids{2, 3}));

  const ts::ModelInfo t5 = open_sample("t5", {.overrides = {{"decoder_start_token_id", "4"}}}).info();
  CHECK((t5.has_encoder && t5.decoder_start == 4 && t5.position_limit == 0));
}

TEST_CASE("the options of loading keep the logits") {
  const ScratchFolder scratch;
  for (const ts::Options& options :
       std::vector<ts::Options>{{},
                                {.ranks = 4, .threads = 1, .expert_groups = 2, .chunk = 5},
                                {.ranks = 2, .threads = 1, .cache_bytes = 1U << 20U, .shares = {2, 1}},
                                {.ranks = 1, .threads = 1, .max_memory = std::uint64_t{1} << 32U},
                                {.ranks = 1, .threads = 1, .resident_layers = 1, .scratch_folder = scratch.path()}}) {
    CHECK(error_of(open_sample("mixtral", options), sample("mixtral")) < f32_error);
  }

  std::uint64_t done = 0, total = 0;
  open_sample("llama", {.on_progress = [&](const ts::Progress& progress) {
                done = progress.bytes_done;
                total = progress.bytes_total;
                return true;
              }});
  CHECK((total > 0 && done == total));

  LlamaModel made_up{sample_folder("llama") / "config.json",
                     {.overrides = {{"vocab_size", "50"}}, .random_weights = true}};
  CHECK(logits_per_row(made_up, Ids{1, 2}) == 50);
}

TEST_CASE("step, fork and truncate") {
  const support::Sample& llama = sample("llama");
  const std::span<const ts::TokenId> ids = llama.ids;
  LlamaModel model{sample_folder("llama")};
  ts::Engine& engine = model;
  ts::Sequence first = engine.new_sequence();
  CHECK(engine.forward(first, ids.first(9), ts::Rows::none).rows == 0);
  ts::Sequence second = first.fork();
  second.truncate(4);
  CHECK((first.size() == 9 && std::ranges::equal(second.ids(), ids.first(4))));

  const std::vector<ts::Request> requests{{&first, ids.subspan(9, 3)},
                                          {&second, ids.subspan(4, 2), ts::Rows::all, ts::Rows::last}};
  const std::span<const ts::Result> results = engine.step(requests);
  REQUIRE(results.size() == 2);
  CHECK((results[0].logits.rows == 1 && results[0].hidden.rows == 0 && results[1].logits.rows == 2));
  CHECK(llama.errors(results[0].logits, 11).back() < f32_error);
  CHECK(llama.errors(results[1].logits, 4).back() < f32_error);

  // The hidden state is what the head reads.
  const ts::MatrixView<const float> hidden = results[1].hidden;
  REQUIRE((hidden.rows == 1 && hidden.columns == 48));
  const Floats& head = llama.tensors.at("lm_head.weight").values;
  CHECK(std::inner_product(hidden[0].begin(), hidden[0].end(), head.begin(), 0.0) ==
        doctest::Approx(llama.logits[5 * llama.vocabulary()]).epsilon(1e-4));

  check_fails<ts::InvalidArgument>([&] { engine.forward(first, Ids{1, 101}); }, {"101"});
  CHECK(llama.errors(engine.forward(first, ids.subspan(12, 2)), 13).back() < f32_error);
}

TEST_CASE("generate") {
  const support::Sample& llama = sample("llama");
  ts::Engine engine = open_sample("llama", on_ranks(2));
  CHECK(continuation(engine, llama.prompt) == llama.greedy);
  ts::Engine t5 = open_sample("t5");
  CHECK(continuation(t5, sample("t5").prompt) == sample("t5").greedy);

  const std::vector<Ids> prompts{{4}, llama.prompt};
  const ts::GenerateOptions greedy{.max_new_tokens = 12, .temperature = 0, .end_tokens = Ids()};
  Ids heard;
  const ts::TokenCallback listen = [&](const ts::Token& token) {
    if (token.prompt == 1) heard.push_back(token.id);
  };
  const std::vector<ts::Completion> whole = ts::generate(engine, prompts, greedy, listen);
  CHECK((heard == llama.greedy && whole.at(1).finish_reason == ts::FinishReason::length && whole[1].text.empty()));

  const ts::Completion ended = ts::generate(engine, prompts, {.temperature = 0, .end_tokens = Ids{heard[0]}}).at(1);
  CHECK((ended.ids == Ids{heard[0]} && ended.finish_reason == ts::FinishReason::end_token));
  const auto refuse = [](const ts::Token&) { return false; };
  CHECK(ts::generate(engine, prompts, greedy, refuse).at(0).finish_reason == ts::FinishReason::cancelled);
  const std::stop_source source;
  ts::GenerateOptions stopped = greedy;
  stopped.cancel = source.get_token();
  const auto stop = [&](const ts::Token&) { std::stop_source(source).request_stop(); };
  CHECK(ts::generate(engine, prompts, stopped, stop).at(1).finish_reason == ts::FinishReason::cancelled);

  const ts::GenerateOptions seeded{12, 2.0F, 40, 0.95F, 1.1F, 7, Ids()};
  const Ids drawn = ts::generate(engine, prompts, seeded).at(1).ids;
  CHECK(drawn != llama.greedy);
  CHECK(drawn == ts::generate(engine, std::span(prompts).last(1), seeded).at(0).ids);
}

TEST_CASE("each failure has its type") {
  const ScratchFolder folder;
  check_fails<ts::InvalidArgument>([] { LlamaModel(sample_folder("llama"), {.ranks = 2}); }, {"2"});
  check_fails<ts::FileError>([&] { LlamaModel{folder / "absent"}; }, {"absent"});
  check_fails<ts::Unsupported>([] { open_sample("llama", {.overrides = {{"hidden_act", R"("unheard of")"}}}); },
                               {"hidden_act"});
  check_fails<ts::OutOfMemory>([] { open_sample("llama", {.max_memory = 1000}); }, {});
  check_fails<ts::Cancelled>([] { open_sample("llama", {.on_progress = [](const ts::Progress&) { return false; }}); },
                             {});

  support::Sample broken = sample("llama");
  broken.tensors.at("model.norm.weight").values[0] = std::numeric_limits<float>::infinity();
  broken.write(folder.path());
  check_fails<ts::Error>([&] { error_of(LlamaModel{folder.path()}, broken); }, {"finite"});
}

}  // namespace release_0_1_0
