// train, the checkpoints that this release saved, and the optimisers.
#include "helpers.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/train/optimizers.hpp"
#include "tensorshard/train/train.hpp"

namespace release_0_1_0 {

using Steps = std::vector<ts::TrainStep>;

nlohmann::json training_record(const std::string& name) {
  return nlohmann::json::parse(support::read_file(support::data_folder() / "train" / name));
}

doctest::Approx near(double value, double relative = 1e-4) {
  return doctest::Approx(value).epsilon(relative).scale(1e-3);
}

/// The settings of the runs in runs.json.
ts::TrainOptions as_pytorch(Steps& steps, double router_loss) {
  return {.steps = 8,
          .batch = 5,
          .learning_rate = 0.004,
          .schedule = ts::Schedule::cosine,
          .warmup_steps = 2,
          .clip = 3,
          .router_loss = router_loss,
          .adam = {.weight_decay = 0.5},
          .shuffle = false,
          .ranks = 2,
          .threads = 1,
          .on_step = [&steps](const ts::TrainStep& step) {
            steps.push_back(step);
            return true;
          }};
}

void check_run(const Steps& steps, const nlohmann::json& run, double tolerance) {
  REQUIRE(steps.size() == 8);
  for (size_t index = 0; index < steps.size(); ++index) {
    const ts::TrainStep& step = steps[index];
    const std::vector<double> expected = run.at("steps").at(index);
    CHECK((step.step == index + 1 && step.steps == 8));
    CHECK(step.loss == near(expected[0], tolerance));
    CHECK(step.gradient_norm == near(expected[1], 10 * tolerance));
    CHECK(step.learning_rate == near(expected[2]));
    CHECK((step.tokens > 0 && step.seconds >= step.optimizer_seconds && step.bytes_sent > 0));
    CHECK((step.weight_bytes > 0 && step.optimizer_bytes > 0 && step.activation_bytes > 0));
    CHECK(step.gradient_bytes + step.bucket_bytes > 0);
  }
}

TEST_CASE("a user's family trains as in PyTorch") {
  const nlohmann::json runs = training_record("runs.json");
  const auto run_of = [&](const std::string& name) {
    const auto found =
        std::find_if(runs.begin(), runs.end(), [&](const auto& run) { return run.at("sample") == name; });
    REQUIRE((found != runs.end()));
    return *found;
  };
  const ScratchFolder scratch;
  Steps steps;

  SUBCASE("in bfloat16") {
    const nlohmann::json run = run_of("gpt2");
    const std::vector<Ids> rows = run.at("rows");
    ts::TrainOptions options = as_pytorch(steps, 0);
    options.recompute = true;
    options.chunk = 20;
    CHECK(ts::train<OwnGpt2, ts::bf16>(sample_folder("gpt2"), rows, scratch / "run", options) == 8);
    check_run(steps, run, 2e-3);  // A master near a tie may round the other way.
  }
  SUBCASE("on a user's collective") {
    const nlohmann::json run = run_of("qwen2-moe");
    const std::vector<Ids> rows = run.at("rows");
    const fs::path model = sample_folder("qwen2-moe");
    on_threads(2, [&](ts::comm::Shm& world) {
      OwnCollective own{world};
      ts::TrainOptions options = as_pytorch(steps, 0.1);
      options.zero = 2;
      options.expert_groups = 2;
      options.save_every = 5;
      if (world.rank() > 0) options.on_step = nullptr;
      CHECK(ts::train<OwnFamilies, ts::f32, ts::simd::Default>(model, rows, scratch / "run", own, options) == 8);
    });
    check_run(steps, run, 1e-4);
    CHECK(steps.at(0).router_loss > 0);
  }
}

/// The mean loss of the next token, from the logits of inference.
double loss_of(ts::Engine&& engine, std::span<const Ids> rows) {
  double sum = 0, count = 0;
  for (const Ids& ids : rows) {
    ts::Sequence sequence = engine.new_sequence();
    const ts::MatrixView<const float> logits = engine.forward(sequence, ids, ts::Rows::all);
    for (size_t row = 0; row + 1 < ids.size(); ++row, ++count) {
      double total = 0;
      for (const double logit : logits[row]) total += std::exp(logit);
      sum += std::log(total) - logits[row][ids[row + 1]];
    }
  }
  return sum / count;
}

// tests/reference/make_kept_samples.py had the release save these after three steps, and PyTorch run all six.
TEST_CASE("this release's training checkpoints load, merge and resume") {
  for (const std::string family : {"qwen2_moe", "gpt2", "gpt_neox", "phi3"}) {
    CAPTURE(family);
    const fs::path saved = support::data_folder() / "train/saves" / ("version1-" + family);
    const nlohmann::json record = training_record("saves/version1-" + family + ".json");
    const std::vector<Ids> rows = record.at("rows");
    const std::vector<double> losses = record.at("losses");
    const ScratchFolder scratch;

    ts::merge(saved, scratch / "merged");
    for (const fs::path& folder : {saved, scratch / "merged"})
      CHECK(loss_of(ts::load<ts::f32, ts::models::All>(folder, on_ranks(2)), std::span(rows).subspan(6, 2)) ==
            near(losses[3]));

    for (const size_t ranks : {1, 3}) {
      const fs::path run = scratch / std::to_string(ranks);
      fs::copy(saved, run);
      std::vector<double> later;
      const ts::TrainOptions options{.steps = 6,
                                     .batch = 2,
                                     .learning_rate = 0.03,
                                     .clip = 0,
                                     .adam = {.weight_decay = 0.1},
                                     .shuffle = false,
                                     .ranks = ranks,
                                     .threads = 1,
                                     .expert_groups = family == "qwen2_moe" ? ranks : 1,
                                     .resume = true,
                                     .on_step =
                                         [&](const ts::TrainStep& step) {
                                           later.push_back(step.loss);
                                           return true;
                                         },
                                     .on_warning = [](std::string_view message) { FAIL_CHECK(std::string(message)); }};
      CHECK(ts::train<ts::models::All>(run, rows, run, options) == 6);
      REQUIRE(later.size() == 3);
      for (size_t step = 0; step < 3; ++step) CHECK(later[step] == near(losses[3 + step]));
    }
  }
}

TEST_CASE("a run with 1-bit Adam ends when on_step says so") {
  const ScratchFolder scratch;
  const std::vector<Ids> rows{{1, 52, 7, 2}, {1, 90, 2}};
  std::vector<double> losses;
  const ts::TrainOptions options{.steps = 9,
                                 .batch = 2,
                                 .learning_rate = 1e-3,
                                 .optimizer = ts::OptimizerKind::onebit_adam,
                                 .freeze_step = 2,
                                 .ranks = 2,
                                 .threads = 1,
                                 .on_step = [&](const ts::TrainStep& step) {
                                   losses.push_back(step.loss);
                                   return step.step < 4;
                                 }};
  CHECK(ts::train<ts::models::Llama>(sample_folder("llama"), rows, scratch / "run", options) == 4);
  CHECK(losses.at(3) < losses.at(0));
}

static_assert(!std::movable<ts::AdamW<>> && !std::movable<ts::OneBitAdam<>>);
static_assert(std::is_same_v<ts::AdamW<>, ts::AdamW<ts::simd::Default>>);

// Under a constant gradient, each step of Adam moves a weight by the learning rate against the gradient's sign.
TEST_CASE("AdamW alone") {
  const Floats gradients{3, -5};
  Floats weights{1, 2};
  ts::AdamW alone{weights};
  alone.step(gradients, 0.5);
  CHECK(weights[0] == near(1 * (1 - 0.5 * 0.01) - 0.5));
  CHECK(weights[1] == near(2 * (1 - 0.5 * 0.01) + 0.5));
  CHECK(alone.bytes_sent() == 0);

  Floats copy = weights;
  ts::AdamW<> resumed{copy, ts::AdamOptions{}, 2};
  const std::span<std::byte> state = alone.state();
  REQUIRE(resumed.state().size() == state.size());
  std::ranges::copy(state, resumed.state().begin());
  alone.step(Floats{-1, 1}, 0.5);
  resumed.step(Floats{-1, 1}, 0.5);
  CHECK(copy == weights);

  std::vector<ts::BFloat16> narrow{ts::BFloat16(1.0F)};
  ts::AdamW{narrow, {.weight_decay = 0}}.step(std::vector{ts::BFloat16(3.0F)}, 0.5);
  CHECK(static_cast<float>(narrow[0]) == 0.5F);
}

TEST_CASE("the optimisers average the ranks' gradients") {
  on_threads(2, [](ts::comm::Shm& world) {
    OwnCollective own{world};
    Floats first(16, 1), second(16, 1);
    ts::AdamW sharded{first, own, {.weight_decay = 0}, 1};
    ts::OneBitAdam compressed{second, world, /*freeze_step=*/2, {.weight_decay = 0}, 1};
    const Floats gradients(16, world.rank() == 0 ? -1.0F : 3.0F);
    for (int step = 0; step < 3; ++step) {
      sharded.step(gradients, 0.125);
      compressed.step(gradients, 0.125);
    }
    for (const float weight : first) CHECK(weight == near(0.625));
    for (const float weight : second) CHECK(weight == near(0.625));
    CHECK((sharded.bytes_sent() > 0 && compressed.bytes_sent() > 0 && !compressed.state().empty()));
  });
}

}  // namespace release_0_1_0
