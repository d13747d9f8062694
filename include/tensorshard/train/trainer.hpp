// One rank's model, gradients and optimiser, and the step that joins them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "tensorshard/core/meter.hpp"
#include "tensorshard/train/operations/forward.hpp"
#include "tensorshard/train/zero/optimizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What the options leave to the files and the machine.
struct Setup {
  size_t weight_bytes = sizeof(float);
  std::uint64_t memory_bytes = 0;  ///< This rank's share of the host's.
  SpecialIds special{};
  std::optional<size_t> padding_id{};
  std::optional<size_t> freeze_step{};  ///< For 1-bit Adam, in the optimiser's own count.
};

/// A step is collective. Construction takes addresses but no memory, and leaves the weights zero.
class Trainer {
 public:
  Trainer(const Graph& graph, const Setup& setup, const TrainOptions& options, ThreadTeam& rank_team,
          Exchange& rank_peers)
      : team(rank_team),
        peers(rank_peers),
        network(graph, peers, options.expert_groups, zero_stage(options) > 0, options.adam.group_elements,
                setup.memory_bytes / setup.weight_bytes),
        weights(network.layout.held_elements() * setup.weight_bytes),
        gradients(network.layout, team, peers, zero_stage(options)),
        optimizer(network.layout, {weights.data(), setup.weight_bytes}, team, peers, options.adam, setup.freeze_step),
        graph_(graph),
        setup_(setup),
        options_(options),
        tape_(team) {}

  /// Every rank passes the whole batch. If the loss or the gradient is not finite, nothing is updated.
  TrainStep step(std::span<const Example> batch, double learning_rate) {
    const std::uint64_t sent_before = peers.bytes_sent();
    TrainStep result;
    Meter whole{.on = true}, update{.on = true};
    whole.run([&] {
      result = differentiate(batch);
      if (result.tokens == 0 || !is_finite(result)) return;
      const double clipping = options_.clip > 0 ? std::min(1.0, options_.clip / (result.gradient_norm + 1e-6)) : 1;
      update.run([&] {
        optimizer.begin_step(learning_rate, clipping);
        for (const Group& group : network.layout.groups) optimizer.update(group, gradients.owned(group).data());
      });
    });
    result.learning_rate = learning_rate;
    result.seconds = whole.seconds;
    result.optimizer_seconds = update.seconds;
    result.bytes_sent = peers.bytes_sent() - sent_before;
    result.weight_bytes = weights.size();
    result.gradient_bytes = gradients.kept_bytes();
    result.bucket_bytes = gradients.bucket_bytes();
    result.optimizer_bytes = optimizer.bytes();
    result.activation_bytes = tape_.pool.bytes();
    return result;
  }

  static bool is_finite(const TrainStep& step) { return std::isfinite(step.loss) && std::isfinite(step.gradient_norm); }

  /// Without the activations, which depend on the batch.
  [[nodiscard]] size_t fixed_bytes() const {
    return weights.size() + gradients.kept_bytes() + gradients.bucket_bytes() + optimizer.bytes();
  }

  ThreadTeam& team;
  Exchange& peers;
  const Network network;
  const Buffer weights;
  Gradients gradients;
  Optimizer optimizer;

 private:
  /// Leaves the gradient of the batch's mean loss in `gradients`. Every token is weighed by the count of the whole
  /// batch from the start, so passes and ranks only add up.
  TrainStep differentiate(std::span<const Example> batch) {
    const Assignment work = assign(batch, setup_.special, peers.size(), peers.rank(), options_.chunk);
    Losses total;
    gradients.begin_step();
    for (const MicroBatch& pass : work.passes) {
      Context context{.graph = graph_,
                      .network = network,
                      .weights = {weights.data(), setup_.weight_bytes},
                      .gradients = &gradients,
                      .team = team,
                      .kernels = team.kernels,
                      .peers = peers,
                      .tape = tape_,
                      .batch = pass,
                      .token_weight = 1 / static_cast<float>(std::max<size_t>(work.tokens, 1)),
                      .router_weight = static_cast<float>(options_.router_loss),
                      .padding_id = setup_.padding_id};
      const Losses losses = Forward(context).run(options_.recompute);
      total = {total.prediction + losses.prediction, total.router + losses.router};
    }
    const bool reduces = !optimizer.compresses() || peers.size() == 1;
    reduces ? gradients.reduce() : gradients.keep_local();
    const double norm = reduces ? gradients.norm() : gradients.estimated_norm(optimizer.steps().first);

    std::array sums{static_cast<float>(total.prediction), static_cast<float>(total.router)};
    peers.all_reduce(sums);
    return {.loss = sums[0], .router_loss = sums[1], .gradient_norm = norm, .tokens = work.tokens};
  }

  const Graph& graph_;
  Setup setup_;
  const TrainOptions& options_;
  Tape tape_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
