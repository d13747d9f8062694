// Recurrent states go through forks, cuts, shared prefixes, preemption and drafts by their snapshots.
#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "runtime/service.hpp"
#include "support/samples.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/step_planner.hpp"

namespace runtime_test { namespace states {

/// One for each mixer, and one without attention.
constexpr std::array samples{"qwen3-next", "nemotron-h", "lfm2", "qwen3.5-moe-text"};

ts::Engine open_sample(const char* name,
                       const ts::Options& options = {.ranks = 1, .threads = 1, .draft = {.lookup = false}},
                       std::unique_ptr<ts::detail::Exchange> world = nullptr) {
  return with_costs(compiled::open_engine(support::sample_folder(name), "f32", options, std::move(world)));
}

/// `options`, with a cache for so many states and for the keys and values of so many positions.
ts::Options with_room(const char* name, ts::Options options, size_t states, size_t positions) {
  ts::Engine engine = open_sample(name, options);
  const ts::detail::Backend& backend = backend_of(engine);
  options.cache_bytes = backend.cache_bytes_for_new(0, positions) + (states - 1) * backend.room().state_bytes;
  return options;
}

bool is_empty(ts::Engine& engine) {
  return backend_of(engine).room().free_cache_bytes == backend_of(engine).room().cache_bytes;
}

Ids joined(IdSpan first, IdSpan second) {
  Ids all(first.begin(), first.end());
  all.insert(all.end(), second.begin(), second.end());
  return all;
}

ts::Completion cold(ts::Engine& engine, const Ids& prompt, const ts::GenerateOptions& options) {
  return ts::generate(engine, {&prompt, 1}, options)[0];
}

/// A bias keeps the text to a few tokens, so that lookup is often right.
ts::GenerateOptions repetitive(size_t tokens) {
  ts::GenerateOptions options = scored(tokens);
  options.logit_bias = {{4, 14}, {7, 12}};
  return options;
}

TEST_CASE("no run of forks, cuts and tentative tokens changes a state's bits, or overdraws the cache") {
  for (size_t seed = 0; seed < 2 * samples.size(); ++seed) {
    const char* name = samples[seed % samples.size()];
    INFO(concat(name, " with seed ", seed));
    Draws draws(seed);
    const ts::Options layout{.ranks = 1 + seed % 3, .threads = seed % 3 == 0 ? 5U : 1U, .chunk = draws.count(20, 150)};
    const bool tight = seed >= samples.size();
    ts::Engine twin = open_sample(name), engine = open_sample(name, tight ? with_room(name, layout, 4, 448) : layout);
    size_t served = 0;
    {
      std::array<ts::Sequence, 3> sequences{start(engine), start(engine), start(engine)};
      for (int round = 0; round < 12; ++round) {
        CAPTURE(round);
        ts::Sequence& changed = sequences[draws.count(0, 2)];
        changed = sequences[draws.count(0, 2)].fork();
        const std::array<size_t, 4> cuts{0, 3, 70, 300};
        changed.truncate(changed.size() - draws.count(0, std::min(changed.size(), cuts[round % 4])));
        std::array<Ids, 3> ids;
        std::vector<ts::Request> requests;
        for (size_t index = 0; index < 3; ++index) {
          ids[index] = draws.ids(draws.count(1, round % 6 == 0 ? 140 : 9), vocabulary);
          requests.push_back({.sequence = &sequences[index], .ids = ids[index], .tentative = draws.count(0, 4)});
        }
        try {
          const std::span<const ts::Result> results = engine.step(requests);
          for (size_t index = 0; index < 3; ++index)
            CHECK(bits_of(results[index].logits) == last_rows(afresh(twin, sequences[index].ids()), 1));
          ++served;
        } catch (const ts::OutOfMemory&) {
          changed = start(engine);
        }
        CHECK(backend_of(engine).room().free_cache_bytes <= backend_of(engine).room().cache_bytes);
      }
    }
    CHECK(served >= (tight ? 4 : 12));
    CHECK(is_empty(engine));
  }
}

TEST_CASE("a sequence needs one state, and gives up its snapshots as it fills the cache") {
  const char* name = "qwen3-next";
  const Ids ids = Draws(1).ids(640, vocabulary);
  ts::Engine roomy = open_sample(name), engine = open_sample(name, with_room(name, {.ranks = 1, .threads = 1}, 1, 640));
  CHECK(backend_of(engine).room().cache_positions == 640);
  ts::Sequence sequence = engine.new_sequence(), other = engine.new_sequence();
  engine.forward(sequence, IdSpan(ids).first(100));
  CHECK(backend_of(engine).reusable_tokens(sequence, 99, 100) == 64);
  CHECK(bits_of(engine.forward(sequence, IdSpan(ids).subspan(100))) == last_rows(afresh(roomy, ids), 1));
  CHECK(backend_of(engine).reusable_tokens(sequence, 639, 640) == 0);
  check_fails<ts::OutOfMemory>([&] { engine.forward(other, Ids{1}); }, {"each sequence's state", "larger cache"});
  check_fails<ts::OutOfMemory>([&] { open_sample(name, {.cache_bytes = 20'000}); }, {"beside a state"});
}

TEST_CASE("at the sizes of Qwen3-Next-80B, a long prompt writes few snapshots, which take less than its keys") {
  // 36 layers have 32 heads of 128 x 128 floats, and 3 inputs of 8192 channels. 12 have 2 heads of 256, in 16 bits.
  constexpr size_t state = size_t{36} * (32 * 128 * 128 + 3 * 8192) * 4, token = size_t{12} * 2 * 2 * 256 * 2;
  constexpr size_t prompt = 32'000, budget = size_t{4} << 30U;
  const ts::Config config = ts::Config::parse(R"({"model_type": "qwen3_next", "num_experts": 10})", "config.json");
  ts::detail::Architecture model = ts::detail::recognize(compiled::families(), config);
  const ts::detail::Kernels& kernels = compiled::kernels("int8");
  const ts::detail::ModelPlan plan(graph_for_inference(model, nullptr, kernels, {}), {1, ts::Sharding::exact, 1, {}},
                                   kernels);
  ts::detail::StepPlanner planner(model, plan, budget, 512);
  CHECK(planner.room().state_bytes == state);
  CHECK(planner.room().cache_positions / 64 == (budget - state) / token / 64);

  ts::Sequence sequence = planner.open({}, 0);
  const auto append = [&](size_t count) {
    const Ids ids(count);
    const ts::Request request{&sequence, ids};
    planner.admit({&request, 1});
  };
  const auto states_held = [&] { return (budget - planner.room().free_cache_bytes - sequence.size() * token) / state; };
  append(prompt);
  size_t legs = 0;
  for (size_t pass = 0; pass < planner.plan().pass_count; ++pass) legs += planner.plan().passes[pass].legs.size();
  CHECK(legs == planner.plan().pass_count + 1);  // The others fall between two passes.
  CHECK(states_held() == prompt / 4096 + 2);
  CHECK(states_held() * state < prompt * token);

  for (int step = 0; step < 600; ++step) append(1);
  CHECK(states_held() == prompt / 4096 + 4);
  const auto replayed = [&](size_t kept) { return kept - planner.reusable_tokens(sequence, kept, kept + 1); };
  CHECK(replayed(sequence.size() - 64) < 64);
  CHECK(replayed(prompt - 5) < 128);
  CHECK(replayed(20'000) < 4096);
}

TEST_CASE("a prompt goes on from the state of an earlier answer, prompt or parting of prompts") {
  for (const size_t ranks : {1, 3}) {
    const char* name = "qwen3.5-moe-text";  // Without keys and values to pay for them, it has no snapshots between.
    ts::Engine twin = open_sample(name), engine = open_sample(name, {.ranks = ranks, .threads = 1});
    Service service(engine, {.step_tokens = 50});
    const auto cached = [&](const Ids& prompt, Answer answer = {}) {
      const ts::Completion made = (answer.valid() ? answer.get() : service.submit(prompt, scored(3)).get())[0];
      check_same(made, cold(twin, prompt, scored(3)));
      return made.cached_tokens;
    };
    const auto question = [](size_t system, size_t seed) {
      return joined(Draws(system).ids(150, vocabulary), Ids(200, static_cast<ts::TokenId>(seed)));
    };
    Answer first = service.submit(question(1, 1), scored(200)), waiting = service.submit(question(1, 2), scored(3));
    service.start();
    CHECK(cached(question(1, 2), std::move(waiting)) == 150);
    const Ids turn = joined(question(1, 1), first.get()[0].ids);
    CHECK(cached(joined(turn, Ids{5, 6})) == turn.size() - 1);
    CHECK(cached(joined(IdSpan(turn).first(345), Ids{5, 6})) == 320);  // As if a template had dropped the reasoning.

    CHECK(cached(question(2, 1)) == 0);
    CHECK(cached(question(2, 2)) == 0);
    CHECK(cached(question(2, 3)) == 150);
  }
}

TEST_CASE("guesses from any source change nothing for a state, and a hybrid may guess for another model") {
  const std::vector<Ids> prompts{Draws(1).ids(58, 20), Draws(2).ids(3, 20)};
  const ts::detail::Kernels* narrow = &compiled::kernels("int4");
  size_t turn = 0;
  for (const char* name : {"qwen3-next", "nemotron-h", "lfm2", "llama"}) {
    ts::Engine plain = open_sample(name);
    const std::vector<ts::Completion> expected = ts::generate(plain, prompts, repetitive(50));
    for (const ts::Draft& draft :
         {ts::Draft(), {false, narrow}, {true, narrow, support::sample_folder("granite-hybrid")}}) {
      INFO(concat(name, " in turn ", turn));
      ts::Engine engine = open_sample(name, {.ranks = 1 + turn++ / 2 % 3, .threads = 1, .chunk = 16, .draft = draft});
      size_t drafted = 0, accepted = 0, index = 0;
      for (const ts::Completion& made : ts::generate(engine, prompts, repetitive(50))) {
        check_same(made, expected[index++]);
        drafted += made.drafted_tokens;
        accepted += made.accepted_tokens;
      }
      CHECK((accepted > 0 && drafted > 0));
      CHECK(is_empty(engine));
    }
  }
}

TEST_CASE("engines of several ranks share prefixes, preempt and guess alike in a cache of a few states") {
  for (const char* name : {"qwen3-next", "nemotron-h", "lfm2"}) {
    INFO(std::string(name));
    std::vector<Ids> prompts;
    prompts.reserve(4);
    for (ts::TokenId index = 0; index < 4; ++index)
      prompts.push_back(joined(Draws(1).ids(70, vocabulary), Ids(3 + index, index)));
    ts::Engine alone = open_sample(name);
    const std::vector<ts::Completion> expected = ts::generate(alone, prompts, repetitive(130));
    ts::Options options = with_room(name, {.ranks = 2, .threads = 1}, 5, 448);
    options.ranks = 0;
    const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
      ts::Engine engine = open_sample(name, options, ts::detail::erase(end));
      if (end.rank() != 0) return ts::Scheduler(engine).run();
      Service service(engine, {.step_tokens = 30});
      std::vector<Answer> answers;
      answers.reserve(prompts.size());
      for (const Ids& prompt : prompts) answers.push_back(service.submit(prompt, repetitive(130)));
      service.start();
      for (size_t index = 0; index < prompts.size(); ++index) check_same(answers[index].get()[0], expected[index]);
      const ts::SchedulerStatistics totals = service.statistics();
      CHECK(totals.preemptions > 0);
      CHECK(totals.cached_tokens >= 70);
      CHECK(totals.accepted_tokens > 0);
    });
    CHECK(errors == std::vector<std::string>(2));
  }
}

}}  // namespace runtime_test::states
