// The optimisers in a loop of your own: three ranks fit one linear model, each on its own data.
#include <cmath>
#include <future>
#include <iostream>
#include <random>
#include <vector>

#include "tensorshard/train/optimizers.hpp"

namespace ts = tensorshard;

constexpr std::size_t features = 256, batch = 16, steps = 400;

/// Returns the mean squared error on a fresh batch, and writes its gradient. The true weight of feature i is sin(i).
float differentiate(const std::vector<float>& weights, std::mt19937& random, std::vector<float>& gradients) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> x(features);
  gradients.assign(features, 0);
  float loss = 0;
  for (std::size_t row = 0; row < batch; ++row) {
    float error = 0;
    for (std::size_t i = 0; i < features; ++i) {
      x[i] = uniform(random);
      error += (weights[i] - std::sin(static_cast<float>(i))) * x[i];
    }
    for (std::size_t i = 0; i < features; ++i) gradients[i] += 2 * error * x[i] / batch;
    loss += error * error / batch;
  }
  return loss;
}

/// The optimiser averages the ranks' gradients, and leaves the same weights on all of them.
template <class Optimizer>
void fit(const char* name, Optimizer optimizer, const std::vector<float>& weights, std::size_t rank) {
  std::mt19937 random(rank);
  std::vector<float> gradients;
  float loss = 0;
  for (std::size_t step = 0; step < steps; ++step) {
    loss = differentiate(weights, random, gradients);
    optimizer.step(gradients, 0.03 * static_cast<double>(steps - step) / steps);
  }
  if (rank == 0) std::cout << name << ": loss " << loss << ", " << optimizer.bytes_sent() << " bytes sent\n";
}

// Under MPI, pass a `ts::comm::Hybrid` instead.
void run_rank(ts::comm::Shm world) {
  std::vector<float> weights(features);
  fit("AdamW with ZeRO", ts::AdamW{weights, world, {.weight_decay = 0}}, weights, world.rank());

  weights.assign(features, 0);
  fit("1-bit Adam", ts::OneBitAdam{weights, world, steps / 5, {.weight_decay = 0}}, weights, world.rank());
}

int main() try {
  std::vector<std::future<void>> ranks;
  for (ts::comm::Shm& world : ts::comm::Shm::create(3)) {
    ranks.push_back(std::async(std::launch::async, run_rank, std::move(world)));
  }
  for (std::future<void>& rank : ranks) rank.get();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
