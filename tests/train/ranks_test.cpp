// However the work is arranged, the values are those of one rank; and what each rank then holds and sends.
#include "support/threads.hpp"
#include "train/helpers.hpp"

namespace train_test {
namespace {

/// Each token is followed by one of three that depend on the two before it, so there is much to learn.
Rows language(size_t count) {
  support::Draws draws(1);
  Rows rows(count);
  for (auto& row : rows) {
    row = draws.ids(2, 24);
    while (row.size() < 17) {
      const ts::TokenId context = row.back() * 2 + row[row.size() - 2] % 2;
      row.push_back(static_cast<ts::TokenId>(ts::detail::random_bits(context, draws.count(0, 2)) % 24));
    }
  }
  return rows;
}

double final_loss(const Steps& steps) {
  double sum = 0;
  for (const ts::TrainStep& step : std::span(steps).last(50)) sum += step.loss;
  return sum / 50;
}

}  // namespace

TEST_CASE("any ranks, stage, expert groups, chunks and buckets give the gradients of one rank") {
  support::Draws draws(7);
  for (const std::string name : {"qwen3", "gpt2", "phi", "baichuan2-7b", "opt-350m", "mixtral", "qwen2-moe-window"}) {
    CAPTURE(name);
    const bool mixture = name == "mixtral" || name == "qwen2-moe-window";
    const Rows rows = random_rows(draws.count(0, 999), 5, 30);
    const Derivative alone = differentiate(name, rows, {}, 0.3);
    for (size_t trial = 0; trial < (mixture ? 9U : 3U); ++trial) {
      const size_t ranks = draws.count(2, 7);
      const Layout layout{
          ranks,       trial % 3, mixture ? draws.count(1, ranks) : 1, draws.count(1, 60), draws.count(200, 9000),
          draws.coin()};
      CAPTURE(layout);
      const Derivative spread = differentiate(name, rows, layout, 0.3);
      CHECK(spread.step.loss == near(alone.step.loss));
      CHECK(spread.step.router_loss == near(alone.step.router_loss));
      CHECK(spread.step.gradient_norm == near(alone.step.gradient_norm));
      check_alike(spread.gradients, alone.gradients, 2e-5, 0.01);
    }
  }
}

TEST_CASE("threads and recomputation change no bit, and recomputation saves memory") {
  const Rows rows = random_rows(1, 4, 120);
  for (const std::string name : {"qwen2-moe-window", "qwen3-layer-types"}) {
    const Derivative plain = differentiate(name, rows), recomputed = differentiate(name, rows, {.recompute = true});
    CHECK(recomputed.gradients == plain.gradients);
    CHECK(recomputed.step.activation_bytes < plain.step.activation_bytes * 6 / 10);
    for (const size_t threads : {3, 4})
      CHECK(differentiate(name, rows, {.threads = threads}).gradients == plain.gradients);
  }
}

TEST_CASE("ranks or passes with 5, 1 and 0 counted tokens divide once by the global count") {
  const Rows rows{{3, 4, 5, 6, 7, 8}, {9, 10}, {11}};
  const Derivative five = differentiate("llama", {rows[0]}), one = differentiate("llama", {rows[1]});
  Tensors mean = five.gradients;
  for (auto& [name, values] : mean) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = (5 * values[i] + one.gradients.at(name)[i]) / 6;
  }
  for (const Layout& layout : {Layout{.ranks = 3, .zero = 2}, Layout{.ranks = 3, .zero = 0}, Layout{.chunk = 1}}) {
    const Derivative together = differentiate("llama", rows, layout);
    CHECK(together.step.tokens == 6);
    CHECK(together.step.loss == near((5 * five.step.loss + one.step.loss) / 6));
    check_alike(together.gradients, mean, 2e-5, 0.01);
  }
}

TEST_CASE("a batch with nothing to predict changes nothing") {
  const ScratchFolder scratch;
  const Steps steps = train(sample_folder("gpt2"), {{7}, {3, 4}}, scratch / "run",
                            Layout{2, 2}({.steps = 1, .batch = 1, .shuffle = false}));
  CHECK(steps.at(0).tokens == 0);
  for (const auto& [name, values] : saved(scratch / "run")) CHECK(values == sample("gpt2").tensors.at(name).values);
}

TEST_CASE("an expert that got no token steps with a zero gradient") {
  const ScratchFolder scratch;
  train(sample_folder("mixtral"), {{3, 4}}, scratch / "run",
        Layout{3, 2, 3}({.batch = 1, .learning_rate = 0.5, .adam = {.weight_decay = 1}}));
  size_t only_decayed = 0;
  for (const auto& [name, values] : saved(scratch / "run")) {
    std::vector<float> halved = sample("mixtral").tensors.at(name).values;
    for (float& value : halved) value /= 2;
    only_decayed += name.find(".experts.") != std::string::npos && values == halved ? 1 : 0;
  }
  CHECK(only_decayed == 2 * 3 * 3);  // In each of two layers three of five experts, with three matrices each.
}

TEST_CASE("each rank keeps its share of the optimiser's state, and in stage 2 of the gradients") {
  double bytes = 0;
  for (const auto& [name, tensor] : sample("mixtral").tensors) bytes += 4 * static_cast<double>(tensor.values.size());
  const Rows rows = random_rows(2, 4, 9);
  const fs::path model = sample_folder("mixtral");
  for (const Layout& layout : {Layout{3, 0}, Layout{2, 1}, Layout{3, 2}, Layout{7, 2}, Layout{10, 2, 5}}) {
    CAPTURE(layout);
    const ScratchFolder scratch;
    const std::string dtype = layout.ranks == 3 ? "bf16" : "f32";
    const auto errors = support::on_shm_ranks(layout.ranks, [&](ts::comm::Shm& world) {
      ts::TrainOptions options = layout({.steps = 1});
      options.adam.group_elements = 3000;
      options.on_step = [&](const ts::TrainStep& step) {
        const double share = bytes / static_cast<double>(layout.ranks), fields = dtype == "f32" ? 2 : 3;
        CHECK(static_cast<double>(step.optimizer_bytes) == near(fields * (layout.zero > 0 ? share : bytes), 0.02));
        CHECK(static_cast<double>(step.gradient_bytes) == near(layout.zero == 2 ? share : bytes, 0.02));
        CHECK(step.bucket_bytes <= 3000 * sizeof(float));
        if (layout.expert_groups > 1) CHECK(static_cast<double>(step.weight_bytes) < bytes / 2);
        return true;
      };
      compiled::train(model, dtype, rows, scratch / "run", options, &world);
    });
    CHECK(errors == std::vector<std::string>(layout.ranks));
  }
}

TEST_CASE("1-bit Adam sends 25 times fewer bytes, ends within 2% of AdamW, and leaves unseen tokens alone") {
  const Rows rows = language(4000);
  ts::TrainOptions options =
      Layout{2}({.steps = 500, .learning_rate = 0.005, .schedule = ts::Schedule::cosine, .adam = {.weight_decay = 0}});
  const Steps adamw = train("rope-linear", rows, options);
  options.optimizer = ts::OptimizerKind::onebit_adam;
  const ScratchFolder scratch;
  const Steps onebit = train(sample_folder("rope-linear"), rows, scratch / "run", options);

  REQUIRE(onebit.size() == 500);
  CHECK(onebit[100].loss == adamw[100].loss);
  CHECK(onebit[99].bytes_sent == adamw[99].bytes_sent);
  CHECK(25 * onebit[100].bytes_sent < adamw[100].bytes_sent);
  CHECK(final_loss(adamw) < 0.9 * adamw[100].loss);
  CHECK(final_loss(onebit) < 1.02 * final_loss(adamw));

  const std::string table = "model.embed_tokens.weight";
  const std::vector<float> after = saved(scratch / "run").at(table),
                           &before = sample("rope-linear").tensors.at(table).values;
  constexpr std::ptrdiff_t first_unseen = std::ptrdiff_t{24} * 48;
  CHECK(std::equal(after.begin() + first_unseen, after.end(), before.begin() + first_unseen));
}

TEST_CASE("1-bit Adam trains experts on their own ranks, and stays frozen when it is resumed") {
  const Rows rows = language(400);
  const ScratchFolder scratch;
  ts::TrainOptions options{.steps = 20, .learning_rate = 0.003, .optimizer = ts::OptimizerKind::onebit_adam};
  const Steps first = train(sample_folder("mixtral"), rows, scratch / "run", Layout{3, 0, 2}(options), "bf16");
  const Tensors variance = saved(scratch / "run", "exp_avg_sq");
  options.resume = true;
  options.steps = 200;
  const Steps second = train(sample_folder("mixtral"), rows, scratch / "run", Layout{2}(options), "bf16", 30);
  CHECK(first.back().loss < 0.9 * first[4].loss);
  CHECK(second.back().loss < first.back().loss);
  CHECK(saved(scratch / "run", "exp_avg_sq") == variance);
}

TEST_CASE("ranks with seeds of their own are refused") {
  const ScratchFolder scratch;
  const fs::path model = sample_folder("gpt2");
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& world) {
    compiled::train(model, "f32", Rows{{3, 4}}, scratch / "run", {.seed = world.rank(), .threads = 1}, &world);
  });
  for (const std::string& error : errors) CHECK(error.find("seed 1) is not that of rank 0") != std::string::npos);
}

TEST_CASE("options and data that cannot be used are refused before the first step") {
  const auto refused = [](const Rows& rows, const ts::TrainOptions& options, std::string_view mention) {
    check_fails<ts::InvalidArgument>([&] { train("gpt2", rows, options); }, {mention});
  };
  const Rows rows{{3, 4}};
  refused(rows, {.batch = 0}, "batch");
  refused(rows, {.freeze_step = 5}, "1-bit Adam");
  refused(rows, {.learning_rate = -1}, "learning rate");
  refused(rows, {.clip = std::nan("")}, "clipping");
  refused(rows, {.adam = {.beta2 = 1}}, "betas");
  refused(rows, {.zero = 4}, "stage");
  refused(rows, {.optimizer = ts::OptimizerKind::onebit_adam, .zero = 1}, "1-bit Adam");
  refused(rows, {.ranks = 2, .expert_groups = 2}, "no experts");
  refused({}, {}, "nothing to predict");
  refused({{3, 4}, {5, 101}}, {.ranks = 2}, "sequence 1 has the token id 101");
  refused({std::vector<ts::TokenId>(129)}, {}, "129 tokens");
}

}  // namespace train_test
