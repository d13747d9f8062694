// LoRA against PEFT, classifiers against transformers, and what a run leaves in its folder.
#include "compiled/engine.hpp"
#include "support/adapters.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

/// The data of a record of make_fine_tuning.py, whose last four rows are held out.
struct Recorded {
  explicit Recorded(const Json& record)
      : rows(record["rows"].get<Rows>()),
        sources(record["sources"].get<Rows>()),
        labels(record["labels"].get<Rows>()),
        type_ids(record["type_ids"].get<Rows>()),
        scores(record["scores"].get<decltype(scores)>()),
        learnt(rows.begin(), rows.end() - 4),
        steps(record["steps"].size()) {}

  [[nodiscard]] ts::TrainOptions options() const {
    const auto first = [&](const auto& column) { return std::span(column).first(column.empty() ? 0 : learnt.size()); };
    const auto last = [&](const auto& column) { return std::span(column).last(column.empty() ? 0 : 4); };
    return {.steps = steps,
            .batch = 4,
            .learning_rate = 0.002,
            .adam = {.weight_decay = 0},
            .shuffle = false,
            .sources = first(sources),
            .labels = first(labels),
            .type_ids = first(type_ids),
            .scores = first(scores),
            .validation = {last(rows), last(sources), last(labels), last(type_ids), last(scores)}};
  }

  Rows rows, sources, labels, type_ids;
  std::vector<std::vector<float>> scores;
  Rows learnt;
  size_t steps;
};

double loss_of(const std::optional<ts::ValidationResult>& validation) { return validation ? validation->loss : -1; }

void check_follows(const Steps& steps, const Json& record) {
  REQUIRE(steps.size() == record["steps"].size());
  for (size_t index = 0; index < steps.size(); ++index) {
    CHECK(steps[index].loss == near(record["steps"][index][0], 1e-4));
    CHECK(steps[index].gradient_norm == near(record["steps"][index][1], 1e-3));
  }
  CHECK(loss_of(steps.front().validation_before) == near(record["before"]));
  CHECK(loss_of(steps.back().validation) == near(record["after"], 1e-4));
}

fs::path write_start(const Json& record, const fs::path& folder) {
  support::AdapterSample start("fused");
  start.config = record["config"];
  start.tensors.clear();
  for (const auto& tensor : record["tensors"].items())
    start.tensors[tensor.key()] = support::seeded_tensor(100, tensor.key(), tensor.value()[0], tensor.value()[1]);
  return start.save(folder);
}

/// Through inference, which shares no pass with training.
double inferred_loss(const fs::path& model, std::string_view dtype, const fs::path& adapter,
                     const ts::TrainData& data) {
  ts::Options options;
  if (!adapter.empty()) options.adapters = {{.folder = adapter}};
  ts::Engine engine = compiled::open_engine(model, dtype, options);
  double sum = 0, count = 0;
  for (size_t row = 0; row < data.sequences.size(); ++row) {
    ts::Sequence sequence = engine.new_sequence();
    const auto logits = engine.forward(sequence, data.sequences[row], ts::Rows::all);
    for (size_t place = 1; place < logits.rows; ++place) {
      const ts::TokenId label = data.labels[row][place];
      if (label == ts::ignored_label) continue;
      double total = 0;
      for (const double logit : logits[place - 1]) total += std::exp(logit);
      sum += std::log(total) - logits[place - 1][label];
      ++count;
    }
  }
  return sum / count;
}

}  // namespace

TEST_CASE("twenty steps of LoRA follow PEFT on one to three ranks, and when resumed at other stages") {
  for (const Json& record : reference("lora.json")) {
    const std::string name = record["sample"];
    CAPTURE(name);
    const Recorded data(record);
    const ScratchFolder scratch;
    const fs::path model = sample_folder(name);
    ts::TrainOptions options = data.options();
    options.lora.start = write_start(record, scratch / "start");
    check_follows(train(model, data.learnt, scratch / "whole", Layout{.threads = 2}(options)), record);

    Steps steps;
    for (const Layout& layout : {Layout{2, 3, 1, 20, 300, true}, Layout{3, 2}, Layout{3, 3}, Layout{2, 0}}) {
      for (const ts::TrainStep& step :
           train(model, data.learnt, scratch / "run", layout(options), "f32", steps.size() + 5))
        steps.push_back(step);
      options.resume = true;
    }
    check_follows(steps, record);
    if (data.sources.empty() && data.type_ids.empty())
      CHECK(inferred_loss(model, "f32", scratch / "run", options.validation) == near(record["after"], 1e-4));
  }
}

// The sample has nine steps. Never write it again: it stands for what users have saved.
TEST_CASE("a run with LoRA that was saved in version 2 resumes, and ends as PEFT does") {
  const Json record = reference("lora.json")[4];
  const Recorded data(record);
  const ScratchFolder scratch;
  fs::copy(support::data_folder() / "train/saves/version2-lora", scratch / "run", fs::copy_options::recursive);
  ts::TrainOptions options = Layout{}(data.options());
  options.lora.start = write_start(record, scratch / "start");
  options.resume = true;
  const Steps steps = train(sample_folder("qwen2-moe"), data.learnt, scratch / "run", options);
  REQUIRE(steps.size() == 11);
  CHECK(loss_of(steps.back().validation) == near(record["after"], 1e-4));
}

TEST_CASE("on a base of any dtype, LoRA starts as the base, learns, and ends as inference with its folder") {
  const Json record = reference("lora.json")[0];
  const Recorded data(record);
  const fs::path model = sample_folder("wide");
  double exact_norm = 0;
  for (const std::string dtype : {"f32", "bf16", "f16", "int8", "int4"}) {
    CAPTURE(dtype);
    const ScratchFolder scratch;
    ts::TrainOptions options = Layout{2, 1}(data.options());
    options.lora.rank = 3;
    options.steps = 6;
    const Steps steps = train(model, data.learnt, scratch / "run", options, dtype);
    const double tolerance = dtype == "f32" ? 2e-5 : 5e-3;
    CHECK(loss_of(steps[0].validation_before) == near(inferred_loss(model, dtype, {}, options.validation), tolerance));
    CHECK(loss_of(steps[5].validation) ==
          near(inferred_loss(model, dtype, scratch / "run", options.validation), tolerance));
    CHECK(steps[3].loss < 0.95 * steps[0].loss);  // The same rows.
    if (dtype == "f32") exact_norm = steps[0].gradient_norm;
    CHECK(steps[0].gradient_norm == near(exact_norm, dtype == "int4" ? 0.15 : 0.02));

    size_t learnt_bytes = 0;
    for (const auto& [name, values] : saved(scratch / "run/optimizer")) {
      CHECK_MESSAGE(name.find(".lora_") != std::string::npos, name);
      learnt_bytes += values.size() * sizeof(float);
    }
    CHECK(steps[0].gradient_bytes + steps[0].optimizer_bytes < 3 * learnt_bytes);
  }
}

TEST_CASE("classifiers of texts and of tokens follow transformers") {
  for (const Json& record : reference("heads.json")) {
    CAPTURE(record["sample"]);
    CAPTURE(record["config"]);
    const Recorded data(record);
    const ScratchFolder scratch;
    support::Sample model = sample(record["sample"]);
    model.config.update(record["config"]);
    model.write(scratch / "model");
    for (const Layout& layout : {Layout{.threads = 2}, Layout{3, 3, 1, 20, 700, true}})
      check_follows(train(scratch / "model", data.learnt, ScratchFolder() / "run", layout(data.options())), record);
  }
}

TEST_CASE("stage 3 has the bits of stage 2, and each rank holds its share of the weights") {
  const Rows rows = random_rows(3, 8, 12);
  for (const std::string name : {"llama", "gpt2", "t5", "mixtral"}) {
    for (const std::string dtype : {"f32", "bf16"}) {
      CAPTURE(name);
      CAPTURE(dtype);
      const ScratchFolder scratch;
      const auto run = [&](size_t stage) {
        const Layout layout{4, stage, name == "mixtral" ? 2U : 1U, 9, 500};
        return train(sample_folder(name), rows, scratch / std::to_string(stage), layout({.steps = 3, .batch = 5}),
                     dtype);
      };
      const Steps whole = run(0), second = run(2), third = run(3);
      for (size_t index = 0; index < 3; ++index) {
        CHECK(third[index].loss == second[index].loss);
        CHECK(third[index].loss == near(whole[index].loss));
      }
      CHECK(saved(scratch / "3") == saved(scratch / "2"));
      CHECK(third[2].weight_bytes < second[2].weight_bytes);
    }
  }
}

TEST_CASE("a run keeps its last saves and its best, validates each epoch, and draws its losses") {
  const Rows rows = random_rows(4, 6, 12), held_out = random_rows(5, 3, 12);
  const ScratchFolder scratch;
  const ts::TrainOptions options{
      .batch = 3, .learning_rate = 0.01, .save_every = 2, .epochs = 5, .validation = {held_out}, .keep = 3};
  const Steps steps = train(sample_folder("llama"), rows, scratch / "run", Layout{}(options));
  REQUIRE(steps.size() == 10);
  size_t best = 1;
  for (size_t index = 0; index < 10; ++index) {
    CHECK(steps[index].validation.has_value() == (index % 2 == 1));
    if (index % 2 == 1 && loss_of(steps[index].validation) < loss_of(steps[best].validation)) best = index;
  }
  CHECK(ts::detail::list_folder(scratch / "run-kept").size() == 2);
  CHECK(saved_step(scratch / "run-kept/step-8") == 8);
  CHECK(saved_step(best == 9 ? scratch / "run" : scratch / ts::detail::concat("run-kept/step-", best + 1)) == best + 1);
  CHECK(support::read_file(scratch / "run/loss.svg").find("validation") != std::string::npos);
}

TEST_CASE("labels, targets and methods that do not fit are refused") {
  const Rows rows{{3, 4}, {5, 6}}, short_labels{{3}, {5, 6}}, ignored{{3, -100}, {5, -100}}, unknown{{3, 4242}, {}};
  const auto refused = [&](const ts::TrainOptions& options, const char* mention) {
    check_fails<ts::InvalidArgument>([&] { train("llama", rows, options); }, {mention});
  };
  refused({.labels = short_labels}, "1 labels for 2 tokens");
  refused({.labels = ignored}, "no label that counts");
  refused({.labels = unknown}, "4242");
  refused({.steps = 1, .epochs = 1}, "not both");
  refused({.lora = {.rank = 2, .targets = {"query"}}}, "q_proj");
  refused({.lora = {.alpha = 2}}, "need a LoRA rank");
  check_fails<ts::Unsupported>([&] { train("llama", rows, {.lora = {.start = support::adapter_folder("dora")}}); },
                               {"only plain LoRA"});
}

}  // namespace train_test
