// Requests from many threads, and the promise that none changes another's answer.
#include "tensorshard/generate/scheduler.hpp"

#include <thread>

#include "runtime/service.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"

namespace runtime_test {

TEST_CASE("a request has the same ids and logprobs alone, among 32 others, from a warm prefix and after preemption") {
  for_kinds([](const Kind& kind) {
    const Ids prompt = Draws(1).ids(70, vocabulary);
    ts::Engine engine = open(kind);
    const ts::Completion alone = ts::generate(engine, {&prompt, 1}, scored(70))[0];
    {
      Service service(engine, {.step_tokens = 23});
      std::vector<Answer> answers;
      for (size_t other = 0; other < 32; ++other) {
        answers.push_back(service.submit(Draws(other + 2).ids(1 + 3 * other, vocabulary), scored(40 + other, other)));
        if (other == 15) answers.push_back(service.submit(prompt, scored(70)));
      }
      service.start();
      check_same(answers[16].get()[0], alone);
      const ts::Completion warm = service.submit(prompt, scored(70)).get()[0];
      check_same(warm, alone);
      CHECK(warm.cached_tokens == (engine.info().has_encoder ? 0 : is_recurrent(engine) ? 64 : 69));
    }
    CHECK(backend_of(engine).room().free_cache_bytes == backend_of(engine).room().cache_bytes);

    // The youngest is the one that is preempted.
    ts::Engine tight = open(kind, with_cache_for(kind, 320));
    Service service(tight);
    service.submit(Ids(3, 1), scored(150));
    service.submit(Ids(2, 2), scored(150));
    Answer last = service.submit(prompt, scored(70));
    service.start();
    check_same(last.get()[0], alone);
    CHECK(service.statistics().preemptions > 0);
  });
}

TEST_CASE("seeded requests from several threads, with shared prefixes and cancellations, are as if alone") {
  for (const Kind& kind : {kinds::llama, kinds::long_rope, kinds::two_caches, kinds::filter}) {
    INFO(kind.name);
    struct Case {
      Ids prompt;
      ts::GenerateOptions options;
      ts::Completion expected;
    };
    std::vector<Case> cases;
    ts::Engine roomy = open(kind), tight = open(kind, with_cache_for(kind, 512));
    Draws draws(7);
    const Ids shared = draws.ids(150, vocabulary);
    for (size_t index = 0; index < 36; ++index) {
      const Ids sizes = draws.ids(3, 150);
      Ids prompt(shared.begin(), shared.begin() + sizes[0]);
      for (const ts::TokenId id : draws.ids(1 + sizes[1] / 3, vocabulary)) prompt.push_back(id);
      ts::GenerateOptions options = scored(1 + sizes[2] / 2, index);
      if (index % 5 == 0) options.prompt_logprobs = 1;
      cases.push_back({prompt, options, ts::generate(roomy, {&prompt, 1}, options)[0]});
    }
    Service service(tight, {.step_tokens = 40});
    service.start();
    const auto client = [&](size_t first) {
      for (size_t index = first; index < cases.size(); index += 6) {
        Answer dropped = service.submit(cases[index].prompt, scored(50), [](const ts::Token&) { return false; });
        check_same(service.submit(cases[index].prompt, cases[index].options).get()[0], cases[index].expected);
        CHECK(dropped.get()[0].finish_reason == ts::FinishReason::cancelled);
      }
    };
    std::vector<std::jthread> clients(6);
    for (size_t first = 0; first < 6; ++first) clients[first] = std::jthread(client, first);
    clients.clear();
    const ts::SchedulerStatistics totals = service.statistics();
    CHECK((totals.running == 0 && totals.waiting == 0 && totals.cached_tokens > 0));
  }
}

TEST_CASE("a long prompt is cut between decode steps, and a short one passes it") {
  ts::Engine engine = open(kinds::llama);
  Service service(engine, {.step_tokens = 16});
  std::string order;
  const auto note = [&](char letter) { return [&order, letter](const ts::Token&) { order += letter; }; };
  Answer decoding = service.submit(Ids{1}, scored(100), note('d'));
  service.submit(Ids(450, 2), scored(1), note('L'));
  service.submit(Ids(20, 3), scored(1), note('s'));
  service.start();
  decoding.wait();
  CHECK(order.find('s') == 3);   // It gets 7 of the 15 tokens that each step has left,
  CHECK(order.find('L') == 33);  // and both prompts take 470 / 15 steps.
}

TEST_CASE("a prompt waits for a prefix that another is computing, and kept prefixes stay within their budget") {
  ts::Engine engine = open(kinds::llama);
  Service service(engine, {.step_tokens = 100, .prefix_tokens = 700});
  const auto story = [](size_t seed, ts::TokenId last) {
    Ids ids = Draws(seed).ids(200, vocabulary);
    ids.insert(ids.end(), 3, last);
    return ids;
  };
  const auto cached = [&](size_t seed) { return service.submit(story(seed, 3), scored(2)).get()[0].cached_tokens; };
  service.submit(story(0, 1), scored(2));
  Answer second = service.submit(story(0, 2), scored(2));
  service.start();
  CHECK(second.get()[0].cached_tokens == 200);
  for (size_t seed = 1; seed < 6; ++seed) {
    CHECK(cached(seed) == 0);
    CHECK(cached(0) >= 200);
    CHECK(service.statistics().used_positions <= 700);
  }
  CHECK(cached(1) == 0);
}

TEST_CASE("a prompt that must wait for room leaves the kept prefixes alone") {
  ts::Engine engine = open(kinds::llama, with_cache_for(kinds::llama, 512));
  Service service(engine, {.step_tokens = ~size_t{0}});
  service.start();
  service.submit(Ids(128, 1), scored(1)).wait();
  Ids later(128, 1);
  later.resize(320, 2);
  Answer warm;
  service
      .submit(Ids(200, 3), scored(20),
              [&](const ts::Token&) {
                if (!warm.valid()) warm = service.submit(later, scored(1));
              })
      .wait();
  CHECK(warm.get()[0].cached_tokens == 128);
}

TEST_CASE("the queue is bounded, and what cannot run is refused at once") {
  ts::Engine engine = open(kinds::llama, with_cache_for(kinds::llama, 128));
  Answer never_run;
  {
    ts::Scheduler scheduler(engine, {.max_waiting = 3});
    never_run = scheduler.submit(Ids{1}, {.n = 2});
    check_fails<ts::Overloaded>([&] { scheduler.submit(Ids{1}, {.n = 2}); }, {"2 of 3"});
    check_fails<ts::InvalidArgument>([&] { scheduler.submit(Ids{1}, {.n = 4}); }, {"only 3"});
    check_fails<ts::InvalidArgument>([&] { scheduler.submit(Ids{101}); }, {"token id 101"});
    check_fails<ts::OutOfMemory>([&] { scheduler.submit(Ids(129)); }, {"129 tokens"});
    CHECK(scheduler.statistics().waiting == 2);
    scheduler.stop();
    check_fails<ts::Cancelled>([&] { scheduler.submit(Ids{1}); }, {"stopped"});
  }
  CHECK(never_run.get()[1].finish_reason == ts::FinishReason::cancelled);
}

TEST_CASE("a request is cancelled while it waits, in its prompt, or by stop") {
  ts::Engine engine = open(kinds::one_kv_head);
  Service service(engine, {.max_running = 2, .step_tokens = 8, .prefix_tokens = 0});
  std::stop_source source;
  ts::GenerateOptions cancellable = scored(5);
  cancellable.cancel = source.get_token();
  Answer endless = service.submit(Ids{1}, scored(1'000'000), [&](const ts::Token&) { source.request_stop(); });
  Answer prefilling = service.submit(Ids(500, 2), cancellable), waiting = service.submit(Ids{3}, cancellable);
  service.start();
  for (Answer* answer : {&prefilling, &waiting}) {
    const ts::Completion completion = answer->get()[0];
    CHECK((completion.ids.empty() && completion.finish_reason == ts::FinishReason::cancelled));
  }
  service.stop();
  CHECK(endless.get()[0].finish_reason == ts::FinishReason::cancelled);
  CHECK(service.statistics().used_positions == 0);
}

TEST_CASE("a request that fails disturbs no other") {
  support::LlamaFolder folder;
  folder.embedding()(9, 0) = std::numeric_limits<float>::infinity();
  ts::Engine engine = compiled::open_engine(folder.save(), "f32", {.ranks = 1, .threads = 1});
  const Ids prompt{5, 6};
  ts::GenerateOptions options = scored(6);
  options.logit_bias = {{9, -1e9}};
  const ts::Completion alone = ts::generate(engine, {&prompt, 1}, options)[0];
  Service service(engine);
  Answer throwing = service.submit(prompt, options, [](const ts::Token&) { throw std::logic_error("mine"); });
  Answer overflowing = service.submit(Ids{9}, options), sound = service.submit(prompt, options);
  service.start();
  const ts::Completion thrown = throwing.get()[0];
  CHECK(thrown.error == "mine");
  CHECK_THROWS_AS(std::rethrow_exception(thrown.exception), std::logic_error);
  CHECK(overflowing.get()[0].error.starts_with("the logits are not finite"));
  check_same(sound.get()[0], alone);
}

TEST_CASE("other ranks follow a scheduler through arrivals, prefixes, preemptions and cancellations") {
  const support::LlamaFolder folder;
  ts::Engine alone = compiled::open_engine(folder.save(), "f32", {.ranks = 1, .threads = 1});
  std::vector<Ids> prompts(6, Draws(1).ids(70, vocabulary));
  for (ts::TokenId index = 0; index < 6; ++index) {
    prompts[index].resize(64 + index);
    prompts[index][0] = index % 3;
  }
  ts::GenerateOptions options{.max_new_tokens = 80, .temperature = 1, .top_k = 4, .seed = 1, .end_tokens = Ids()};
  const auto expected = ts::generate(alone, prompts, options);
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    ts::Engine engine =
        compiled::open_engine(folder.path(), "f32", {.threads = 1, .cache_bytes = 150'000}, ts::detail::erase(end));
    if (end.rank() != 0) return ts::Scheduler(engine, {.step_tokens = 1}).run();
    Service service(engine, {.step_tokens = 30});
    std::vector<Answer> answers;
    answers.reserve(prompts.size());
    for (const Ids& prompt : prompts) answers.push_back(service.submit(prompt, options));
    service.start();
    service.submit(prompts[0], scored(9), [](const ts::Token&) { return false; }).wait();
    for (size_t index = 0; index < 6; ++index) check_same(answers[index].get()[0], expected[index]);
    CHECK(service.statistics().preemptions > 0);
  });
  CHECK(errors == std::vector<std::string>(2));
}

}  // namespace runtime_test
