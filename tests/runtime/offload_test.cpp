#include "runtime/helpers.hpp"
#include "support/process.hpp"
#include "tensorshard/checkpoint/folder.hpp"

namespace runtime_test {
namespace {

constexpr size_t mebibyte = size_t{1} << 20U;

// 29 MB in each layer, and matrices of several chunks.
constexpr Kind broad{"llama", "f32", R"("intermediate_size": 50000, "num_hidden_layers": 3)"};
constexpr Kind many_experts{"mixtral", "f32", R"("num_key_value_heads": 3, "num_local_experts": 24,
    "num_experts_per_tok": 2, "intermediate_size": 2048)"};
constexpr size_t expert_bytes = size_t{3} * 2048 * 48 * sizeof(float);

/// What the refusal of a budget of one byte names.
size_t smallest_budget(const Kind& kind, ts::Options options) {
  options.max_memory = 1;
  try {
    open(kind, options);
  } catch (const ts::OutOfMemory& error) {
    const std::string message = error.what();
    return std::stoul(message.substr(message.find("works is ") + 9)) * mebibyte;
  }
  throw std::runtime_error("one byte was enough");
}

size_t bytes_for_token(ts::Engine& engine, ts::TokenId id) {
  ts::Sequence sequence = engine.new_sequence();
  const size_t before = bytes_read();
  engine.forward(sequence, {&id, 1});
  return bytes_read() - before;
}

}  // namespace

TEST_CASE("layers that stream from disk change no bit, and a steady step still allocates nothing") {
  for_kinds([](const Kind& kind) {
    const Ids ids = Draws(1).ids(40, vocabulary);
    for (const size_t resident : {0, 1}) {
      ts::Options options{.ranks = 3 - resident, .threads = 1 + resident, .chunk = 9};
      options.sharding = resident == 0 ? ts::Sharding::exact : ts::Sharding::megatron;
      ts::Engine whole = open(kind, options);
      options.resident_layers = resident;
      ts::Engine streaming = open(kind, options);
      const size_t read_before = bytes_read();
      CHECK(afresh(streaming, ids) == afresh(whole, ids));
      CHECK(bytes_read() > read_before);

      ts::Sequence sequence = start(streaming);
      streaming.forward(sequence, ids);
      const size_t before = allocations();
      for (const ts::TokenId& id : IdSpan(ids).first(8)) streaming.forward(sequence, {&id, 1});
      const size_t after = allocations();
      CHECK(after == before);
    }
  });
}

TEST_CASE("a budget is refused with the smallest that works, and a larger one reads less") {
  ts::Options options{.ranks = 1, .threads = 2, .chunk = 8};
  const Ids ids = Draws(2).ids(11, vocabulary);
  ts::Engine whole = open(broad, options);
  const Bits expected = afresh(whole, ids);
  const size_t smallest = smallest_budget(broad, options);
  options.max_memory = smallest - mebibyte;
  check_fails<ts::OutOfMemory>([&] { open(broad, options); }, {"too small", concat(smallest / mebibyte, "M")});

  std::vector<size_t> read;
  for (const size_t spare : {0, 50, 100}) {
    options.max_memory = smallest + spare * mebibyte;
    ts::Engine engine = open(broad, options);
    CHECK(afresh(engine, ids) == expected);
    read.push_back(0);
    for (ts::TokenId id = 0; id < 4; ++id) read.back() += bytes_for_token(engine, id);
  }
  CHECK(read[1] < read[0] * 3 / 4);
  CHECK(read[1] > 0);
  CHECK(read[2] == 0);
}

TEST_CASE("one pass over the weights serves a whole batch") {
  ts::Engine engine = open(broad, {.ranks = 1, .threads = 2, .resident_layers = 0});
  const size_t layer_bytes = size_t{3} * 50000 * 48 * sizeof(float), steps = 4;
  std::vector<ts::Sequence> sequences(8);
  std::vector<ts::Request> requests;
  requests.reserve(sequences.size());
  const Ids id{5};
  for (ts::Sequence& sequence : sequences) requests.push_back({&(sequence = engine.new_sequence()), id});
  const size_t before = bytes_read();
  for (size_t step = 0; step < steps; ++step) engine.step(requests);
  // The reader may be ahead by a little more than a layer, at either end.
  const double passes = static_cast<double>(bytes_read() - before) / (3 * layer_bytes);
  CHECK(std::abs(passes - steps) < 0.5);
}

TEST_CASE("a mixture reads only the routed experts, and keeps the hot ones") {
  ts::Options options{.ranks = 1, .threads = 1, .chunk = 16, .cache_bytes = mebibyte};
  const Ids ids = Draws(3).ids(60, vocabulary);
  ts::Engine whole = open(many_experts, options);
  const size_t routed_bytes = size_t{2} * 2 * expert_bytes;
  options.max_memory = smallest_budget(many_experts, options) + 6 * expert_bytes;
  ts::Engine engine = open(many_experts, options);

  const size_t cold = bytes_for_token(engine, 7);
  CHECK(cold >= routed_bytes);
  CHECK(cold < routed_bytes + expert_bytes / 2);
  CHECK(bytes_for_token(engine, 7) < expert_bytes / 10);  // Only the embedding's row.

  CHECK(afresh(engine, ids) == afresh(whole, ids));
  size_t read = 0;
  for (int repeat = 0; repeat < 12; ++repeat) read = bytes_for_token(engine, 99);
  CHECK(read < expert_bytes / 10);
}

TEST_CASE("a step that a budget does not cover warns once") {
  std::vector<std::string> warnings;
  ts::Engine engine =
      open(kinds::learned_positions,
           {.on_warning = [&](std::string_view text) { warnings.emplace_back(text); }, .max_memory = 500 * mebibyte});
  warnings.clear();  // Loading may have warned of a slow build.
  afresh(engine, Ids(64, 1));
  CHECK(warnings.empty());
  for (int repeat = 0; repeat < 2; ++repeat) afresh(engine, Ids(65, 1));
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find("65") != std::string::npos);
}

TEST_CASE("the scratch file has no name, and a folder that cannot take it is named") {
  const support::ScratchFolder folder;
  ts::Options options{.ranks = 1, .threads = 1, .resident_layers = 0, .scratch_folder = folder.path()};
  const ts::Engine engine = open(kinds::llama, options);
  CHECK(ts::detail::list_folder(folder.path()).empty());
  CHECK(support::fails_on_full_disk([&] { open(kinds::llama, options); }));
  options.scratch_folder = folder / "absent";
  check_fails<ts::FileError>([&] { open(kinds::llama, options); }, {"absent", "scratch folder"});
  options.max_memory = 500 * mebibyte;
  check_fails<ts::InvalidArgument>([&] { open(kinds::llama, options); }, {"not both"});
}

TEST_CASE("a model that cannot fit says so before loading, and names the remedy") {
  const Kind vast{"llama", "f32", R"("hidden_size": 6144, "intermediate_size": 1000000, "num_hidden_layers": 1000)"};
  check_fails<ts::OutOfMemory>([&] { open(vast); }, {"MiB", "memory budget"});
}

}  // namespace runtime_test
