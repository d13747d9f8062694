// Whole models on the device, against the results of their reference code.
#include "device/helpers.hpp"
#include "models/encoder_helpers.hpp"
#include "support/adapters.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace device_test {
namespace {

constexpr ts::Sharding megatron = ts::Sharding::megatron;

/// Between them they have every operation, mask and position bias, and layers that share a cache.
const std::vector<std::string> some_samples{"llama",      "gpt2",        "gptj",      "gemma2-long", "gemma4-e",
                                            "gemma4-moe", "long-bloom",  "falcon-rw", "mpt-clipped", "qwen2-moe",
                                            "gpt-oss",    "deepseek-v3", "llama4",    "t5",          "bart"};

/// Collects the warnings of an engine.
struct Warned {
  ts::Options operator()(ts::Options options) {
    options.on_warning = [this](std::string_view warning) { text += concat(warning, "\n"); };
    return options;
  }
  [[nodiscard]] bool has(std::string_view part) const { return text.find(part) != std::string::npos; }

  std::string text;
};

/// Returns the warnings of what ran on the CPU.
std::string check_on_all_layouts(const std::string& name) {
  CAPTURE(name);
  const support::Sample& model = sample(name);
  Warned warned;
  const Bits alone = logits_of(open(name, warned(on_device())), model);
  CHECK(errors_of(alone, model).back() < support::f32_error);
  CHECK(logits_of(open(name, on_device({.ranks = 3, .threads = 2, .chunk = 7})), model) == alone);
  CHECK(errors_of(logits_of(open(name, on_device({.ranks = 2, .sharding = megatron})), model), model).back() <
        support::f32_error);
  return warned.has("the CPU runs") ? warned.text : "";
}

}  // namespace

TEST_SUITE("models" * doctest::skip()) {
  TEST_CASE("samples match their references, with the same bits on any ranks and chunks") {
    if (!has_device()) return;
    for (const std::string& name : some_samples) CHECK(check_on_all_layouts(name).empty());
  }

  TEST_CASE("groups of experts change no bit, and may be left to the CPU") {
    if (!has_device()) return;
    for (const char* name : {"mixtral", "gpt-oss"}) {
      CAPTURE(name);
      const support::Sample& model = sample(name);
      for (const ts::ExpertPlace place : {ts::ExpertPlace::device, ts::ExpertPlace::cpu}) {
        const auto run = [&](ts::Options options) {
          options.device.experts = place;
          return logits_of(open(name, on_device(options)), model);
        };
        const Bits alone = run({.ranks = 1});
        CHECK(errors_of(alone, model).back() < support::f32_error);
        CHECK(run({.ranks = 3, .expert_groups = 2, .chunk = 5}) == alone);
        CHECK(errors_of(run({.ranks = 3, .sharding = megatron, .expert_groups = 2}), model).back() <
              support::f32_error);
      }
    }
  }

  TEST_CASE("any number of first layers may go to the device") {
    if (!has_device()) return;
    for (const char* name : {"llama", "gemma4-e", "t5"}) {
      for (const size_t layers : {0, 1, 3}) {
        INFO(concat(name, " with ", layers));
        const auto run = [&](size_t ranks) {
          return logits_of(open(name, on_device({.ranks = ranks, .device = {.layers = layers}})), sample(name));
        };
        const Bits alone = run(1);
        CHECK(errors_of(alone, sample(name)).back() < support::f32_error);
        CHECK(run(2) == alone);
      }
    }
  }

  TEST_CASE("smaller dtypes are as close to the reference as on the CPU, with the same bits on any ranks") {
    if (!has_device()) return;
    for (const char* name : {"wide", "wide-moe"}) {
      const support::Sample& model = sample(name);
      for (const char* dtype : {"bf16", "f16", "int8", "int4"}) {
        INFO(concat(name, " as ", dtype));
        const auto median = [&](const Bits& logits) { return errors_of(logits, model)[logits.size() / 2]; };
        const Bits alone = logits_of(open(name, on_device(), dtype), model);
        CHECK(median(alone) < 1.5 * median(logits_of(open(name, {.ranks = 1, .threads = 1}, dtype), model)));
        CHECK(logits_of(open(name, on_device({.ranks = 3, .chunk = 3}), dtype), model) == alone);
        CHECK(median(logits_of(open(name, on_device({.ranks = 3, .sharding = megatron}), dtype), model)) <
              1.5 * median(alone));
      }
    }
  }

  TEST_CASE("an int8 cache is as close to the reference as on the CPU, with the same bits on any ranks") {
    if (!has_device()) return;
    for (const char* name : {"wide", "deepseek-v3", "t5"}) {
      CAPTURE(name);
      const auto run = [&](ts::Options options) {
        options.cache_dtype = ts::cache_dtype<ts::int8>();
        return logits_of(open(name, options), sample(name));
      };
      const auto median = [&](const Bits& logits) { return errors_of(logits, sample(name))[logits.size() / 2]; };
      const Bits alone = run(on_device());
      CHECK(median(alone) > support::f32_error);
      CHECK(median(alone) < 1.5 * median(run({.ranks = 1, .threads = 1})));
      CHECK(run(on_device({.ranks = 3, .chunk = 3})) == alone);
    }
  }

  TEST_CASE("a layer with no device kernel runs on the CPU, with a warning") {
    if (!has_device()) return;
    for (const auto& [name, cause] : {std::pair{"qwen3-next", "a gated DeltaNet"}, {"yuan", "recent tokens"}}) {
      Warned warned;
      const Bits logits = logits_of(open(name, warned(on_device({.ranks = 2}))), sample(name));
      CHECK(errors_of(logits, sample(name)).back() < support::f32_error);
      CHECK_MESSAGE(warned.has(cause), warned.text);
    }
    for (const char* name : {"dora", "router", "tied-head"}) {
      CAPTURE(name);
      const support::AdapterSample adapter(name);
      Warned warned;
      const ts::Options options = warned(on_device({.ranks = 1, .adapters = {{support::adapter_folder(name)}}}));
      CHECK(errors_of(logits_of(open(adapter.base, options), adapter), adapter).back() < support::f32_error);
      CHECK_MESSAGE(warned.has("applies an adapter"), warned.text);
    }
    Warned warned;
    const auto file = support::data_folder() / "gguf/mixtral-q8_0.gguf";
    const support::Sample ids{.ids = {1, 5, 9}};
    const Bits on_cpu = logits_of(compiled::open_engine(file, "stored", {.ranks = 1, .threads = 1}), ids);
    const std::vector<float> mixed =
        floats_in(logits_of(compiled::open_engine(file, "stored", warned(on_device())), ids));
    CHECK(errors_of(on_cpu, {.ids = ids.ids, .logits = mixed}).back() < 0.05);
    CHECK_MESSAGE(warned.has("another program quantised"), warned.text);
  }

  TEST_CASE("experts that are left to the CPU may stream from disk") {
    if (!has_device()) return;
    const ts::Device device{.experts = ts::ExpertPlace::cpu};
    const support::ScratchFolder scratch;
    const ts::Options streaming{.ranks = 2, .resident_layers = 0, .scratch_folder = scratch.path(), .device = device};
    CHECK(logits_of(open("mixtral", on_device(streaming)), sample("mixtral")) ==
          logits_of(open("mixtral", on_device({.ranks = 1, .device = device})), sample("mixtral")));
  }

  TEST_CASE("a budget for the host's memory does not limit a cache that is all on the device") {
    if (!has_device()) return;
    ts::Engine engine = open("wide", on_device({.ranks = 1, .chunk = 16, .max_memory = 64U << 20U}));
    CHECK(backend_of(engine).room().cache_positions == 262'144);
  }

  TEST_CASE("encoders give their states and their labels") {
    if (!has_device()) return;
    for (const char* name : {"bert", "albert", "modernbert", "deberta-v3", "qwen3"}) {
      CAPTURE(name);
      const models_test::EncoderSample& encoder = models_test::encoder_sample(name);
      ts::Engine engine = encoder.open(ts::Task::embed, on_device({.ranks = 2}));
      CHECK(encoder.model.errors(engine.encode(encoder.input())).back() < support::f32_error);
    }
    const models_test::EncoderSample& classifier = models_test::encoder_sample("bert-text");
    ts::Engine engine = classifier.open(ts::Task::classify, on_device());
    const std::vector<float> logits = floats_in(bits_of(engine.encode(classifier.input())));
    REQUIRE(logits.size() == classifier.head.size());
    for (size_t label = 0; label < logits.size(); ++label)
      CHECK(logits[label] == doctest::Approx(classifier.head[label]).epsilon(1e-4));
  }
}

TEST_CASE("every sample matches its reference" * doctest::test_suite("all_models") * doctest::skip()) {
  if (!has_device()) return;
  for (const std::string& name : support::sample_names()) {
    if (const std::string warnings = check_on_all_layouts(name); !warnings.empty()) MESSAGE(name, ": ", warnings);
  }
  for (const models_test::EncoderSample& encoder : models_test::encoder_samples()) {
    CAPTURE(encoder.name);
    ts::Engine engine = encoder.open(ts::Task::embed, on_device({.ranks = 2}));
    CHECK(encoder.model.errors(engine.encode(encoder.input())).back() < support::f32_error);
  }
}

}  // namespace device_test
