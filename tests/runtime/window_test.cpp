// Layers with a sliding window free the pages behind it.
#include "runtime/helpers.hpp"
#include "tensorshard/cache/page_pool.hpp"

namespace runtime_test {
namespace {

constexpr Kind window_of_64{"mistral", "bf16", R"("num_key_value_heads": 2, "sliding_window": 64)"};

/// 64 positions of one layer's 2 heads, keys and values, with 8 and 16 features of 2 bytes.
constexpr size_t layer_page_bytes = size_t{64} * 2 * (8 + 16) * 2;

/// The last logits, or none if the cache is too small.
Bits within(const Kind& kind, size_t cache_bytes, IdSpan ids, size_t at_once) {
  ts::Engine engine = open(kind, {.ranks = 1, .threads = 1, .cache_bytes = cache_bytes});
  ts::Sequence sequence = engine.new_sequence();
  Bits last;
  try {
    ts::detail::for_steps({0, ids.size()}, at_once, [&](ts::Range part) {
      last = bits_of(engine.forward(sequence, ids.subspan(part.first, part.size())));
    });
  } catch (const ts::OutOfMemory&) {
    return {};
  }
  return last;
}

}  // namespace

TEST_CASE("a window of 64 over 40,000 tokens takes no more cache than over 4,000") {
  const Ids all = Draws(3).ids(40'000, vocabulary);
  const IdSpan ids = all;
  constexpr size_t page = 2 * layer_page_bytes;
  Bits first;
  for (const size_t at_once : {40'000, 100}) {
    CAPTURE(at_once);
    size_t pages = 1;
    while (within(window_of_64, pages * page, ids.first(4000), at_once).empty()) ++pages;
    CHECK(pages <= (at_once == 100 ? 6 : 11));  // The window, a spare page and one pass, however they lie.
    const Bits last = within(window_of_64, pages * page, ids, at_once);
    REQUIRE(!last.empty());
    if (first.empty()) first = last;
    CHECK(last == first);
  }
}

TEST_CASE("beside a window, only the layers without one take more cache as a sequence grows") {
  const Ids ids = Draws(4).ids(size_t{64} * 40, vocabulary);
  CHECK(!within(kinds::two_caches, (40 + 5) * layer_page_bytes, ids, 64).empty());
  CHECK(within(kinds::two_caches, 40 * layer_page_bytes, ids, 64).empty());
}

TEST_CASE("forks and cuts behind a window give the bits of a sequence that only ever held its tokens") {
  for (const Kind& kind : {kinds::window, kinds::two_caches, kinds::filter}) {
    INFO(std::string(kind.name));
    ts::Engine engine = open(kind, {.ranks = 2, .threads = 2, .chunk = 50}), twin = open(kind);
    Draws draws(5);
    std::array<ts::Sequence, 3> sequences{start(engine), start(engine), start(engine)};
    for (int round = 0; round < 16; ++round) {
      CAPTURE(round);
      ts::Sequence& changed = sequences[draws.count(0, 2)];
      changed = sequences[draws.count(0, 2)].fork();
      changed.truncate(changed.size() - draws.count(0, std::min<size_t>(changed.size(), round % 2 == 0 ? 70 : 400)));
      std::array<Ids, 3> ids;
      std::vector<ts::Request> requests;
      for (size_t index = 0; index < 3; ++index) {
        ids[index] = draws.ids(draws.count(1, round % 4 == 0 ? 300 : 20), vocabulary);
        requests.push_back({&sequences[index], ids[index]});
      }
      const std::span<const ts::Result> results = engine.step(requests);
      for (size_t index = 0; index < 3; ++index) {
        CHECK(bits_of(results[index].logits) == last_rows(afresh(twin, sequences[index].ids()), 1));
      }
    }
  }
}

TEST_CASE("no run of steps overdraws a cache that several kinds share, or changes a bit") {
  for (size_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const size_t pages = draws.count(6, 20), chunk = draws.count(1, 4) * 37;
    ts::Engine engine =
        open(kinds::two_caches, {.ranks = 1, .threads = 2, .chunk = chunk, .cache_bytes = pages * layer_page_bytes});
    ts::Engine twin = open(kinds::two_caches);
    std::array<ts::Sequence, 4> sequences{start(engine), start(engine), start(engine), start(engine)};
    size_t served = 0;
    for (int round = 0; round < 40; ++round) {
      ts::Sequence& sequence = sequences[draws.count(0, 3)];
      if (round % 3 == 0) sequence = sequences[draws.count(0, 3)].fork();
      if (round % 2 == 0) sequence.truncate(draws.count(0, sequence.size()));
      try {
        const Bits got = bits_of(engine.forward(sequence, draws.ids(draws.count(1, 330), vocabulary)));
        CHECK(got == last_rows(afresh(twin, sequence.ids()), 1));
        ++served;
      } catch (const ts::OutOfMemory&) {
        sequences[draws.count(0, 3)] = start(engine);
      }
    }
    CHECK(served > 5);
  }
}

TEST_CASE("pages that one kind has freed go back to the system when another kind needs their memory") {
  using ts::detail::PageMove;
  const std::array<size_t, 2> page_bytes{100, 300};
  ts::detail::PagePool pool(page_bytes, 600);
  std::vector<PageMove> moves;
  for (int page = 0; page < 5; ++page) pool.acquire(0, moves);
  for (const ts::detail::PageId page : {0, 1, 2, 3}) pool.release(0, page);
  CHECK(moves.empty());
  pool.acquire(1, moves);  // 800 bytes would be touched.
  CHECK(pool.available() == 200);
  REQUIRE(moves.size() == 2);
  for (const PageMove& move : moves) CHECK((move.kind == 0 && move.from < 4 && move.to == ts::detail::no_page));
  const ts::detail::PageId warm = pool.acquire(0, moves);
  CHECK((moves.size() == 2 && warm != moves[0].from && warm != moves[1].from));
}

}  // namespace runtime_test
