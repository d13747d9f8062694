// Compression and distillation, against what tests/reference/make_compression.py got from DeepSpeed and PyTorch.
#include <sstream>

#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "compiled/families.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/shard.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

/// The rows and the models, and then the cases.
const Json& records() {
  static const Json all = reference("compression.json");
  return all;
}

std::vector<Json> cases() { return {records().begin() + 1, records().end()}; }

fs::path model_folder(const std::string& name) {
  static const ScratchFolder scratch;
  if (fs::exists(scratch / name)) return scratch / name;
  const Json& own = records()[0]["models"][name];
  support::Sample model;
  model.config = own["config"];
  for (const auto& tensor : own["tensors"].items())
    model.tensors[tensor.key()] = support::seeded_tensor(0, tensor.key(), tensor.value()[0], tensor.value()[1]);
  model.write(scratch / name);
  return scratch / name;
}

/// A run with the settings of the reference, in a folder of its own.
struct Compressed : ScratchFolder {
  Compressed(fs::path folder, const Json& section) : model(std::move(folder)) {
    options.on_warning = [this](std::string_view message) { warnings += message; };
    if (section.empty()) return;
    options.compression = *this / "compress.json";
    support::write_file(options.compression, section.dump());
  }

  explicit Compressed(const Json& record) : Compressed(model_folder(record["model"]), record["section"]) {
    options.adam.epsilon = record["epsilon"];
    if (!record.contains("teacher")) return;
    const Json& teacher = record["teacher"];
    options.teacher = {model_folder(teacher["model"]), teacher["weight"], teacher["temperature"]};
  }

  Steps go(const Layout& layout = {}, size_t last = 0) {
    options = layout(options);
    return train(model, rows, run, options, "f32", last);
  }

  fs::path merged() {
    ts::merge(run, *this / "merged", {.on_warning = options.on_warning});
    return *this / "merged";
  }

  fs::path model;
  fs::path run = path() / "run";
  Rows rows = records()[0]["rows"];
  ts::TrainOptions options{
      .steps = 6, .batch = 3, .learning_rate = 0.02, .clip = 0, .adam = {.weight_decay = 0.1}, .shuffle = false};
  std::string warnings;
};

void check_steps(const Steps& steps, size_t count, const Json& record) {
  REQUIRE(steps.size() == count);
  for (const ts::TrainStep& step : steps) {
    CAPTURE(step.step);
    const Json& wanted = record["steps"][step.step - 1];
    CHECK(step.loss == near(wanted[0]));
    CHECK(step.distillation_loss == near(wanted[1]));
    CHECK(step.gradient_norm == near(wanted[2], 1e-4));
  }
}

std::vector<float> last_logits(const fs::path& model, const std::vector<ts::TokenId>& ids) {
  ts::Engine engine = compiled::open_engine(model, "f32", {.ranks = 1, .threads = 1});
  ts::Sequence sequence = engine.new_sequence();
  const std::span<const float> row = engine.forward(sequence, ids, ts::Rows::all)[ids.size() - 1];
  return {row.begin(), row.end()};
}

Json config_of(const fs::path& model) { return Json::parse(support::read_file(model / "config.json")); }

/// A technique with one group, which applies from the start.
Json technique(const std::string& name, const char* shared, const char* parameters, const char* pattern) {
  Json own{{"shared_parameters", {{"enabled", true}, {"schedule_offset", 0}}}};
  own["shared_parameters"].update(Json::parse(shared));
  own["different_groups"]["g"] = {{"params", Json::parse(parameters)}, {"modules", Json::array({pattern})}};
  return {{name, own}};
}

Json own_format(const std::string& dtype) {
  return {{"weight_quantization", {{"shared_parameters", {{"enabled", true}, {"quantization_type", dtype}}}}}};
}

Json kept_layers(const std::vector<size_t>& layers) {
  return {{"layer_reduction", {{"enabled", true}, {"teacher_layer", layers}}}};
}

}  // namespace

TEST_CASE("the same weights get DeepSpeed's masks and grids") {
  for (const Json& record : cases()) {
    if (record["tensors"].empty()) continue;
    CAPTURE(record["name"].get<std::string>());
    Compressed own(record);
    own.options.learning_rate = 0;
    own.go();
    const Tensors got = saved(own.run);
    // One and two bits have a mean for their magnitude, which depends on the order of a sum.
    const size_t bits =
        record["section"].value("/weight_quantization/different_groups/g/params/target_bits"_json_pointer, size_t{8});
    for (const auto& tensor : record["tensors"].items()) {
      CAPTURE(tensor.key());
      std::istringstream text(tensor.value().get<std::string>());
      const std::vector<float> wanted{std::istream_iterator<float>(text), {}};
      if (bits > 2) CHECK(got.at(tensor.key()) == wanted);
      check_alike({{"", got.at(tensor.key())}}, {{"", wanted}}, 2e-7);
    }
  }
}

TEST_CASE("a run has DeepSpeed's losses, and merges into the model that DeepSpeed cleans") {
  for (const Json& record : cases()) {
    CAPTURE(record["name"].get<std::string>());
    Compressed own(record);
    check_steps(own.go(), 6, record);
    CHECK(own.warnings == "");
    const fs::path merged = own.merged();
    check_alike({{"", last_logits(merged, own.rows[0])}}, {{"", record["logits"]}}, support::f32_error);

    const bool is_llama = record["model"] == "llama";
    CHECK(config_of(merged)[is_llama ? "intermediate_size" : "n_inner"] == record.value("width", 18));
    CHECK(config_of(merged)[is_llama ? "num_hidden_layers" : "n_layer"] ==
          record["section"].value("/layer_reduction/keep_number_layer"_json_pointer, is_llama ? 3 : 1));
    CHECK(own.warnings.empty() != record["section"].contains("activation_quantization"));
  }
}

TEST_CASE("a run that is resumed on other ranks and ZeRO stages still has DeepSpeed's losses") {
  std::vector<Layout> layouts{{3, 3, 1, 1024, 200},           {2, 0}, {2, 3, 1, 1024, 999, true}, {3, 1},
                              {1, 3, 1, 1024, 999, false, 2}, {2, 2}};
  for (const Json& record : cases()) {
    CAPTURE(record["name"].get<std::string>());
    CAPTURE(layouts[0]);
    Compressed own(record);
    check_steps(own.go(layouts[0], 3), 3, record);
    own.options.resume = true;
    check_steps(own.go(layouts[1]), 3, record);
    CHECK(own.warnings == "");
    std::ranges::rotate(layouts, layouts.begin() + 1);
  }
}

TEST_CASE("experts are compressed alike on any ranks, also where one has no tokens for them") {
  Json section = technique("activation_quantization", R"({"range_calibration": "static"})", R"({"bits": 4})", "w2");
  section.update(technique("row_pruning", R"({"method": "topk"})", R"({"dense_ratio": 0.5})", "w1"));
  const auto step_on = [&](const Layout& layout) {
    Compressed own(sample_folder("mixtral"), section);
    own.rows = {{3, 4}, {5, 6, 7}};
    own.options.batch = 2;
    return own.go(layout, 1).at(0);
  };
  const ts::TrainStep alone = step_on({}), spread = step_on({3, 3});
  CHECK(spread.loss == near(alone.loss));
  CHECK(spread.gradient_norm == near(alone.gradient_norm));
}

TEST_CASE("on the same ranks, a resumed run has the bits of an unbroken one, also with stochastic rounding") {
  Json record = cases().back();
  record["section"]["weight_quantization"]["shared_parameters"]["rounding"] = "stochastic";
  Compressed whole(record), broken(record);
  whole.go({2, 3});
  broken.go({2, 3}, 3);
  broken.options.resume = true;
  broken.model = broken.run;
  broken.go({2, 3});
  CHECK(saved(broken.run) == saved(whole.run));
  CHECK(saved(broken.run, "exp_avg") == saved(whole.run, "exp_avg"));
}

TEST_CASE("a compressed checkpoint of format version 2 resumes") {
  const Json record = cases().back();
  Compressed own(record);
  fs::copy(support::data_folder() / "train/saves/version2-compression", own.run);
  own.model = own.run;
  own.options.resume = true;
  check_steps(own.go({2, 2}), 3, record);
  CHECK(own.warnings == "");
}

TEST_CASE("stochastic rounding takes a neighbour on the grid, with the chance that leaves no bias") {
  Compressed own(sample_folder("llama"), technique("weight_quantization", R"({"rounding": "stochastic"})",
                                                   R"({"target_bits": 4})", "0.mlp.up_proj"));
  own.options.learning_rate = 0;
  own.go({}, 1);
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const std::vector<float> before = sample("llama").tensors.at(name).values, after = saved(own.run).at(name);
  const double step = std::max(-std::ranges::min(before), std::ranges::max(before)) / 8;
  double count = 0, farther = 0, chances = 0, strays = 0;
  for (size_t index = 0; index < before.size(); ++index) {
    const double place = before[index] / step, code = std::round(after[index] / step);
    if (place > 7) continue;
    strays += std::abs(after[index] / step - code) > 1e-5 || std::abs(code - place) >= 1 ? 1 : 0;
    farther += std::abs(code - place) > 0.5 ? 1 : 0;
    chances += std::abs(std::round(place) - place);
    ++count;
  }
  CHECK(strays == 0);
  CHECK(std::abs(farther - chances) < 2 * std::sqrt(count));  // More than four standard deviations.
}

TEST_CASE("a run for int4 or int8 has the held-out loss of the weights that shard makes of it") {
  for (const auto& entry : std::vector<std::pair<std::string, std::string>>{{"llama", "int4"},
                                                                            {"llama", "int8"},
                                                                            {"rope-llama3", "int4"},
                                                                            {"gpt2", "int4"},
                                                                            {"phi3", "int4"},
                                                                            {"pythia", "int4"},
                                                                            {"gemma2", "int4"},
                                                                            {"gpt-oss", "int4"},
                                                                            {"qwen2-moe", "int4"}}) {
    CAPTURE(entry.first);
    const std::string& dtype = entry.second;
    Json section = own_format(dtype);
    if (entry.first == "phi3") section.update(technique("row_pruning", "{}", R"({"dense_ratio": 0.8})", "gate_up"));
    Compressed own(sample_folder(entry.first), section);
    own.options.steps = 1;
    own.options.learning_rate = 1e-3;
    own.options.validation.sequences = own.rows;
    const double trained = own.go({2, 3}).at(0).validation.value_or(ts::ValidationResult{}).loss;

    const auto loss_of = [&](const fs::path& model) {
      Compressed plain(model, {});
      plain.options = {.steps = 1, .batch = plain.rows.size()};
      return plain.go().at(0).loss;
    };
    ts::detail::shard_model(own.run, own / "sharded", compiled::families(), compiled::kernels(dtype),
                            {.ranks = 1, .threads = 1});
    ts::merge(own / "sharded", own / "decoded", {.dtype = "f32"});
    CHECK(loss_of(own / "decoded") == near(trained, 2e-6));
    CHECK(loss_of(own.merged()) != near(trained, 2e-6));
  }
}

TEST_CASE("merge narrows the MLPs of other families, or says that it cannot, and keeps the logits") {
  struct Family {
    const char *sample, *pattern, *key;
    size_t width;
  };
  for (const Family& family :
       {Family{"opt", "fc1", "ffn_dim", 45}, Family{"pythia", "h_to_4h", "intermediate_size", 50},
        Family{"gemma2", "gate_proj", "intermediate_size", 18},
        Family{"llama", "layers.0.mlp.up_proj", "intermediate_size", 100},
        Family{"mixtral", "w1", "intermediate_size", 44}}) {
    CAPTURE(std::string(family.sample));
    Compressed own(sample_folder(family.sample),
                   technique("row_pruning", "{}", R"({"dense_ratio": 0.5})", family.pattern));
    own.go({}, 1);
    const fs::path merged = own.merged();
    CHECK(config_of(merged)[family.key] == family.width);
    CHECK((own.warnings.find("stay as zeros") != std::string::npos) ==
          (config_of(own.model)[family.key] == family.width));
    check_alike({{"", last_logits(merged, own.rows[0])}}, {{"", last_logits(own.run, own.rows[0])}},
                support::f32_error);
  }
}

TEST_CASE("kept layers keep their kinds of attention, or are refused") {
  Compressed listed(sample_folder("qwen3-layer-types"), kept_layers({1, 2}));
  listed.go({}, 1);
  CHECK(config_of(listed.merged())["layer_types"] == Json::array({"full_attention", "sliding_attention"}));
  check_fails<ts::Unsupported>([] { Compressed(sample_folder("gemma2"), kept_layers({0, 2})).go(); },
                               {"teacher_layer", "window"});
}

TEST_CASE("a wrong config is refused by the name of its key") {
  const std::string weights = "/weight_quantization/", group = "/different_groups/g/";
  const std::vector<std::pair<std::string, Json>> faults{
      {"/weight_quantisation", Json::object()},
      {weights + "groups", 1},
      {weights + "shared_parameters/bits", 4},
      {weights + "shared_parameters/quantize_groups", 7},
      {weights + "shared_parameters/quantization_type", "nf4"},
      {weights + "shared_parameters/fp16_mixed_quantize/enabled", true},
      {"/weight_quantization" + group + "params/start_bits", 3},
      {"/weight_quantization" + group + "params/quantization_period", -1},
      {"/activation_quantization" + group + "params/bits", 5},
      {"/sparse_pruning/shared_parameters/method", "snip_momentum"},
      {"/sparse_pruning" + group + "module", "up_proj"},
      {"/sparse_pruning" + group + "modules", "attention.self"},
      {"/sparse_pruning" + group + "modules", Json::array({"mlp", "up_proj"})},
      {"/sparse_pruning" + group + "modules", "(up"},
      {"/sparse_pruning" + group + "modules", Json::array()},
      {"/row_pruning" + group + "params/ratio", 0.5},
      {"/row_pruning" + group + "params/dense_ratio", 1.5},
      {"/head_pruning/shared_parameters/num_heads", 3},
      {"/channel_pruning/shared_parameters/enabled", true},
      {"/layer_reduction/layers", 1},
      {"/layer_reduction/teacher_layer", Json::array({3})},
      {"/layer_reduction/keep_number_layer", 2},
      {"/layer_reduction/module_name_prefix", "bert.encoder.layer"}};
  for (const auto& fault : faults) {
    Json record = cases().back();
    record["section"][Json::json_pointer(fault.first)] = fault.second;
    std::string key = fault.first.substr(1);
    std::ranges::replace(key, '/', '.');
    Compressed own(record);
    check_fails<ts::Error>([&] { own.go(); }, {"compress.json", key});
    CHECK(!fs::exists(own.run));
  }
  check_fails<ts::FileError>(
      [] { Compressed(model_folder("llama"), {{"layer_reduction", {{"enabled", false}}}}).go(); },
      {"enables no technique"});
  check_fails<ts::FileError>([] { Compressed(model_folder("llama"), {{"train_batch_size", 8}}).go(); },
                             {"compression_training"});
}

TEST_CASE("what a config asks for in vain gets a warning") {
  Json section = technique("weight_quantization", R"({"quantizer_kernel": true})",
                           R"({"start_bits": 8, "target_bits": 4, "quantization_period": 50})", "mlp");
  section.update(technique("row_pruning", R"({"schedule_offset": 6})", R"({"dense_ratio": 0.5})", "up_proj"));
  Compressed own(model_folder("llama"), {{"compression_training", section}, {"train_batch_size", 8}});
  own.go({}, 1);
  for (const char* key : {"train_batch_size", "quantizer_kernel", "target_bits", "schedule_offset"})
    CHECK_MESSAGE(own.warnings.find(key) != std::string::npos, std::string(key));
}

TEST_CASE("a teacher must predict what the student does") {
  Compressed own(model_folder("llama"), {});
  own.options.teacher.folder = sample_folder("t5");
  check_fails<ts::InvalidArgument>([&] { own.go(); }, {"teacher", "does not predict"});
  own.options.teacher.folder = model_folder("gpt2");
  own.rows[0].resize(20, 1);
  check_fails<ts::InvalidArgument>([&] { own.go(); }, {"for the teacher"});
}

}  // namespace train_test
