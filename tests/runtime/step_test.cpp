#include <cfenv>
#include <limits>

#include "runtime/helpers.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace runtime_test {

size_t rows_wanted(Rows rows, size_t tokens) { return rows == Rows::all ? tokens : rows == Rows::last ? 1 : 0; }

TEST_CASE("each request of a ragged batch gives the bits that it gives alone, whichever rows it wants") {
  for_kinds([](const Kind& kind) {
    ts::Engine alone = open(kind), batched = open(kind, {.ranks = 2, .threads = 2, .chunk = 19});
    Draws draws(1);
    std::vector<ts::Sequence> sequences(4);
    for (size_t seed = 0; seed < sequences.size(); ++seed) sequences[seed] = start(batched, seed);

    for (int step = 0; step < 6; ++step) {
      std::vector<Ids> ids(sequences.size());
      std::vector<ts::Request> requests;
      for (size_t index = 0; index < sequences.size(); ++index) {
        if (draws.count(0, 4) == 0) continue;
        ids[index] = draws.ids(draws.coin() ? 1 : draws.count(2, 45), vocabulary);
        requests.push_back({&sequences[index], ids[index], static_cast<Rows>(draws.count(0, 2)),
                            static_cast<Rows>(draws.count(0, 2))});
      }
      const std::span<const ts::Result> results = batched.step(requests);
      REQUIRE(results.size() == requests.size());

      for (size_t index = 0; index < requests.size(); ++index) {
        const auto [sequence, added, logits, hidden, tentative] = requests[index];
        ts::Sequence twin = start(alone, static_cast<size_t>(sequence - sequences.data()));
        const ts::Request whole{&twin, sequence->ids(), Rows::all, Rows::all};
        const ts::Result expected = alone.step({&whole, 1})[0];
        CHECK(bits_of(results[index].logits) == last_rows(bits_of(expected.logits), rows_wanted(logits, added.size())));
        CHECK(bits_of(results[index].hidden) == last_rows(bits_of(expected.hidden), rows_wanted(hidden, added.size())));
      }
    }
  });
}

TEST_CASE("the logits are the hidden states times the head") {
  support::LlamaFolder folder;
  ts::Engine engine = compiled::open_engine(folder.save(), "f32", {.ranks = 3, .threads = 1});
  ts::Sequence sequence = engine.new_sequence();
  const Ids ids{3, 100, 0};
  const ts::Request request{&sequence, ids, Rows::all, Rows::all};
  const auto [logits, hidden] = engine.step({&request, 1})[0];
  REQUIRE((logits.rows == 3 && logits.columns == vocabulary && hidden.rows == 3 && hidden.columns == 48));
  for (size_t row = 0; row < logits.rows; ++row) {
    for (size_t id = 0; id < vocabulary; ++id) {
      double sum = 0;
      for (size_t i = 0; i < hidden.columns; ++i) sum += double{hidden[row][i]} * folder.head()(id, i);
      CHECK(logits[row][id] == doctest::Approx(sum).epsilon(1e-5));
    }
  }
}

TEST_CASE("unequal shares and expert groups change no bit") {
  const Ids ids = Draws(2).ids(9, vocabulary);
  for_kinds([&](const Kind& kind) {
    ts::Engine one = open(kind);
    for (const std::vector<size_t>& shares : {std::vector<size_t>{2, 1}, {1, 100, 3}}) {
      ts::Engine several = open(kind, {.ranks = shares.size(), .threads = 1, .expert_groups = 2, .shares = shares});
      CHECK(afresh(several, ids) == afresh(one, ids));
    }
  });
}

TEST_CASE("ranks that finish each other's attention change no bit") {
  for (const Kind& kind : {kinds::llama, kinds::window, kinds::encoder}) {  // The last has a bias for each head.
    const Ids ids = Draws(6).ids(600, vocabulary);
    ts::Engine alone = open(kind);
    const Bits expected = afresh(alone, ids, 2);
    for (const size_t threads : {1, 3}) {
      ts::Engine uneven = open(kind, {.ranks = 3, .threads = threads, .chunk = 120 / threads, .shares = {9, 2, 1}});
      CHECK(afresh(uneven, ids, 2) == expected);
    }
  }
}

TEST_CASE("threads that share the spans of a long sequence change no bit") {
  // 256 keys make a second span, and 8192 a second wave of spans.
  const Ids ids = Draws(3).ids(8195, vocabulary);
  const auto decode = [&](size_t threads) {
    ts::Engine engine =
        open(kinds::one_kv_head, {.ranks = 1, .threads = threads, .overrides = {{"num_hidden_layers", "1"}}});
    ts::Sequence sequence = engine.new_sequence();
    Bits logits;
    for (const size_t length : {255, 256, 257, 258, 1000, 8191, 8192, 8193, 8195}) {
      logits.push_back(bits_of(engine.forward(sequence, IdSpan(ids).first(length).subspan(sequence.size())))[0]);
    }
    return logits;
  };
  const Bits expected = decode(1);
  CHECK(decode(2) == expected);
  CHECK(decode(5) == expected);
}

TEST_CASE("a bad request fails the step, and changes no sequence") {
  ts::Engine engine = open(kinds::learned_positions), other = open(kinds::learned_positions);
  const Ids ids{1, 2, 3};
  ts::Sequence good = engine.new_sequence(), second = engine.new_sequence(), foreign = other.new_sequence(), unset;
  const auto refused = [&](ts::Sequence* sequence, const Ids& bad, std::string_view mention) {
    const std::array<ts::Request, 2> requests{{{&good, ids}, {sequence, bad}}};
    check_fails<ts::InvalidArgument>([&] { engine.step(requests); }, {mention});
    CHECK(good.size() + second.size() == 0);
  };
  for (ts::Sequence* sequence : {static_cast<ts::Sequence*>(nullptr), &unset, &foreign})
    refused(sequence, ids, "new_sequence");
  refused(&good, ids, "twice");
  refused(&second, {}, "at least one token");
  refused(&second, {5, -1}, "token id -1");
  refused(&second, {101}, "token id 101");
  refused(&second, Ids(301), "300 positions");

  CHECK(engine.step({}).empty());
  CHECK(bits_of(engine.forward(good, ids, Rows::all)) == afresh(other, ids));
  CHECK(engine.forward(second, Ids(300)).rows == 1);
}

TEST_CASE("a source is for a model with an encoder, which must have one") {
  ts::Engine decoder = open(kinds::llama), encoder = open(kinds::encoder);
  check_fails<ts::InvalidArgument>([&] { return decoder.new_sequence(Ids{1}); }, {"no encoder"});
  check_fails<ts::InvalidArgument>([&] { return encoder.new_sequence(); }, {"needs source"});
  check_fails<ts::InvalidArgument>([&] { return encoder.new_sequence(Ids{101}); }, {"token id 101"});
}

TEST_CASE("a request may take its ids from any sequence of the step") {
  ts::Engine engine = open(kinds::llama);
  const Ids ids = Draws(4).ids(20, vocabulary);
  ts::Sequence parent = engine.new_sequence(), echo = engine.new_sequence();
  engine.forward(parent, ids);
  ts::Sequence fork = parent.fork();  // Its ids have no room to grow, so they will move.
  const std::array<ts::Request, 2> requests{{{&fork, fork.ids()}, {&echo, fork.ids(), Rows::all}}};
  const Bits logits = bits_of(engine.step(requests)[1].logits);
  REQUIRE(ids_of(echo) == ids);
  CHECK(logits == afresh(engine, ids));
  CHECK(std::ranges::equal(fork.ids().subspan(20), ids));
}

TEST_CASE("logits that are not finite are an error, which leaves no trace in the cache") {
  constexpr ts::TokenId damaged = 50;
  support::LlamaFolder folder;
  folder.embedding()(damaged, 7) = std::numeric_limits<float>::quiet_NaN();
  folder.save();
  for (const char* dtype : {"f32", "bf16", "f16", "int8", "int4"}) {
    INFO(std::string(dtype));
    ts::Engine engine = compiled::open_engine(folder.path(), dtype, {.ranks = 2, .threads = 1});
    const Ids ids{1, 2, 3};
    const Bits expected = afresh(engine, ids);
    ts::Sequence sequence = engine.new_sequence();
    engine.forward(sequence, IdSpan(ids).first(2));
    check_fails<ts::Error>([&] { engine.forward(sequence, Ids(70, damaged)); }, {"not finite", dtype});
    CHECK(sequence.size() == 2);
    CHECK(bits_of(engine.forward(sequence, IdSpan(ids).last(1))) == last_rows(expected, 1));
  }
}

TEST_CASE("a steady decode step allocates nothing") {
  for_kinds([](const Kind& kind) {
    const size_t at_first = allocations();
    ts::Engine engine = open(kind, {.ranks = 2, .threads = 2});
    ts::Sequence first = start(engine), second = start(engine);
    const Ids prompt = Draws(5).ids(245, vocabulary);
    engine.forward(first, prompt);
    engine.forward(second, IdSpan(prompt).first(120));
    const std::array<ts::Request, 2> requests{{{&first, IdSpan(prompt).last(1)}, {&second, IdSpan(prompt).first(1)}}};
    engine.step(requests);

    const size_t before = allocations();
    for (int step = 0; step < 15; ++step) engine.step(requests);  // Into a new page, and a new span.
    const size_t after = allocations();
    CHECK(after == before);
    CHECK(before > at_first);
  });
}

TEST_CASE("ranks that are engines of their own allocate nothing for a further token") {
  const support::LlamaFolder folder;
  folder.save();
  std::array<size_t, 2> counts{};
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    ts::Engine engine = compiled::open_engine(folder.path(), "f32", {.threads = 1}, ts::detail::erase(end));
    const ts::GenerateOptions options{.max_new_tokens = 20, .temperature = 1, .top_k = 3, .repetition_penalty = 2};
    size_t tokens = 0;
    ts::generate(engine, std::vector<Ids>{{1, 2}}, options, [&](const ts::Token&) {
      if (++tokens == 3) counts[0] = allocations();
      if (tokens == 19) counts[1] = allocations();
    });
  });
  CHECK(errors == std::vector<std::string>(2));
  CHECK(counts[0] > 0);
  CHECK(counts[1] == counts[0]);
}

TEST_CASE("the caller's rounding and denormal modes change no bit, and are restored") {
  const Ids ids = Draws(6).ids(90, vocabulary);
  for_kinds([&](const Kind& kind) {
    const ts::Options options{.ranks = 1, .threads = 2};
    ts::Engine plain = open(kind, options);
    const Bits expected = afresh(plain, ids);
    const volatile float least = std::numeric_limits<float>::denorm_min();
    CHECK(std::bit_cast<std::uint32_t>(least + least) == 2);

    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    ts::Engine engine = open(kind, options);
    const Bits actual = afresh(engine, ids);
    const volatile float small = 1e-20F, sum = 1 + small;
    std::fesetenv(&saved);
    CHECK(sum > 1);
    CHECK(actual == expected);
  });
}

}  // namespace runtime_test
