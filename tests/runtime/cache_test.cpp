#include "runtime/helpers.hpp"

namespace runtime_test {

TEST_CASE("after any forks and cuts, a sequence gives the bits of one that only ever held its tokens") {
  for_kinds([](const Kind& kind) {
    ts::Engine engine = open(kind, {.ranks = 2, .threads = 2}), twin = open(kind);
    Draws draws(1);
    std::array<ts::Sequence, 3> sequences{start(engine), start(engine), start(engine)};
    for (int round = 0; round < 14; ++round) {
      CAPTURE(round);
      ts::Sequence& changed = sequences[draws.count(0, 2)];
      changed = sequences[draws.count(0, 2)].fork();
      // Inside a page, or at its border.
      const size_t cut = draws.count(changed.size() / 2, changed.size());
      if (round % 3 > 0) changed.truncate(round % 3 == 1 ? cut : cut / 64 * 64);

      std::array<Ids, 3> ids;
      std::vector<ts::Request> requests;
      for (size_t index = 0; index < 3; ++index) {
        if (draws.count(0, 3) == 0) continue;
        ids[index] = draws.ids(round == 0 ? 60 : draws.count(1, 17), vocabulary);
        requests.push_back({&sequences[index], ids[index]});
      }
      const std::span<const ts::Result> results = engine.step(requests);
      for (size_t index = 0; index < requests.size(); ++index) {
        CHECK(bits_of(results[index].logits) == last_rows(afresh(twin, requests[index].sequence->ids()), 1));
      }
    }
  });
}

TEST_CASE("a sequence cannot be cut to more than it has, and may outlive its engine") {
  ts::Sequence sequence;
  {
    ts::Engine engine = open(kinds::llama);
    sequence = engine.new_sequence();
    engine.forward(sequence, Ids{4, 5, 6});
  }
  check_fails<ts::InvalidArgument>([&] { sequence.truncate(4); }, {"3 tokens to 4"});
  ts::Sequence fork = sequence.fork();
  fork.truncate(2);
  CHECK(ids_of(fork) == Ids{4, 5});
  CHECK(ids_of(sequence) == Ids{4, 5, 6});
}

/// 64 positions of 2 layers, keys and values, with 16 features of 2 bytes for each kv head.
constexpr size_t page_bytes(size_t kv_heads) { return size_t{64} * 2 * kv_heads * (8 + 16) * 2; }

TEST_CASE("a step that the cache has no room for changes nothing, and freed pages serve again") {
  ts::Engine engine = open(kinds::llama, {.ranks = 1, .threads = 1, .cache_bytes = 3 * page_bytes(2)});
  ts::Engine roomy = open(kinds::llama);
  const Ids all = Draws(2).ids(192, vocabulary);
  const IdSpan ids = all;
  const Bits expected = afresh(roomy, ids);

  ts::Sequence first = engine.new_sequence(), second = engine.new_sequence();
  engine.forward(first, ids.first(100));
  const std::array<ts::Request, 2> requests{{{&first, ids.subspan(100, 29)}, {&second, ids.first(1)}}};
  check_fails<ts::OutOfMemory>([&] { engine.step(requests); }, {"room for 64 more of its 192", "128 are needed"});
  CHECK(first.size() == 100);
  CHECK(second.size() == 0);
  CHECK(bits_of(engine.forward(first, ids.subspan(100, 50)))[0] == expected[149]);

  second = first.fork();  // Costs nothing until it is written to.
  check_fails<ts::OutOfMemory>([&] { engine.forward(second, ids.subspan(150, 1)); }, {"room for 0"});
  first.truncate(128);
  CHECK(bits_of(engine.forward(second, ids.subspan(150)))[0] == expected[191]);

  first = {};
  second = {};
  CHECK(afresh(engine, ids) == expected);
}

TEST_CASE("a source takes pages too, until its last sequence ends") {
  ts::Engine engine = open(kinds::encoder, {.ranks = 1, .threads = 1, .cache_bytes = 2 * page_bytes(6)});
  const Ids source(65, 1);
  ts::Sequence fork = engine.new_sequence(source).fork();
  check_fails<ts::OutOfMemory>([&] { return engine.new_sequence(source); }, {"room for 0"});
  fork = {};
  CHECK_NOTHROW(fork = engine.new_sequence(source));
}

TEST_CASE("a cache too small for one page is refused") {
  check_fails<ts::OutOfMemory>([] { open(kinds::llama, {.cache_bytes = 100}); }, {"100 bytes", "one page"});
}

}  // namespace runtime_test
