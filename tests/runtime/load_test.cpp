#include "compiled/catalog.hpp"
#include "runtime/helpers.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"

namespace runtime_test {

constexpr support::LlamaSizes large{
    .vocabulary = 1024, .hidden = 256, .intermediate = 512, .layers = 1, .heads = 8, .kv_heads = 4, .head_size = 32};

ts::Engine open_rank(const std::filesystem::path& folder, ts::comm::Shm& end, ts::Options options = {}) {
  options.threads = 1;
  return compiled::open_engine(folder, "f32", options, ts::detail::erase(end));
}

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

TEST_CASE("every missing or misshapen tensor is named before any weight is read") {
  support::LlamaFolder folder(large);
  folder.tensors.erase("lm_head.weight");
  std::ranges::reverse(folder.tensors.at("model.layers.0.mlp.down_proj.weight").shape);
  folder.save();
  const size_t before = bytes_read();
  check_fails<ts::FileError>(
      [&] { compiled::open_engine(folder.path(), "f32", {.ranks = 2}); },
      {"lm_head.weight is missing", "down_proj.weight has the shape [512, 256], not [256, 512]"});
  CHECK(bytes_read() - before < 16 * 1024);  // The headers. The smallest matrix has 128 KiB.
}

TEST_CASE("bad options and folders are refused by name") {
  const support::LlamaFolder folder;
  folder.save();
  const auto open_with = [&](const ts::Options& options) {
    return compiled::open_engine(folder.path(), "f32", options);
  };
  check_fails<ts::InvalidArgument>([&] { open_with({.chunk = 0}); }, {"chunk"});
  check_fails<ts::InvalidArgument>([&] { open_with({.ranks = 2, .shares = {1}}); }, {"1 shares for 2 ranks"});
  check_fails<ts::Unsupported>([&] { open_with({.overrides = {{"model_type", "\"mamba\""}}}); }, {"mamba"});
  check_fails<ts::FileError>([&] { open_with({.overrides = {{"num_hidden_layers", "3"}}}); }, {"layers.2."});
  check_fails<ts::FileError>([&] { compiled::open_engine(folder / "absent", "f32"); }, {"absent", "does not exist"});
  check_fails<ts::InvalidArgument>([&] { compiled::open_engine(folder.path(), "int3"); }, {"int3"});
}

TEST_CASE("bf16 has the same logits in 12 bits as in 16, and weights that spill too much are reported") {
  support::LlamaFolder even(large), wild(large);
  for (auto& [name, tensor] : wild.tensors) {
    for (size_t index = 0; tensor.shape.size() == 2 && index < tensor.values.size(); ++index)
      tensor.values[index] = std::ldexp(tensor.values[index], -static_cast<int>(index % 61));
  }
  const ts::detail::MatmulKernel& kernel = compiled::kernels("bf16").linear;
  for (const support::LlamaFolder* folder : {&even, &wild}) {
    std::string warnings;
    const auto warn = [&](std::string_view text) { warnings += text; };
    ts::Engine coded = compiled::open_engine(folder->save(), "bf16", {.ranks = 2, .on_warning = warn});
    ts::Engine plain = compiled::open_engine(folder->path(), "bf16", {.ranks = 1, .plain_bf16 = true});
    for (const size_t count : {1U, 7U, 40U}) {
      const Ids ids = Draws(count).ids(count, large.vocabulary);
      CHECK(afresh(coded, ids) == afresh(plain, ids));
    }
    CHECK(mentions(warnings, "too widely for 12 bits") == (folder == &wild && &kernel.coded() != &kernel));
  }
}

TEST_CASE("four ranks together read the weights once") {
  const support::LlamaFolder folder(large);
  const size_t file_bytes = std::filesystem::file_size(folder.save() / "model.safetensors");
  const size_t before = bytes_read();
  const auto errors = support::on_shm_ranks(4, [&](ts::comm::Shm& end) { open_rank(folder.path(), end); });
  CHECK(errors == std::vector<std::string>(4));
  CHECK(bytes_read() - before >= file_bytes);
  CHECK(bytes_read() - before < file_bytes + file_bytes / 50);
}

TEST_CASE("progress runs from nothing to all, and can cancel the load at any point") {
  const support::LlamaFolder folder;
  folder.save();
  std::vector<std::uint64_t> done;
  std::uint64_t total = 0;
  size_t last_call = 0;
  const auto load = [&] {
    done.clear();
    compiled::open_engine(folder.path(), "int8",
                          {.ranks = 2, .threads = 2, .on_progress = [&](const ts::Progress& progress) {
                             done.push_back(progress.bytes_done);
                             total = progress.bytes_total;
                             return done.size() != last_call;
                           }});
  };
  load();
  CHECK(done.front() == 0);
  CHECK(done.back() == total);
  CHECK(std::ranges::is_sorted(done));

  const size_t calls = done.size();
  for (const size_t call : {size_t{1}, size_t{2}, calls / 2, calls}) {
    last_call = call;
    check_fails<ts::Cancelled>(load, {"loading was cancelled"});
    CHECK(done.size() == call);
  }
}

TEST_CASE("whatever a progress callback throws reaches the caller") {
  struct Interrupt {};
  const ts::ProgressCallback interrupt = [](const ts::Progress& progress) {
    return progress.bytes_done == 0 ? true : throw Interrupt();
  };
  CHECK_THROWS_AS(open(kinds::llama, {.ranks = 1, .threads = 2, .on_progress = interrupt}), Interrupt);
  const support::LlamaFolder folder;
  folder.save();
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    const ts::ProgressCallback at_once = [](const ts::Progress&) -> bool { throw Interrupt(); };
    ts::Engine engine = open_rank(folder.path(), end, {.on_progress = end.rank() == 1 ? at_once : nullptr});
    afresh(engine, Ids{1});
  });
  CHECK(mentions(errors[0], "rank 1"));
}

TEST_CASE("ranks in the user's threads all get the bits of one rank") {
  const support::LlamaFolder folder;
  const Ids ids = Draws(1).ids(70, vocabulary);
  ts::Engine one = compiled::open_engine(folder.save(), "f32", {.ranks = 1, .threads = 1});
  std::vector<Bits> logits(3);
  const auto errors = support::on_shm_ranks(3, [&](ts::comm::Shm& end) {
    ts::Engine engine = open_rank(folder.path(), end);
    ts::Sequence sequence = engine.new_sequence();
    // A rank reads its results while faster ones start the next step.
    for (const ts::TokenId id : ids)
      logits[engine.info().rank].push_back(bits_of(engine.forward(sequence, {&id, 1}))[0]);
  });
  CHECK(errors == std::vector<std::string>(3));
  CHECK(logits == std::vector<Bits>(3, afresh(one, ids)));
}

TEST_CASE("a rank that cannot load, or has other options, fails them all") {
  const support::LlamaFolder folder;
  folder.save();
  for (const std::string& error : support::on_shm_ranks(
           3, [&](ts::comm::Shm& end) { open_rank(end.rank() == 1 ? folder / "absent" : folder.path(), end); })) {
    CHECK_MESSAGE(mentions(error, "absent does not exist"), error);
  }
  for (const std::string& error : support::on_shm_ranks(
           2, [&](ts::comm::Shm& end) { open_rank(folder.path(), end, {.chunk = 10 + end.rank()}); })) {
    CHECK_MESSAGE(mentions(error, "chunk 11"), error);
  }
}

TEST_CASE("ranks with caches of different sizes run out together") {
  const support::LlamaFolder folder;
  folder.save();
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    ts::Engine engine = open_rank(folder.path(), end, {.cache_bytes = end.rank() == 1 ? 30'000U : 3'000'000U});
    afresh(engine, Ids(65));
  });
  CHECK_MESSAGE(mentions(errors[0], "of its 64 positions"), errors[0]);
  CHECK(errors[1] == errors[0]);
}

}  // namespace runtime_test
