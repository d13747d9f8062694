// The public headers: the optimisers on a caller's arrays, and training over a caller's collective.
#include "tensorshard/train/optimizers.hpp"

#include <doctest/doctest.h>

#include "comm/least_collective.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"
#include "support/threads.hpp"
#include "tensorshard/models/mistral.hpp"
#include "tensorshard/train/train.hpp"

namespace optimizers_test {
namespace {

namespace ts = tensorshard;
using Json = nlohmann::json;
using Floats = std::vector<float>;
using scenarios::LeastCollective;

// The problem of make_training.py.
constexpr size_t count = 53;
constexpr double rate = 0.05;
constexpr ts::AdamOptions decaying{.weight_decay = 0.1};

Floats start() { return support::seeded_tensor(0, "start", 1, {count}).values; }

Floats local_gradient(const Floats& parameters, size_t step, size_t rank) {
  Floats gradient = support::seeded_tensor(step, "rank " + std::to_string(rank), 1, {count}).values;
  for (size_t i = 0; i < count; ++i)
    gradient[i] = (gradient[i] + parameters[i]) * (i % 7 == 0 ? 0 : i % 7 == 1 ? 0x1p-10F : 1);
  return gradient;
}

Json cases_in(const char* file) { return Json::parse(support::read_file(support::data_folder() / "train" / file)); }

template <class Optimizer>
void check_steps(Optimizer& optimizer, const Floats& parameters, size_t rank, const Json& expected) {
  for (size_t step = 0; step < expected["steps"].size(); ++step) {
    optimizer.step(local_gradient(parameters, step, rank), rate);
    const std::vector<double> wanted = expected["steps"][step];
    for (size_t i = 0; i < count; ++i) CHECK(parameters[i] == doctest::Approx(wanted[i]).epsilon(5e-5).scale(0.1));
  }
}

void on_ranks(size_t ranks, ts::detail::FunctionRef<void(ts::comm::Shm&)> work) {
  CHECK(support::on_shm_ranks(ranks, work) == std::vector<std::string>(ranks));
}

/// Counts what leaves this rank.
struct Counting : LeastCollective {
  size_t sent = 0;

  void all_gather(std::span<std::byte> whole, Parts parts) {
    sent += parts[rank()].size() * (size() - 1);
    group.all_gather(whole, parts);
  }
  void reduce_scatter(std::span<float> values, Parts parts) {
    sent += (values.size() - parts[rank()].size()) * sizeof(float);
    group.reduce_scatter(values, parts);
  }
  void all_to_all(std::span<const std::byte> send, Parts to, std::span<std::byte> receive, Parts from) {
    for (size_t peer = 0; peer < size(); ++peer) sent += peer == rank() ? 0 : to[peer].size();
    group.all_to_all(send, to, receive, from);
  }
};

}  // namespace

TEST_CASE("AdamW follows PyTorch step by step, alone and sharded") {
  const Json cases = cases_in("adamw.json");
  Floats alone = start();
  ts::AdamW optimizer{alone, decaying, 2};
  check_steps(optimizer, alone, 0, cases[0]);

  for (const size_t group_elements : {2, 20, 1000}) {
    on_ranks(3, [&](ts::comm::Shm& group) {
      LeastCollective world{group};
      Floats parameters = start();
      ts::AdamW sharded{parameters, world, {.weight_decay = 0.1, .group_elements = group_elements}};
      check_steps(sharded, parameters, world.rank(), cases[1]);
    });
  }
}

TEST_CASE("1-bit Adam follows NumPy step by step") {
  for (const Json& expected : cases_in("onebit-adam.json")) {
    on_ranks(expected["ranks"], [&](ts::comm::Shm& world) {
      Floats parameters = start();
      ts::OneBitAdam optimizer{
          parameters,
          world,
          expected["freeze_step"],
          {.weight_decay = 0.1, .bias_correction = expected["corrected"], .frozen_limit = expected["limit"]}};
      check_steps(optimizer, parameters, world.rank(), expected);
    });
  }
}

TEST_CASE("after its warm-up, 1-bit Adam sends at least 25 times fewer bytes than an all-reduce") {
  constexpr size_t elements = 10'008;
  on_ranks(4, [&](ts::comm::Shm& group) {
    Counting world{{group}};
    Floats parameters(elements);
    const Floats gradients = support::seeded_tensor(world.rank(), "gradients", 1, {elements}).values;
    ts::OneBitAdam optimizer{parameters, world, 1};
    optimizer.step(gradients, rate);
    const size_t warm = world.sent;
    CHECK(warm == 2 * elements * sizeof(float) * 3 / 4);  // The least that an all-reduce on four ranks can send.
    optimizer.step(gradients, rate);
    CHECK(25 * (world.sent - warm) < warm);
    CHECK(optimizer.bytes_sent() == world.sent);
  });
}

TEST_CASE("bfloat16 parameters are their float32 masters rounded, so small steps add up") {
  on_ranks(2, [&](ts::comm::Shm& world) {
    Floats wide = start();
    std::vector<ts::BFloat16> narrow(wide.begin(), wide.end());
    const Floats gradients = support::seeded_tensor(world.rank(), "gradients", 1, {count}).values;
    const std::vector<ts::BFloat16> narrow_gradients(gradients.begin(), gradients.end());
    ts::AdamW of_wide{wide, world}, of_narrow{narrow, world, {.group_elements = 20}};
    for (size_t step = 0; step < 100; ++step) {
      of_wide.step(gradients, 1e-4);
      of_narrow.step(narrow_gradients, 1e-4);
    }
    for (size_t i = 0; i < count; ++i) {
      CHECK(narrow[i].bits == ts::BFloat16(wide[i]).bits);
      CHECK(narrow[i].bits != ts::BFloat16(start()[i]).bits);
    }
  });
}

TEST_CASE("an optimiser's state carries a run on") {
  Floats first = start();
  ts::AdamW earlier{first};
  for (size_t step = 0; step < 3; ++step) earlier.step(local_gradient(first, step, 0), rate);
  Floats second = first;
  ts::AdamW later{second};
  std::ranges::copy(earlier.state(), later.state().begin());
  earlier.step(local_gradient(first, 3, 0), rate);
  later.step(local_gradient(second, 3, 0), rate);
  CHECK(second == first);
}

TEST_CASE("an optimiser without a thread is refused") {
  Floats parameters = start();
  support::check_fails<ts::InvalidArgument>([&] { const ts::AdamW idle{parameters, decaying, 0}; }, {"one thread"});
}

TEST_CASE("1-bit Adam without a warm-up is refused") {
  Floats parameters = start();
  ts::comm::Single alone;
  support::check_fails<ts::InvalidArgument>([&] { const ts::OneBitAdam cold{parameters, alone, 0}; }, {"freeze step"});
}

TEST_CASE("a rank that passes the wrong gradients ends the others' wait") {
  const auto errors = support::on_shm_ranks(2, [](ts::comm::Shm& world) {
    Floats parameters = start();
    ts::AdamW{parameters, world}.step(Floats(count - world.rank()), rate);
  });
  for (const std::string& error : errors) CHECK(error.find("52 gradients for 53 parameters") != std::string::npos);
}

TEST_CASE("train runs ZeRO and experts over a collective that has only what the concept asks for") {
  const std::filesystem::path model = support::sample_folder("mixtral");
  const std::vector<std::vector<ts::TokenId>> rows{{3, 4, 5}, {6, 7}};
  const support::ScratchFolder scratch;
  std::vector<double> losses;
  const auto record = [&](const ts::TrainStep& step) { return losses.emplace_back(step.loss) > 0; };
  ts::TrainOptions options{.steps = 2, .batch = 2, .learning_rate = 0.001, .threads = 1, .zero = 2, .on_step = record};
  CHECK(ts::train<ts::models::Mixtral>(model, rows, scratch / "alone", options) == 2);
  options.expert_groups = 2;
  on_ranks(3, [&](ts::comm::Shm& group) {
    LeastCollective world{group};
    ts::TrainOptions own = options;
    if (world.rank() != 0) own.on_step = {};
    ts::train<ts::models::Mixtral>(model, rows, scratch / "spread", world, own);
  });
  REQUIRE(losses.size() == 4);
  CHECK(losses[1] < losses[0]);
  CHECK(losses[3] == doctest::Approx(losses[1]).epsilon(1e-4));
}

}  // namespace optimizers_test
