// Losses, gradients and whole runs against PyTorch, or against finite differences where it has no such model.
#include "train/helpers.hpp"

namespace train_test {
namespace {

void check_gradients(const Json& expected, const Layout& layout) {
  const std::string name = expected["sample"];
  CAPTURE(name);
  CAPTURE(layout);
  const support::Sample& model = sample(name);
  Rows rows{model.ids, {5, 0, 7, 0, 5, 9}, {8, 3}}, sources;
  if (!model.source.empty()) {
    sources = std::exchange(rows, {{model.ids.begin() + 1, model.ids.end()}, {4, 0, 6}, {7}});
    sources[0] = model.source;
  }
  const auto [step, gradients] = differentiate(name, rows, layout, expected["router_weight"], sources);
  CHECK(step.loss == near(expected["loss"]));
  if (expected["router_weight"] > 0) CHECK(step.router_loss == near(expected["router_loss"]));

  REQUIRE(gradients.size() == expected["tensors"].size());
  auto summary = expected["tensors"].begin();
  double squares = 0;
  for (const auto& entry : gradients) {
    CAPTURE(entry.first);
    const std::vector<double> wanted = *summary++;
    const std::vector<float>& gradient = entry.second;
    const double tolerance = 1e-4 * wanted[0] + 2e-7 * step.gradient_norm;  // A key's bias has only rounding errors.
    CHECK(std::abs(std::sqrt(dot(gradient, gradient)) - wanted[0]) <= tolerance);
    for (const size_t seed : {1, 2}) {
      const std::vector<float> direction = support::seeded_tensor(seed, entry.first, 1, {gradient.size()}).values;
      CHECK(std::abs(dot(gradient, direction) - wanted[seed]) <= tolerance);
    }
    squares += wanted[0] * wanted[0];
  }
  CHECK(step.gradient_norm == near(std::sqrt(squares), 1e-4));
}

/// Ends the run before it saves anything.
double loss_of(const support::Sample& model) {
  const ScratchFolder scratch;
  model.write(scratch / "model", "F32");
  ts::TrainOptions options = Layout{}({.batch = 1});
  options.on_step = [](const ts::TrainStep& step) -> bool { throw step; };
  try {
    compiled::train(scratch / "model", "f32", Rows{model.ids}, scratch / "run", options);
  } catch (const ts::TrainStep& step) {
    return step.loss;
  }
  throw std::logic_error("the run had no step");
}

double reference_loss(const support::Sample& model) {
  double loss = 0;
  for (size_t position = 0; position + 1 < model.ids.size(); ++position) {
    const auto logits = std::span(model.logits).subspan(position * model.vocabulary(), model.vocabulary());
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    loss += std::log(sum) - logits[model.ids[position + 1]];
  }
  return loss / static_cast<double>(model.ids.size() - 1);
}

}  // namespace

TEST_CASE("every tensor's gradient is PyTorch's, in every family that it has code for") {
  for (const Json& expected : reference("gradients.json")) {
    check_gradients(expected, {.threads = 2});
    const bool routed = expected["router_weight"] > 0;
    if (routed || std::ranges::count(std::array{"gemma2", "olmo3", "t5", "yuan"}, expected["sample"]) > 0) {
      check_gradients(expected,
                      {.ranks = 3, .zero = 2, .expert_groups = routed ? 2U : 1U, .chunk = 1, .recompute = true});
    }
  }
}

TEST_CASE("the other decoders have their authors' loss, and the gradients of finite differences") {
  for (const std::string name : {"baichuan-7b", "baichuan2-13b", "chatglm", "chatglm-options"}) {
    CAPTURE(name);
    const auto [step, gradients] = differentiate(name, {sample(name).ids}, {.group_elements = 1000});
    CHECK(step.loss == near(reference_loss(sample(name))));
    support::Sample model = sample(name);
    for (const auto& entry : gradients) {
      CAPTURE(entry.first);
      const std::vector<float>&gradient = entry.second, &start = sample(name).tensors.at(entry.first).values;
      const std::vector<float> direction = support::seeded_tensor(1, entry.first, 1, {gradient.size()}).values;
      const auto moved_by = [&](float length) {
        std::vector<float>& values = model.tensors.at(entry.first).values;
        for (size_t i = 0; i < values.size(); ++i) values[i] = start[i] + length * direction[i];
        return loss_of(model);
      };
      constexpr float length = 0.004F;
      const double slope = (moved_by(length) - moved_by(-length)) / (2 * length);
      CHECK(std::abs(slope - dot(gradient, direction)) < 5e-3 * std::sqrt(dot(gradient, gradient)) + 2e-4);
      model.tensors.at(entry.first).values = start;
    }
  }
}

TEST_CASE("a run with warm-up, cosine, clipping and decay follows PyTorch, stopped and resumed on other ranks") {
  for (const Json& expected : reference("runs.json")) {
    const std::string name = expected["sample"], dtype = expected["dtype"];
    CAPTURE(name);
    ts::TrainOptions options{.steps = 8,
                             .batch = 5,
                             .learning_rate = 0.004,
                             .schedule = ts::Schedule::cosine,
                             .warmup_steps = 2,
                             .clip = 3,
                             .router_loss = expected["router_weight"],
                             .adam = {.weight_decay = 0.5},
                             .shuffle = false};
    const size_t groups = options.router_loss > 0 ? 2 : 1;
    const ScratchFolder scratch;
    size_t done = 0;
    for (const Layout& layout : {Layout{2, 2, groups, 20, 700}, Layout{3, 1}, Layout{3, 0, groups}, Layout{1, 2}}) {
      CAPTURE(layout);
      for (const ts::TrainStep& step :
           train(sample_folder(name), expected["rows"], scratch / "run", layout(options), dtype, done + 2)) {
        const std::vector<double> wanted = expected["steps"][done];
        const double tolerance = dtype == "f32" ? 5e-5 : 5e-4;  // A master may round to the other bfloat16.
        CHECK(step.step == ++done);
        CHECK(step.loss == near(wanted[0], tolerance));
        CHECK(step.gradient_norm == near(wanted[1], 4 * tolerance));
        CHECK(step.learning_rate == near(wanted[2]));
      }
      options.resume = true;
    }
    CHECK(done == 8);
  }
}

TEST_CASE("a config's dropout is named in a warning, and changes nothing") {
  support::Sample model = sample("gpt2");
  model.config.merge_patch({{"attn_pdrop", 0.1}, {"embd_pdrop", 0}});
  const ScratchFolder scratch;
  model.write(scratch / "model");
  std::string warnings;
  const ts::TrainOptions options{.batch = 1, .on_warning = [&](std::string_view message) { warnings += message; }};
  CHECK(train(scratch / "model", {model.ids}, scratch / "run", options).at(0).loss == near(reference_loss(model)));
  CHECK(warnings.ends_with("the config's attn_pdrop"));
}

TEST_CASE("without sources, an encoder reads the first half of each sequence, and a warning says so") {
  std::string warnings;
  ts::TrainOptions options{.batch = 1, .on_warning = [&](std::string_view message) { warnings += message; }};
  const ts::TrainStep halved = train("t5", {{3, 4, 5, 6, 7}}, options).at(0);
  CHECK(warnings.find("first half") != std::string::npos);
  const Rows sources{{3, 4}};
  options.sources = sources;
  CHECK(halved.loss == train("t5", {{5, 6, 7}}, options).at(0).loss);
  CHECK(halved.tokens == 3);
}

TEST_CASE("sources that do not fit the sequences or the model are refused") {
  const Rows rows{{3, 4}, {5, 6}};
  const auto refused = [&](const std::string& name, const Rows& sources, const char* mention) {
    check_fails<ts::InvalidArgument>([&] { train(name, rows, {.sources = sources}); }, {mention});
  };
  refused("llama", rows, "no encoder");
  refused("t5", {{3}}, "1 sources for 2 sequences");
  refused("t5", {{3}, {}}, "source 1 has no tokens");
  refused("t5", {{4242}, {3}}, "4242");
}

}  // namespace train_test
