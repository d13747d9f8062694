// Batches that do not fit at once.
#include "runtime/helpers.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"

namespace runtime_test {

using Prompts = std::vector<Ids>;

Prompts ids_from(const std::vector<ts::Completion>& completions) {
  Prompts ids;
  ids.reserve(completions.size());
  for (const ts::Completion& completion : completions) ids.push_back(completion.ids);
  return ids;
}

ts::GenerateOptions sampled(size_t tokens) {
  return {.max_new_tokens = tokens, .temperature = 1, .top_k = 5, .seed = 1, .end_tokens = Ids()};
}

Prompts ragged_prompts() {
  Prompts prompts;
  for (const size_t length : {60, 3, 70, 40, 1, 63}) prompts.push_back(Draws(length).ids(length, vocabulary));
  return prompts;
}

TEST_CASE("a batch takes turns in a small cache, and gives the ids of each prompt alone") {
  for_kinds([](const Kind& kind) {
    const Prompts prompts = ragged_prompts();
    ts::Engine roomy = open(kind), tight = open(kind, with_cache_for(kind, 320));
    Prompts alone;
    for (const Ids& prompt : prompts) alone.push_back(ts::generate(roomy, {&prompt, 1}, sampled(80))[0].ids);

    Prompts streamed(prompts.size());
    std::vector<size_t> seen_at(prompts.size());
    size_t tokens = 0, longest_wait = 0;
    const auto completions = ts::generate(tight, prompts, sampled(80), [&](const ts::Token& token) {
      const size_t before = std::exchange(seen_at[token.prompt], ++tokens);
      if (before > 0) longest_wait = std::max(longest_wait, tokens - before);
      streamed[token.prompt].push_back(token.id);
    });
    CHECK(ids_from(completions) == alone);
    CHECK(streamed == alone);
    CHECK(longest_wait > prompts.size());  // One was preempted.
    CHECK(backend_of(tight).room().free_cache_bytes == backend_of(tight).room().cache_bytes);
  });
}

TEST_CASE("a window's sequence that fits only as it grew is computed again in parts") {
  ts::Engine roomy = open(kinds::window), shared = open(kinds::window, with_cache_for(kinds::window, 384));
  const Prompts prompts{{1}, {2}};
  std::vector<ts::Sequence> others;
  size_t tokens = 0;
  const auto completions = ts::generate(shared, prompts, sampled(400), [&](const ts::Token&) {
    // Each job has two of the six pages, and will soon need a third. At once, its tokens would take all six.
    if (++tokens == size_t{2} * 300) shared.forward(others.emplace_back(start(shared)), Ids(65));
  });
  CHECK(ids_from(completions) == ids_from(ts::generate(roomy, prompts, sampled(400))));
}

TEST_CASE("a prompt that cannot run is named, and the others finish") {
  const Kind& kind = kinds::learned_positions;
  ts::Engine roomy = open(kind), tight = open(kind, with_cache_for(kind, 128));
  const Prompts prompts{{1}, {}, Ids(301), {101}, Ids(129), Ids(120), {2}};
  std::vector<size_t> ended;
  ts::GenerateOptions options = sampled(20);
  options.on_completion = [&](size_t prompt, const ts::Completion&) { ended.push_back(prompt); };
  const auto completions = ts::generate(tight, prompts, options);
  CHECK(ended == std::vector<size_t>{1, 2, 3, 4, 0, 5, 6});
  for (const auto& [prompt, cause] : {std::pair{1, "no tokens"},
                                      {2, "300 positions"},
                                      {3, "token id 101"},
                                      {4, "129 tokens do not fit in the cache"},
                                      {5, "129 tokens do not fit in the cache"}}) {
    CHECK(completions[prompt].finish_reason == ts::FinishReason::error);
    CHECK(completions[prompt].error.starts_with(concat("prompt ", prompt + 1, ": ")));
    CHECK(completions[prompt].error.find(cause) != std::string::npos);
  }
  CHECK(completions[5].ids == ts::generate(roomy, {&prompts[5], 1}, sampled(9))[0].ids);
  for (const size_t prompt : {0, 6}) {
    CHECK(completions[prompt].ids == ts::generate(roomy, {&prompts[prompt], 1}, sampled(20))[0].ids);
  }
  check_fails<ts::OutOfMemory>([&] { ts::generate(tight, {&prompts[5], 1}, sampled(20)); }, {"larger cache"});
}

TEST_CASE("under a memory budget a step has no more rows than it covers, and cancelling reaches those that wait") {
  std::string warnings;
  ts::Engine engine = open(kinds::llama, {.ranks = 1,
                                          .threads = 1,
                                          .on_warning = [&](std::string_view message) { warnings += message; },
                                          .max_memory = 200 << 20});
  const Prompts prompts(150, {7});
  CHECK(ids_from(ts::generate(engine, prompts, sampled(2))) ==
        Prompts(150, ts::generate(engine, {prompts.data(), 1}, sampled(2))[0].ids));
  CHECK(warnings.find("memory budget") == std::string::npos);

  const auto cancelled = ts::generate(engine, prompts, sampled(2), [](const ts::Token&) { return false; });
  CHECK(std::ranges::count(cancelled, ts::FinishReason::cancelled, &ts::Completion::finish_reason) == 150);
}

TEST_CASE("engines of several ranks take the same turns") {
  const support::LlamaFolder folder;
  Prompts prompts = ragged_prompts();
  prompts.insert(prompts.begin() + 1, {{-1}, Ids(5000)});
  ts::Engine alone = compiled::open_engine(folder.save(), "f32", {.ranks = 1, .threads = 1, .cache_bytes = 1 << 20});
  std::vector<Prompts> ids(2);
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    ts::Engine engine =
        compiled::open_engine(folder.path(), "f32", {.threads = 1, .cache_bytes = 150'000}, ts::detail::erase(end));
    CHECK(backend_of(engine).room().cache_positions <= 384);
    ids[end.rank()] = ids_from(ts::generate(engine, prompts, end.rank() == 0 ? sampled(80) : sampled(0)));
  });
  CHECK(errors == std::vector<std::string>(2));
  CHECK(ids == std::vector(2, ids_from(ts::generate(alone, prompts, sampled(80)))));
}

}  // namespace runtime_test
