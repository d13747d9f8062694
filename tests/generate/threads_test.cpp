#include <thread>

#include "generate/helpers.hpp"

namespace generate_test {

TEST_CASE("a second thread is refused even between the steps of generate") {
  ts::Engine engine = open(support::LlamaFolder().save());
  const Ids prompt{5, 6}, expected = ts::generate(engine, Prompts{prompt}, {.max_new_tokens = 3})[0].ids;
  ts::Sequence sequence = engine.new_sequence();
  const auto intrude = [&] {
    check_fails<ts::Error>([&] { ts::generate(engine, Prompts{prompt}); }, {"another thread"});
    check_fails<ts::Error>([&] { engine.forward(sequence, prompt); }, {"another thread"});
    check_fails<ts::Error>([&] { sequence = engine.new_sequence(); }, {"another thread"});
  };
  CHECK(ts::generate(engine, Prompts{prompt}, {.max_new_tokens = 3},
                     [&](const ts::Token&) { std::thread(intrude).join(); })[0]
            .ids == expected);
  std::thread([&] { CHECK(ts::generate(engine, Prompts{prompt}, {.max_new_tokens = 3})[0].ids == expected); }).join();
}

TEST_CASE("threads that race for an engine get the right ids or an error, and may drop their sequences at any time") {
  ts::Engine engine = open(support::LlamaFolder().save());
  const Prompts prompts{{5, 6}};
  const Ids expected = ts::generate(engine, prompts, {.max_new_tokens = 3})[0].ids;
  const auto free_bytes = [&] { return backend_of(engine).room().free_cache_bytes; };
  ts::Sequence shared = engine.new_sequence();
  engine.forward(shared, prompts[0]);
  const std::uint64_t before = free_bytes();
  const auto race = [&] {
    for (int done = 0; done < 5; std::this_thread::yield()) {
      ts::Sequence own = shared.fork();
      try {
        engine.forward(own, prompts[0]);
        CHECK(ts::generate(engine, prompts, {.max_new_tokens = 3})[0].ids == expected);
        ++done;
      } catch (const ts::Error& error) {
        if (!std::string_view(error.what()).starts_with("another thread")) throw;
      }
    }
  };
  std::thread other(race);
  race();
  other.join();
  CHECK(free_bytes() == before);
}

TEST_CASE("a callback may use the engine") {
  ts::Engine engine = open(support::LlamaFolder().save());
  const Prompts prompts{{5, 6}, {7}, {8, 9}};
  const auto plain = ts::generate(engine, prompts, {.max_new_tokens = 3});
  const auto nested = ts::generate(engine, prompts, {.max_new_tokens = 3}, [&](const ts::Token&) {
    CHECK(ts::generate(engine, Prompts(4, prompts[0]), {.max_new_tokens = 1})[3].ids[0] == plain[0].ids[0]);
  });
  for (size_t prompt = 0; prompt < prompts.size(); ++prompt) CHECK(nested[prompt].ids == plain[prompt].ids);
}

}  // namespace generate_test
