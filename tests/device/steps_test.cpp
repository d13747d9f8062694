// What a step asks of the driver, and what happens when the driver fails.
#include <cstdlib>

#include "device/helpers.hpp"
#include "runtime/meters.hpp"
#include "tensorshard/runtime/draft_model.hpp"

namespace device_test {
namespace {

using Ids = std::vector<ts::TokenId>;

size_t layers_of(const char* name) { return sample(name).config.at("num_hidden_layers"); }

Bits run_alone(ts::Engine& engine, const Ids& ids) {
  ts::Sequence sequence = engine.new_sequence();
  return bits_of(engine.forward(sequence, ids));
}

}  // namespace

TEST_SUITE("models" * doctest::skip()) {
  TEST_CASE("the products run on the device") {
    if (!has_device()) return;
    ts::Engine engine = open("llama");
    CHECK(engine.info().device == best_device().name);
    Spy spy;
    const Bits right = run_alone(engine, {3});
    CHECK(spy.products == 6 * layers_of("llama") + 1);  // Gate and up are one.
    run_alone(engine, {4});
    spy.drops_products = true;
    CHECK(run_alone(engine, {3}) != right);
  }

  TEST_CASE("a decode step allocates nothing, and waits once, or once more for each layer of experts on the CPU") {
    if (!has_device()) return;
    for (const ts::ExpertPlace place : {ts::ExpertPlace::device, ts::ExpertPlace::cpu}) {
      ts::Engine engine = open("mixtral", on_device({.ranks = 1, .threads = 2, .device = {.experts = place}}));
      ts::Sequence sequence = engine.new_sequence();
      const Ids prompt{1, 2, 3}, next{4};
      engine.forward(sequence, prompt);
      engine.forward(sequence, next);
      const Spy spy;
      const size_t before = runtime_test::allocations();
      constexpr size_t steps = 70;  // Into a second page.
      for (size_t step = 0; step < steps; ++step) engine.forward(sequence, next);
      CHECK(runtime_test::allocations() == before);
      CHECK(spy.allocations == 0);
      CHECK(spy.waits == steps * (1 + (place == ts::ExpertPlace::cpu ? layers_of("mixtral") : 0)));
    }
  }

  TEST_CASE("an encoder's longest input has its room from the start, whatever the chunk") {
    if (!has_device()) return;
    ts::Engine engine = open("bart", on_device({.ranks = 1, .chunk = 2}));
    const ts::Sequence shortest = engine.new_sequence(Ids{3});
    const Spy spy;
    const ts::Sequence longest = engine.new_sequence(Ids(engine.info().context, 3));
    CHECK(spy.products > 0);
    CHECK(spy.allocations == 0);
  }

  TEST_CASE("a device that can run nothing is not used, and one that can hold nothing is refused") {
    if (!has_device()) return;
    CHECK(open("yuan", on_device({.ranks = 1, .device = {.layers = 1}})).info().device.empty());
    check_fails<ts::OutOfMemory>([] { open("qwen3-next", on_device({.ranks = 1, .device = {.memory = 1024}})); },
                                 {"1 KiB"});
  }

  TEST_CASE("batches and forks change no bit") {
    if (!has_device()) return;
    for (const char* name : {"mixtral-window", "gemma2"}) {
      CAPTURE(name);
      ts::Engine engine = open(name, on_device({.ranks = 2, .chunk = 100}), "int8");
      const size_t vocabulary = engine.info().vocabulary;
      const std::vector<Ids> prompts{Draws(1).ids(300, vocabulary), Draws(2).ids(1, vocabulary),
                                     Draws(3).ids(70, vocabulary)};
      std::vector<ts::Sequence> sequences;
      std::vector<ts::Request> requests;
      sequences.reserve(prompts.size());
      requests.reserve(prompts.size());
      for (const Ids& prompt : prompts) requests.push_back({&sequences.emplace_back(engine.new_sequence()), prompt});
      std::vector<Bits> together;
      for (const ts::Result& result : engine.step(requests)) together.push_back(bits_of(result.logits));
      for (size_t index = 0; index < prompts.size(); ++index)
        CHECK(together[index] == run_alone(engine, prompts[index]));

      ts::Sequence fork = sequences[2].fork();
      for (const ts::TokenId id : {5, 6}) {
        Ids longer = prompts[2];
        longer.push_back(id);
        const Bits continued = bits_of(engine.forward(id == 5 ? fork : sequences[2], Ids{id}));
        CHECK(continued == run_alone(engine, longer));
      }
    }
  }

  TEST_CASE("a failure of the driver is an error that says what failed") {
    if (!has_device()) return;
    ts::Engine launching = open("llama", on_device({.ranks = 2})), waiting = open("llama");
    Spy spy;
    spy.wait_status = CL_OUT_OF_RESOURCES;
    check_fails<ts::Error>([&] { run_alone(waiting, {1}); }, {"failed to run its kernels", "out of resources"});
    spy.wait_status = CL_SUCCESS;
    spy.drops_products = true;
    spy.product_status = CL_INVALID_WORK_GROUP_SIZE;
    check_fails<ts::Error>([&] { run_alone(launching, {1}); }, {"the kernel multiply_few", "-54"});
    spy.largest_buffer = 100'000;
    check_fails<ts::OutOfMemory>([&] { open("llama"); }, {"too little memory", "smaller cache"});
    check_fails<ts::Error>([&] { queue().kernel("kernel void broken() { nonsense(); }", "broken"); },
                           {"failed to compile", "nonsense"});
  }

  TEST_CASE("compiled kernels are kept on disk, and a damaged file is replaced") {
    if (!has_device()) return;
    const support::ScratchFolder folder;
    const std::filesystem::path usual = ocl::program_cache_folder().parent_path().parent_path();
    const Spy spy;
    std::string warnings;
    const auto compiles = [&] {
      const size_t before = spy.compilations;
      ocl::Context(best_device()).program("kernel void idle() {}", [&](std::string_view text) { warnings += text; });
      return spy.compilations > before;
    };
    setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
    CHECK(compiles());
    CHECK_FALSE(compiles());
    const std::filesystem::path file = *std::filesystem::directory_iterator(folder / "tensorshard/kernels");
    std::filesystem::resize_file(file, std::filesystem::file_size(file) / 2);
    CHECK(compiles());
    CHECK_FALSE(compiles());
    CHECK(warnings.empty());
    setenv("XDG_CACHE_HOME", file.c_str(), 1);
    CHECK(compiles());
    CHECK(warnings.find("compiled at every start") != std::string::npos);
    setenv("XDG_CACHE_HOME", usual.c_str(), 1);
  }

  TEST_CASE("a draft model runs on the CPU, and a copy is refused") {
    if (!has_device()) return;
    ts::Options options = on_device();
    options.draft = ts::draft_model<ts::f32>(support::sample_folder("llama"));
    ts::Engine engine = open("llama", options);
    CHECK(backend_of(engine).draft_sources().model->info().device.empty());
    options.draft = ts::draft_model<ts::int8>();
    check_fails<ts::Unsupported>([&] { open("llama", options); }, {"cache that is on a device"});
  }
}

}  // namespace device_test
