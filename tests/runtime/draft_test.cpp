// Guesses change nothing but the speed.
#include <thread>

#include "compiled/catalog.hpp"
#include "runtime/service.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/generate/scheduler.hpp"

namespace runtime_test { namespace drafts {

using Completions = std::vector<ts::Completion>;

enum class Source : std::uint8_t { none, lookup, copy, model };

constexpr std::array sources{Source::lookup, Source::copy, Source::model};

/// Random weights depend on their names, so a `draft_kind` that is like `kind` guesses well.
ts::Engine drafting(const Kind& kind, Source source, ts::Options options = {.ranks = 1, .threads = 1},
                    std::unique_ptr<ts::detail::Exchange> world = nullptr, const Kind* draft_kind = nullptr) {
  const support::ScratchFolder folder;
  write_config(folder, draft_kind != nullptr ? *draft_kind : kind);
  options.draft.lookup = source == Source::lookup || source == Source::copy;
  if (source == Source::copy || source == Source::model)
    options.draft.kernels = &compiled::kernels(std::string_view(kind.dtype) == "int4" ? "int8" : "int4");
  if (source == Source::model) options.draft.folder = folder.path();
  return with_costs(open(kind, options, std::move(world)));
}

/// They end on both sides of a page's end, and of the place where `kinds::long_rope` changes its frequencies.
std::vector<Ids> prompts() { return {Draws(1).ids(58, 20), Draws(2).ids(3, 20), Draws(3).ids(70, 20)}; }

/// A bias keeps the text to a few tokens, so that lookup is often right.
ts::GenerateOptions few_tokens(size_t count) {
  ts::GenerateOptions options{.max_new_tokens = count, .temperature = 1, .seed = 5, .end_tokens = Ids()};
  options.logit_bias = {{4, 12}, {7, 11}, {9, 9}};
  options.logprobs = 2;
  return options;
}

struct Counts {
  size_t drafted = 0, accepted = 0;

  void compare(const Completions& made, const Completions& expected) {
    REQUIRE(made.size() == expected.size());
    for (size_t index = 0; index < made.size(); ++index) {
      CHECK(made[index].ids == expected[index].ids);
      CHECK(made[index].logprobs == expected[index].logprobs);
      CHECK(made[index].finish_reason == expected[index].finish_reason);
      CHECK(expected[index].drafted_tokens == 0);
      drafted += made[index].drafted_tokens;
      accepted += made[index].accepted_tokens;
    }
  }

  void check_some_right_and_some_wrong() const {
    CHECK(accepted > 0);
    CHECK(accepted < drafted);
  }
};

TEST_CASE("drafts change no id and no logprob, for any kind of model, on one to three ranks") {
  ts::GenerateOptions penalised = few_tokens(30);
  penalised.n = 2;
  penalised.repetition_penalty = 1.05F;
  penalised.presence_penalty = 0.5F;
  penalised.frequency_penalty = 0.02F;
  penalised.end_tokens = Ids{9};
  // Among all tokens, even a close copy sometimes draws another.
  const ts::GenerateOptions unbiased{.max_new_tokens = 30, .temperature = 1, .seed = 6, .end_tokens = Ids()};
  const std::array<ts::GenerateOptions, 4> all{
      {{.max_new_tokens = 30, .end_tokens = Ids()}, few_tokens(30), penalised, unbiased}};
  size_t turn = 0;
  for_kinds([&](const Kind& kind) {
    ts::Engine plain = drafting(kind, Source::none);
    std::vector<Completions> expected;
    expected.reserve(all.size());
    for (const ts::GenerateOptions& options : all) expected.push_back(ts::generate(plain, prompts(), options));
    for (const Source source : sources) {
      const size_t ranks = 1 + (turn + static_cast<size_t>(source)) % 3;
      INFO(concat("source ", static_cast<int>(source), " on ", ranks, " ranks"));
      ts::Engine engine = drafting(kind, source, {.ranks = ranks, .threads = 1, .chunk = ranks == 2 ? 11U : 512U});
      Counts counts;
      for (size_t index = 0; index < all.size(); ++index)
        counts.compare(ts::generate(engine, prompts(), all[index]), expected[index]);
      counts.check_some_right_and_some_wrong();
      CHECK(backend_of(engine).room().free_cache_bytes == backend_of(engine).room().cache_bytes);
    }
    ++turn;
  });
}

TEST_CASE("a copy shares the cache of a model that is sharded otherwise, or that streams from disk") {
  for (const ts::Options& options : {ts::Options{.ranks = 3, .threads = 1, .sharding = ts::Sharding::megatron},
                                     {.ranks = 2, .threads = 2, .shares = {3, 1}},
                                     {.ranks = 1, .threads = 1, .resident_layers = 0}}) {
    ts::Engine plain = drafting(kinds::llama, Source::none, options);
    ts::Engine engine = drafting(kinds::llama, Source::copy, options);
    Counts counts;
    counts.compare(ts::generate(engine, prompts(), few_tokens(12)), ts::generate(plain, prompts(), few_tokens(12)));
    counts.check_some_right_and_some_wrong();
    CHECK(backend_of(engine).draft_sources().weight_share < 1);
  }
}

TEST_CASE("guesses stop at the last position of the model, and of a draft model of another family") {
  const std::vector<Ids> late{Draws(1).ids(280, 20)};
  for (const auto& [kind, draft] : {std::pair{kinds::learned_positions, kinds::window},
                                    {kinds::llama, kinds::learned_positions},
                                    {kinds::llama, kinds::long_rope}}) {
    ts::Engine plain = drafting(kind, Source::none);
    ts::Engine engine = drafting(kind, Source::model, {.ranks = 1, .threads = 1}, nullptr, &draft);
    Counts counts;
    counts.compare(ts::generate(engine, late, few_tokens(50)), ts::generate(plain, late, few_tokens(50)));
    CHECK(counts.accepted > 0);
  }
}

TEST_CASE("a draft model may pad its vocabulary otherwise, and stops at an id that it lacks") {
  for (const auto& [own, drafts] : {std::pair<size_t, size_t>{101, 98}, {98, 101}}) {
    const support::LlamaFolder model({.vocabulary = own}), draft({.vocabulary = drafts});
    const auto open_with = [&](const ts::Draft& choice) {
      return with_costs(compiled::open_engine(model.save(), "f32", {.ranks = 1, .threads = 1, .draft = choice}));
    };
    ts::Engine plain = open_with({.lookup = false}),
               engine = open_with({false, &compiled::kernels("f32"), draft.save()});
    const auto last = static_cast<ts::TokenId>(own - 1);
    const std::vector<Ids> batch{{1, 2}, {3, last}};
    ts::GenerateOptions padded = few_tokens(30);
    padded.logit_bias = {{4, 12}, {last, 10}};
    Counts counts;
    for (const ts::GenerateOptions& options :
         {few_tokens(30), padded, ts::GenerateOptions{.max_new_tokens = 90, .temperature = 9, .seed = 1}})
      counts.compare(ts::generate(engine, batch, options), ts::generate(plain, batch, options));
    counts.check_some_right_and_some_wrong();
  }
}

TEST_CASE("guesses take only free cache, and survive preemption and cancellation") {
  for (const Kind& kind : {kinds::llama, kinds::two_caches, kinds::filter}) {
    ts::Engine plain = drafting(kind, Source::none);
    const Completions expected = ts::generate(plain, prompts(), few_tokens(140));
    for (const Source source : sources) {
      INFO(concat(kind.name, " with source ", static_cast<int>(source)));
      ts::Engine engine = drafting(kind, source, with_cache_for(kind, source == Source::model ? 512 : 320));
      ts::Scheduler scheduler(engine);
      std::vector<std::future<Completions>> answers;
      for (const Ids& prompt : prompts()) answers.push_back(scheduler.submit(prompt, few_tokens(140)));
      auto dropped =
          scheduler.submit(prompts()[0], few_tokens(140), [seen = 0](const ts::Token&) mutable { return ++seen < 25; });
      const std::jthread serving([&](const std::stop_token& token) { scheduler.run(token); });
      Counts counts;
      for (size_t index = 0; index < answers.size(); ++index) counts.compare(answers[index].get(), {expected[index]});
      const ts::Completion cut = dropped.get()[0];
      CHECK(cut.finish_reason == ts::FinishReason::cancelled);
      CHECK(std::ranges::equal(cut.ids, IdSpan(expected[0].ids).first(25)));
      counts.check_some_right_and_some_wrong();

      const ts::SchedulerStatistics totals = scheduler.statistics();
      CHECK(totals.preemptions > 0);
      CHECK(totals.generated_tokens == 3 * 140 + 25);
      CHECK(totals.drafted_tokens == counts.drafted + cut.drafted_tokens);
      CHECK(totals.accepted_tokens == counts.accepted + cut.accepted_tokens);
    }
  }
}

TEST_CASE("hooks and callbacks see only certain tokens, and may use the engine; a sequence keeps no guess") {
  const auto watch = [](Source source) {
    ts::Engine engine = drafting(kinds::window, source);
    std::vector<Ids> hooked;
    Ids announced;
    ts::GenerateOptions options = few_tokens(60);
    options.on_logits = [&](IdSpan ids, std::span<float>) { hooked.emplace_back(ids.begin(), ids.end()); };
    ts::Sequence sequence = engine.new_sequence();
    const ts::Completion completion =
        ts::generate(engine, sequence, prompts()[0], options, [&](const ts::Token& token) {
          announced.push_back(token.id);
          if (announced.size() % 7 == 0) afresh(engine, Ids(40, 1));
        });
    CHECK((completion.accepted_tokens > 0) == (source != Source::none));
    CHECK(announced == completion.ids);
    return std::tuple(hooked, completion.logprobs, ids_of(sequence), bits_of(engine.forward(sequence, Ids{1})));
  };
  const auto expected = watch(Source::none);
  for (const Source source : sources) CHECK(watch(source) == expected);
}

TEST_CASE("a guess whose logits are not finite fails nothing, nor does a draft model that is damaged") {
  support::LlamaFolder sound, damaged;
  sound.embedding()(9, 0) = damaged.head()(0, 0) = std::numeric_limits<float>::infinity();
  // The bias makes a draft model guess token 9, and the hook keeps it from being chosen.
  support::LlamaFolder eager;
  ts::GenerateOptions options{.max_new_tokens = 20, .end_tokens = Ids(), .logit_bias = {{9, 100}}};
  options.on_logits = [](IdSpan, std::span<float> logits) { logits[9] = -100; };
  const std::vector<Ids> batch{{1, 2}, {3}};
  ts::Engine plain = compiled::open_engine(sound.save(), "f32", {.ranks = 1, .threads = 1, .draft = {.lookup = false}});
  const Completions expected = ts::generate(plain, batch, options);
  for (const support::LlamaFolder* draft : {&eager, &damaged}) {
    ts::Engine engine = with_costs(compiled::open_engine(
        sound.path(), "f32", {.ranks = 1, .threads = 1, .draft = {false, &compiled::kernels("f32"), draft->save()}}));
    Counts counts;
    counts.compare(ts::generate(engine, batch, options), expected);
    CHECK(counts.accepted == 0);
    CHECK(backend_of(engine).draft_sources().model->steps_begun() > 0);
  }
}

TEST_CASE("drafts fall to nothing once the batch fills the cores") {
  const auto drafted = [](Source source, const Exponents& costs, size_t batch) {
    ts::Engine engine = with_costs(drafting(kinds::llama, source), costs);
    Counts counts;
    for (const ts::Completion& completion : ts::generate(engine, std::vector<Ids>(batch, {1, 2}), few_tokens(30)))
      counts.drafted += completion.drafted_tokens;
    return counts.drafted;
  };
  constexpr Exponents eight_free_rows{0, 0, 0, 1, 1, 1, 1, 1, 1};
  for (const Source source : sources) {
    CHECK(drafted(source, eight_free_rows, 1) > 0);
    CHECK(drafted(source, eight_free_rows, 8) == 0);
    CHECK(drafted(source, dear_rows, 1) == 0);
  }
}

TEST_CASE("ranks that are engines of their own guess as rank 0 does, whatever they measure") {
  const ts::GenerateOptions listed{.max_new_tokens = 80,
                                   .temperature = 0.2F,
                                   .top_k = 2,
                                   .repetition_penalty = 1.01F,
                                   .seed = 1,
                                   .end_tokens = Ids()};
  ts::Engine plain = drafting(kinds::two_caches, Source::none);
  const std::array expected{ts::generate(plain, prompts(), listed), ts::generate(plain, prompts(), few_tokens(20))};
  for (const Source source : sources) {
    const auto errors = support::on_shm_ranks(source == Source::copy ? 3 : 2, [&](ts::comm::Shm& end) {
      ts::Engine engine = with_costs(drafting(kinds::two_caches, source, {.threads = 1}, ts::detail::erase(end)),
                                     end.rank() == 0 ? free_rows : dear_rows);
      Counts counts;
      counts.compare(ts::generate(engine, prompts(), listed), expected[0]);
      counts.compare(ts::generate(engine, prompts(), few_tokens(20)), expected[1]);
      counts.check_some_right_and_some_wrong();
    });
    for (const std::string& error : errors) CHECK(error == "");
  }

  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    drafting(kinds::llama, end.rank() == 0 ? Source::none : Source::lookup, {.threads = 1}, ts::detail::erase(end));
  });
  CHECK(errors[1].find(", lookup") != std::string::npos);
}

TEST_CASE("a draft model that cannot serve is refused") {
  const auto refused = [](const ts::Options& options, std::string_view mention, const Kind* draft = nullptr) {
    check_fails<ts::InvalidArgument>([&] { drafting(kinds::llama, Source::model, options, nullptr, draft); },
                                     {mention});
  };
  refused({.overrides = {{"vocab_size", "90"}}}, "vocabulary of 101 tokens, but the model has 90");
  refused({}, "only one of them has an encoder", &kinds::encoder);
  refused({.max_memory = 1U << 30U}, "memory budget");
  check_fails<ts::InvalidArgument>([] { open(kinds::llama, {.draft = {.kernels = &compiled::kernels("bf16")}}); },
                                   {"bf16 already"});
  check_fails<ts::InvalidArgument>([] { open(kinds::llama, {.draft = {.folder = "small"}}); }, {"draft_model()"});

  std::string warnings;
  open(kinds::llama, {.on_warning = [&](std::string_view text) { warnings += text; },
                      .draft = {.kernels = &compiled::kernels("f32")}});
  CHECK(warnings.find("no smaller") != std::string::npos);
}

}}  // namespace runtime_test::drafts
