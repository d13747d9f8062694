#include "compiled/catalog.hpp"
#include "runtime/helpers.hpp"
#include "support/adapters.hpp"
#include "support/threads.hpp"
#include "tensorshard/checkpoint/adapter/module_pattern.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/generate/generate.hpp"

namespace runtime_test {
namespace {

using support::adapter_folder;
using support::AdapterSample;
using support::sample_folder;

ts::Engine open_adapted(const std::string& name, const char* dtype, ts::Options options = {.ranks = 1, .threads = 1}) {
  options.adapters = {{adapter_folder(name)}};
  return compiled::open_engine(sample_folder(AdapterSample(name).base), dtype, options);
}

/// The errors of the sample's rows, in rising order.
std::vector<double> errors_in(ts::Engine engine, const support::Sample& sample) {
  ts::Sequence sequence = engine.new_sequence(sample.source);
  return sample.errors(engine.forward(sequence, sample.ids, Rows::all));
}

Bits bits_in(ts::Engine engine, const support::Sample& sample) {
  ts::Sequence sequence = engine.new_sequence(sample.source);
  return bits_of(engine.forward(sequence, sample.ids, Rows::all));
}

/// With every sample of this base under its own name. The model alone is "".
ts::Options with_adapters_of(const std::string& base, ts::Options options) {
  for (const std::string& name : support::adapter_names()) {
    if (AdapterSample(name).base == base) options.adapters.push_back({adapter_folder(name), name});
  }
  return options;
}

/// Loads the sample after `change`.
template <class Problem>
void check_refused(const std::string& name, ts::detail::FunctionRef<void(AdapterSample&)> change,
                   std::initializer_list<std::string_view> mentions) {
  const support::ScratchFolder folder;
  AdapterSample adapter(name);
  change(adapter);
  const ts::Options options{.ranks = 1, .threads = 1, .adapters = {{adapter.save(folder.path())}}};
  check_fails<Problem>([&] { compiled::open_engine(sample_folder(adapter.base), "f32", options); }, mentions);
}

void add_lora(AdapterSample& adapter, const std::string& module, size_t outputs, size_t inputs) {
  for (const bool first : {true, false}) {
    const std::string name = concat("base_model.model.", module, first ? ".lora_A.weight" : ".lora_B.weight");
    adapter.tensors[name] = support::seeded_tensor(1, name, 0.3, {first ? 4 : outputs, first ? inputs : 4});
  }
}

}  // namespace

TEST_CASE("adapters give PEFT's logits, in either sharding, on quantised weights, and merged") {
  REQUIRE(support::adapter_names().size() > 10);
  for (const std::string& name : support::adapter_names()) {
    INFO(name);
    const AdapterSample sample(name);
    CHECK(errors_in(open_adapted(name, "f32"), sample).back() < support::f32_error);
    const ts::Options megatron{.ranks = 5, .threads = 1, .sharding = ts::Sharding::megatron};
    CHECK(errors_in(open_adapted(name, "f32", megatron), sample).back() < support::f32_error);
    CHECK(errors_in(open_adapted(name, "stored"), sample).back() < 0.05);
    CHECK(errors_in(open_adapted(name, "int8", megatron), sample)[sample.ids.size() / 2] < 0.08);

    const support::ScratchFolder scratch;
    ts::merge(sample_folder(sample.base), scratch / "merged", {.dtype = "f32", .adapter = adapter_folder(name)});
    const ts::Options quiet{.ranks = 1, .threads = 1, .on_warning = [](std::string_view text) { FAIL_CHECK(text); }};
    CHECK(errors_in(compiled::open_engine(scratch / "merged", "f32", quiet), sample).back() < support::f32_error);
  }
}

TEST_CASE("an adapter's bits do not depend on ranks, threads, chunks or offload") {
  for (const std::string& name : support::adapter_names()) {
    INFO(name);
    AdapterSample sample(name);
    sample.ids = support::sample(sample.base).ids;
    const char* dtype = name.size() % 2 == 0 ? "bf16" : "int4";
    const Bits expected = bits_in(open_adapted(name, dtype), sample);
    CHECK(bits_in(open_adapted(name, dtype, {.ranks = 3, .threads = 1, .chunk = 5}), sample) == expected);
    CHECK(bits_in(open_adapted(name, dtype, {.ranks = 1, .threads = 3, .chunk = 13, .resident_layers = 0}), sample) ==
          expected);
  }
}

TEST_CASE("sequences with different adapters share a step, keep their bits, and allocate nothing") {
  for (const std::string base : {"llama", "gemma2", "gpt2", "flan-t5"}) {
    INFO(base);
    const support::Sample& sample = support::sample(base);
    ts::Engine engine = compiled::open_engine(sample_folder(base), "int8",
                                              with_adapters_of(base, {.ranks = 2, .threads = 2, .resident_layers = 1}));
    std::vector<std::string> names = engine.info().adapters;
    names.insert(names.end(), {"", names[0], ""});
    std::vector<ts::Sequence> sequences;
    std::vector<Bits> expected;
    for (const std::string& name : names) {
      sequences.push_back(engine.new_sequence(sample.source, name));
      expected.push_back(bits_in(name.empty()
                                     ? compiled::open_engine(sample_folder(base), "int8", {.ranks = 1, .threads = 1})
                                     : open_adapted(name, "int8"),
                                 sample));
    }

    std::vector<ts::Request> requests(names.size());
    const auto step = [&](size_t first, size_t count) {
      for (size_t index = 0; index < names.size(); ++index)
        requests[index] = {&sequences[index], IdSpan(sample.ids).subspan(first, count)};
      const size_t before = allocations();
      const std::span<const ts::Result> results = engine.step(requests);
      const size_t made = allocations() - before;
      for (size_t index = 0; index < names.size(); ++index)
        CHECK(bits_of(results[index].logits)[0] == expected[index][first + count - 1]);
      return made;
    };
    CHECK(step(0, 7) > 0);
    CHECK(step(7, 1) + step(8, 1) == 0);
  }
}

TEST_CASE("generation follows the chosen adapter, with a draft copy and on ranks that are engines of their own") {
  const std::vector<Ids> prompts{support::sample("llama").prompt};
  const auto ids_from = [&](ts::Engine& engine, const char* adapter) {
    return ts::generate(engine, prompts, {.max_new_tokens = 30, .end_tokens = Ids(), .adapter = adapter})[0].ids;
  };
  ts::Engine alone = open_adapted("saved", "f32");
  const Ids expected = ids_from(alone, "");

  ts::Options options = with_adapters_of("llama", {.threads = 1});
  options.draft = {.kernels = &compiled::kernels("int8")};
  const std::filesystem::path folder = sample_folder("llama");
  std::array<Ids, 2> got;
  CHECK(support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
          ts::Engine engine = compiled::open_engine(folder, "f32", options, ts::detail::erase(end));
          got[end.rank()] = ids_from(engine, end.rank() == 0 ? "saved" : "dora");  // The options of rank 0 hold.
        }) == std::vector<std::string>(2));
  CHECK(got == std::array{expected, expected});

  ts::Engine engine = compiled::open_engine(folder, "f32", with_adapters_of("llama", {.ranks = 1, .threads = 1}));
  CHECK(ids_from(engine, "") != expected);
  ts::Sequence sequence = engine.new_sequence({}, "saved").fork();
  CHECK(ts::generate(engine, sequence, prompts[0], {.max_new_tokens = 30, .end_tokens = Ids()}).ids == expected);
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, sequence, prompts[0], {.adapter = "dora"}); },
                                   {"not started with", "dora"});
  check_fails<ts::InvalidArgument>([&] { ids_from(engine, "other"); }, {"\"other\"", "choose from \"dora\""});
}

TEST_CASE("an adapter beside the weights applies and is merged, unless it is turned off") {
  const support::ScratchFolder scratch;
  const AdapterSample adapter("patterns");
  const support::Sample& base = support::sample("llama");
  base.write(scratch / "both");
  adapter.save(scratch / "both");
  const auto opened = [&](const char* name, std::vector<ts::Adapter> adapters = {}) {
    return compiled::open_engine(scratch / name, "f32", {.ranks = 1, .threads = 1, .adapters = std::move(adapters)});
  };
  CHECK(errors_in(opened("both"), adapter).back() < support::f32_error);
  CHECK(errors_in(opened("both", {{""}}), base).back() < support::f32_error);
  ts::merge(scratch / "both", scratch / "with", {.dtype = "f32"});
  CHECK(errors_in(opened("with"), adapter).back() < support::f32_error);
  ts::merge(scratch / "both", scratch / "without", {.adapter = ""});
  CHECK(errors_in(opened("without"), base).back() < support::f32_error);
  check_fails<ts::InvalidArgument>([&] { opened("both", {{""}, {scratch / "both"}}); }, {"two adapters have no name"});
  check_fails<ts::InvalidArgument>(
      [&] { ts::merge(sample_folder("llama"), scratch / "both", {.adapter = scratch / "both"}); },
      {"choose another output"});
}

TEST_CASE("a quantised model takes an adapter as it is stored, and is decoded by a merge") {
  const support::ScratchFolder scratch;
  const std::filesystem::path base = support::data_folder() / "gguf/mixtral-q8_0.gguf";
  const auto weights = ts::detail::open_checkpoint(base);
  AdapterSample adapter("fused");
  adapter.tensors.clear();
  for (const char* module : {"model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.o_proj", "lm_head"}) {
    const std::vector<size_t>& shape = weights->info(concat(module, ".weight")).shape;
    add_lora(adapter, module, shape[0], shape[1]);
  }
  const ts::Options options{.ranks = 2, .threads = 1, .adapters = {{adapter.save(scratch / "adapter")}}};
  ts::merge(base, scratch / "merged", {.dtype = "f32", .adapter = scratch / "adapter"});

  ts::Engine merged = compiled::open_engine(scratch / "merged", "f32", {.ranks = 1, .threads = 1});
  support::Sample expected{.ids = {3, 4, 5, 6, 7, 8}};
  for (const auto& row : afresh(merged, expected.ids)) {
    for (const std::uint32_t bits : row) expected.logits.push_back(std::bit_cast<float>(bits));
  }
  CHECK(errors_in(compiled::open_engine(base, "f32", options), expected).back() < support::f32_error);
  CHECK(errors_in(compiled::open_engine(base, "stored", options), expected)[3] < 0.05);
  CHECK(errors_in(compiled::open_engine(base, "stored", {.ranks = 1, .threads = 1}), expected)[3] > 0.2);
}

TEST_CASE("the first pattern in the file wins, even if the keys are not sorted") {
  const support::ScratchFolder folder;
  AdapterSample adapter("patterns");
  adapter.config["alpha_pattern"][".*_proj"] = 1000;
  adapter.save(folder.path());
  std::string text = support::read_file(folder / "adapter_config.json");
  const std::string first = R"(".*_proj": 1000,)";
  text.erase(text.find(first), first.size());
  text.insert(text.find(R"("q_proj": 1.5)") + 13, R"(, "[a-z]+_proj": 6, ".*_proj": 1000)");
  support::write_file(folder / "adapter_config.json", text);
  const ts::Options options{.ranks = 1, .threads = 1, .adapters = {{folder.path()}}};
  CHECK(errors_in(compiled::open_engine(sample_folder("llama"), "f32", options), adapter).back() < support::f32_error);
}

TEST_CASE("patterns match as Python's re.match(rf\"(.*\\.)?({pattern})$\", name)") {
  const auto matches = [](std::string_view pattern) {
    return ts::detail::ModulePattern::matches(pattern, "model.layers.12.mlp.up_proj");
  };
  for (const char* pattern : {"up_proj", "mlp.up.proj", "^model.*", R"(layers\.\d+\.\w*\.(?:gate|up)_proj$)",
                              "x|up_proj", "[0-9][^3-9].+?", "upp?_proj", "(.*)*j", "[_a-z]+"})
    CHECK_MESSAGE(matches(pattern) == true, pattern);
  for (const char* pattern : {"proj", "mlp", "^layers.*", R"(layers\.\d\..*)", "up|proj", "[^u]p_proj", "", "up$_proj"})
    CHECK_MESSAGE(matches(pattern) == false, pattern);
  for (const char* pattern :
       {"(up", "up)", "[a-z", "*", "a{2}", R"(\bup)", "(?!x)", "a++", "[z-a]", "up\\",
        "((((((((((.*)*)*)*)*)*)*)*)*)*)*((((((((((.?)+)+)+)+)+)+)+)+)+)+((((((((((((((.*)*)*)*)*)*)*)*)*)*)*)*)*)*)*"})
    CHECK_MESSAGE(!matches(pattern).has_value(), pattern);
}

TEST_CASE("what an adapter needs and we lack is refused by name") {
  const std::vector<std::pair<std::string, nlohmann::json>> settings{{"peft_type", "IA3"},
                                                                     {"init_lora_weights", "pissa"},
                                                                     {"layer_replication", {{0, 2}}},
                                                                     {"lora_bias", true},
                                                                     {"alora_invocation_tokens", {5}},
                                                                     {"use_next_years_trick", true},
                                                                     {"alpha_pattern", {{"(?<=q)_proj", 2}}}};
  for (const auto& setting : settings)
    check_refused<ts::Unsupported>("fused", [&](auto& own) { own.config[setting.first] = setting.second; },
                                   {setting.first});

  const std::string q = "base_model.model.model.layers.0.self_attn.q_proj";
  check_refused<ts::FileError>("patterns", [&](auto& own) { own.tensors.erase(q + ".lora_B.weight"); },
                               {"matrix B", "q_proj"});
  check_refused<ts::FileError>("patterns", [](auto& own) { own.config["r"] = 5; }, {"has the shape", "rank 5"});
  check_refused<ts::FileError>("patterns", [](auto& own) { own.config["use_dora"] = true; }, {"lora_magnitude_vector"});
  check_refused<ts::FileError>("patterns",
                               [](auto& own) {
                                 own.tensors.clear();
                                 own.tensors["score.weight"] = {{1}, {1}};
                               },
                               {"score.weight", "fits no module"});
  check_refused<ts::FileError>("patterns", [](auto& own) { add_lora(own, "model.layers.9.mlp.up_proj", 8, 8); },
                               {"layers.9", "fits no module"});
  check_refused<ts::FileError>("patterns", [](auto& own) { add_lora(own, "lm_head", 103, 48); },
                               {"lm_head", "[103, 48]", "resized"});
  check_refused<ts::Unsupported>("patterns",
                                 [](auto& own) {
                                   own.tensors["model.layers.0.mlp.up_proj.weight"] =
                                       support::sample("llama").tensors.at("model.layers.0.mlp.up_proj.weight");
                                 },
                                 {"up_proj", "multiplied together", "merge"});
  check_refused<ts::Unsupported>(
      "encoder",
      [](auto& own) { own.tensors["shared.weight"] = support::sample("flan-t5").tensors.at("shared.weight"); },
      {"shared.weight"});
  check_refused<ts::Unsupported>("router",
                                 [](auto& own) {
                                   const std::string module = "model.layers.0.mlp.experts.1.up_proj";
                                   const std::vector<size_t>& shape =
                                       support::sample(own.base).tensors.at(module + ".weight").shape;
                                   add_lora(own, module, shape[0], shape[1]);
                                 },
                                 {"experts.1.up_proj", "routed expert", "merge"});
}

}  // namespace runtime_test
