// A mixer from outside the library gets all that the library's own layers get.
#include <doctest/doctest.h>

#include "layers/mixers.hpp"
#include "support/bits.hpp"
#include "support/draws.hpp"
#include "support/errors.hpp"
#include "tensorshard/checkpoint/sharded/reader.hpp"
#include "tensorshard/convert/shard.hpp"
#include "tensorshard/generate/draft_policy.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/runtime/model.hpp"
#include "tensorshard/train/train.hpp"

namespace layers_test {
namespace {

using support::Bits;
using support::Draws;
using support::ScratchFolder;
using Ids = support::Sample::Ids;

Bits all_logits(ts::Engine engine, const Ids& ids) {
  ts::Sequence sequence = engine.new_sequence();
  return support::bits_of(engine.forward(sequence, ids, ts::Rows::all));
}

/// Its mixer is the next to be assigned to `wiring`.
struct Rewired : Busy {
  static inline ts::TokenMixer wiring;
  static void describe_layer(const ts::Config& config, const ts::Dimensions& model, ts::LayerSpec& layer) {
    Busy::describe_layer(config, model, layer);
    layer.mixer = wiring;
  }
};

}  // namespace

TEST_CASE("a user's mixer gives its twin's logits, and the same bits on any ranks, in ragged shapes") {
  for (size_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const Sizes sizes{
        .hidden = draws.count(17, 70), .heads = draws.count(1, 7), .head_size = seed == 0 ? 16 : draws.count(5, 21)};
    support::Sample model = busy_model(sizes, seed);
    model.ids = draws.ids(140, sizes.vocabulary);
    const Eigen::MatrixXf wanted = Twin(model, sizes).logits(model.ids).cast<float>();
    model.logits.assign(wanted.data(), wanted.data() + wanted.size());
    const ScratchFolder folder;
    model.write(folder.path());

    for (const ts::Sharding sharding : {ts::Sharding::exact, ts::Sharding::megatron}) {
      ts::Engine engine = ts::load<ts::f32, Busy>(folder.path(), {.ranks = 3, .threads = 1, .sharding = sharding});
      ts::Sequence sequence = engine.new_sequence();
      CHECK(model.errors(engine.forward(sequence, model.ids, ts::Rows::all)).back() < support::f32_error);
    }
    const Bits alone = all_logits(ts::load<ts::int8, Busy>(folder.path(), {.ranks = 1, .threads = 1}), model.ids);
    for (const size_t ranks : {1, 2, 3, 8}) {
      const ts::Options options{.ranks = ranks, .threads = ranks < 3 ? 3U : 1U, .chunk = draws.count(1, 90)};
      CHECK(all_logits(ts::load<ts::int8, Busy>(folder.path(), options), model.ids) == alone);
    }
  }
}

TEST_CASE("a user's mixer can be sharded and offloaded, also in mixed dtypes") {
  const ScratchFolder scratch;
  busy_model({}).write(scratch / "model");
  const Ids ids = Draws(1).ids(70, Sizes().vocabulary);
  ts::Options options{.ranks = 3, .threads = 1, .matrix_dtypes = {ts::matrix_dtype<ts::int8>("conv")}};
  const Bits wanted = all_logits(ts::load<ts::int4, Busy>(scratch / "model", options), ids);
  ts::shard<ts::int4, Busy>(scratch / "model", scratch / "sharded", options);
  options.ranks = 2;
  options.resident_layers = 0;
  CHECK(all_logits(ts::load<ts::int4, Busy>(scratch / "sharded", options), ids) == wanted);
  options.matrix_dtypes.clear();  // The folder knows each matrix's encoding.
  CHECK(all_logits(ts::load<ts::int4, Busy>(scratch / "sharded", options), ids) == wanted);
}

TEST_CASE("a state survives forks, and cuts by a token, by a page and by many") {
  const ScratchFolder folder;
  busy_model({}).write(folder.path());
  ts::Engine engine = ts::load<ts::f32, Busy>(folder.path(), {.ranks = 2, .threads = 2, .chunk = 45});
  ts::Engine twin = ts::load<ts::f32, Busy>(folder.path(), {.ranks = 1, .threads = 1});
  Draws draws(2);
  ts::Sequence trunk = engine.new_sequence();
  engine.forward(trunk, draws.ids(330, Sizes().vocabulary));
  for (const size_t cut : {0, 1, 10, 11, 64, 74, 140, 300, 330}) {
    CAPTURE(cut);
    ts::Sequence branch = trunk.fork(), other = trunk.fork();
    branch.truncate(branch.size() - cut);
    const Ids more = draws.ids(draws.count(1, 70), Sizes().vocabulary);
    const std::array<ts::Request, 2> requests{{{&other, more}, {&branch, more}}};
    const std::span<const ts::Result> results = engine.step(requests);
    for (size_t index = 0; index < 2; ++index) {
      ts::Sequence fresh = twin.new_sequence();
      CHECK(support::bits_of(results[index].logits) ==
            support::bits_of(twin.forward(fresh, requests[index].sequence->ids())));
    }
  }
}

TEST_CASE("a mixer is drafted for, with or without a scan") {
  for (const bool scans : {false, true}) {
    const ScratchFolder folder;
    busy_model({.scans = scans}).write(folder.path());
    const auto complete = [&](const ts::Draft& draft) {
      ts::Engine engine = ts::load<ts::f32, Busy>(folder.path(), {.ranks = 2, .threads = 1, .draft = draft});
      const std::vector<Ids> prompts{Ids(60, 3)};
      return ts::generate(engine, prompts, {.max_new_tokens = 20, .logit_bias = {{3, 100}}, .logprobs = 1})[0];
    };
    const ts::Completion drafted = complete({});
    CHECK(drafted.logprobs == complete({.lookup = false}).logprobs);
    CHECK(drafted.accepted_tokens > 0);
  }
}

TEST_CASE("a wrong guess makes a state compute no token again") {
  const ScratchFolder folder;
  busy_model({}).write(folder.path());
  size_t steps = 0;
  Rewired::wiring = [&](ts::Ops& ops, ts::Value x, const ts::LayerSpec& layer) {
    return ops.scan({x}, ts::Split::heads(1, layer.hidden), 1, [&](const ts::ScanStep&) { ++steps; });
  };
  ts::Engine engine = ts::load<ts::f32, Rewired>(folder.path(), {.ranks = 1, .threads = 1, .random_weights = true});
  backend_of(engine).draft_policy = std::make_shared<ts::detail::DraftPolicy>(
      0, ts::detail::StepCosts(ts::detail::StepCosts::Exponents{}), /*fixed=*/true);
  const ts::GenerateOptions options{
      .max_new_tokens = 150, .temperature = 1, .seed = 1, .end_tokens = Ids(), .logit_bias = {{3, 12}, {4, 10}}};
  const ts::Completion made = ts::generate(engine, std::vector<Ids>{Ids(10, 3)}, options)[0];
  const size_t wrong = made.drafted_tokens - made.accepted_tokens;
  CHECK((made.accepted_tokens > 0 && wrong > 0));
  CHECK(steps == Sizes().layers * (10 + 149 + wrong));
}

TEST_CASE("a user's mixer trains with no code for it, and has the gradients of its twin") {
  const Sizes sizes{.scans = false};
  const support::Sample model = busy_model(sizes);
  const ScratchFolder scratch;
  model.write(scratch / "model");
  const std::vector<Ids> sequences{{3, 9, 4, 4, 20, 7, 1}, {5, 6}, {30, 2, 11, 8}};
  Twin twin(model, sizes);
  for (const size_t ranks : {1, 2}) {
    CAPTURE(ranks);
    const std::filesystem::path run = scratch / std::to_string(ranks);
    // Without momentum, the first moment that one step saves is the gradient.
    ts::train<Busy>(scratch / "model", sequences, run,
                    {.steps = 1,
                     .batch = 3,
                     .clip = 0,
                     .adam = {.beta1 = 0},
                     .ranks = ranks,
                     .threads = 2,
                     .zero = ranks,
                     .recompute = ranks > 1});
    const ts::detail::ShardedCheckpoint saved(run);
    REQUIRE(saved.tensors().size() == model.tensors.size());
    for (auto& entry : twin.weights) {
      CAPTURE(entry.first);
      Twin::Matrix& weight = entry.second;
      Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> gradient(weight.rows(), weight.cols());
      saved.read_encoded(entry.first + ":exp_avg", saved.tensor(entry.first).whole(),
                         reinterpret_cast<std::byte*>(gradient.data()));
      const std::vector<float> random = support::seeded_tensor(9, entry.first, 1, {size_t(weight.size())}).values;
      const Twin::Matrix start = weight;
      const Twin::Matrix direction =
          Eigen::Map<const Eigen::MatrixXf>(random.data(), weight.rows(), weight.cols()).cast<double>();
      const auto loss_at = [&](double length) {
        weight = start + length * direction;
        return twin.loss(sequences);
      };
      const double slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
      weight = start;
      CHECK(std::abs(gradient.cast<double>().cwiseProduct(direction).sum() - slope) <= 1e-4 * gradient.norm() + 1e-8);
    }
  }
}

TEST_CASE("a cut of up to a page takes a state back only to the start of its page") {
  const ScratchFolder folder;
  busy_model({}).write(folder.path());
  size_t steps = 0;
  Rewired::wiring = [&](ts::Ops& ops, ts::Value x, const ts::LayerSpec& layer) {
    return ops.scan({ops.recent(x, 4)}, ts::Split::heads(1, layer.hidden), 1, [&](const ts::ScanStep&) { ++steps; });
  };
  ts::Engine engine = ts::load<ts::f32, Rewired>(folder.path(), {.ranks = 1, .threads = 1, .random_weights = true});
  for (const size_t length : {196, 256, 257, 320}) {
    for (const size_t cut : {1, 5, 64}) {
      ts::Sequence sequence = engine.new_sequence();
      engine.forward(sequence, Ids(length, 1));
      sequence.truncate(length - cut);
      steps = 0;
      engine.forward(sequence, Ids{2});
      CHECK(steps == Sizes().layers * ((length - cut) % 64 + 1));
    }
  }
}

TEST_CASE("a value that one layer hands to the next trains alike with and without recomputation") {
  const ScratchFolder scratch;
  busy_model({.scans = false}).write(scratch / "model");
  ts::Value first;
  Rewired::wiring = [&](ts::Ops& ops, ts::Value x, const ts::LayerSpec& layer) {
    const ts::Value own = ops.linear(x, "unread", layer.query_split());
    if (layer.index == 0) first = own;
    return ops.linear(ops.multiply(own, first), "out", ts::Split::features(layer.hidden));
  };
  std::vector<double> norms;
  for (const bool recompute : {false, true}) {
    ts::TrainOptions options{.steps = 1, .batch = 1, .ranks = 1, .recompute = recompute};
    options.on_step = [&](const ts::TrainStep& step) { return norms.emplace_back(step.gradient_norm) > 0; };
    ts::train<Rewired>(scratch / "model", std::vector<Ids>{{3, 4, 5}}, scratch / std::to_string(recompute), options);
  }
  CHECK(norms.at(0) == norms.at(1));
}

TEST_CASE("a scan refuses to train, before anything is written") {
  const ScratchFolder scratch;
  busy_model({}).write(scratch / "model");
  const std::vector<Ids> sequences{{3, 4}};
  support::check_fails<ts::Unsupported>([&] { ts::train<Busy>(scratch / "model", sequences, scratch / "run"); },
                                        {"Busy", "layer 0", "scan", "no derivative"});
  CHECK(!std::filesystem::exists(scratch / "run"));
}

TEST_CASE("a mistake in a mixer is named when the model loads") {
  const ScratchFolder folder;
  busy_model({}).write(folder.path());
  const auto refused = [&](const char* mention, const ts::TokenMixer& wiring) {
    Rewired::wiring = wiring;
    support::check_fails<ts::InvalidArgument>(
        [&] { ts::load<ts::f32, Rewired>(folder.path(), {.random_weights = true}); }, {mention});
  };
  using ts::Ops, ts::Value, ts::Split;
  using Layer = const ts::LayerSpec&;
  refused("layers.0.narrow.weight",
          [](Ops& ops, Value x, Layer) { return ops.linear(x, "narrow", Split::features(3)); });
  refused("twice", [](Ops& ops, Value x, Layer) { return ops.linear(ops.linear(x, "a", x.split), "a", x.split); });
  refused("groups", [](Ops& ops, Value x, Layer layer) { return ops.normalize(x, "norm", layer.norm, 7); });
  refused("shape", [](Ops& ops, Value x, Layer) { return ops.linear(x, "a", x.split, {.shape = {20, 3, 7}}); });
  refused("by heads", [](Ops& ops, Value x, Layer) { return ops.scan({x}, x.split, 1, Busy::decay); });
  refused("query_split", [](Ops& ops, Value x, Layer layer) { return ts::self_attend(ops, x, x, x, layer); });
  refused("split was changed", [](Ops& ops, Value x, Layer) {
    x.split = Split::heads(4, 5);
    return ops.sigmoid(x);
  });
  refused("each row once",
          [](Ops& ops, Value x, Layer) { return ops.fused_linear(x, {"a"}, {{x.split, {{0, 10}, {5, 15}}}})[0]; });
  refused("do not divide", [](Ops& ops, Value x, ts::LayerSpec layer) {
    layer.kv_heads = 2;
    return ts::SelfAttention::mix(ops, x, layer);
  });
  refused("unset", [](Ops& ops, Value, Layer) { return ops.sigmoid({}); });
}

}  // namespace layers_test
