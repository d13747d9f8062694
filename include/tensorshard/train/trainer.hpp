// One rank's model, gradients and optimiser, and the step that joins them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "tensorshard/core/meter.hpp"
#include "tensorshard/train/operations/forward.hpp"
#include "tensorshard/train/operations/losses.hpp"
#include "tensorshard/train/teacher.hpp"
#include "tensorshard/train/weights/held.hpp"
#include "tensorshard/train/zero/optimizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What the options leave to the files and the machine.
struct Setup {
  size_t weight_bytes = sizeof(float);
  bool narrow = false;             ///< See `Context`.
  std::uint64_t memory_bytes = 0;  ///< This rank's share of the host's.
  Objective objective = Objective::classes;
  SpecialIds special{};
  std::optional<size_t> padding_id{};
  std::optional<size_t> freeze_step{};  ///< For 1-bit Adam, in the optimiser's own count.
  FrozenWeights* frozen = nullptr;      ///< These three are null unless the run has them.
  const CompressionPlan* compression = nullptr;
  TeacherModel* teacher = nullptr;
};

/// A step is collective. Construction takes addresses but no memory, and leaves the weights zero.
class Trainer {
 public:
  Trainer(const Graph& graph, Roster roster, const Setup& setup, const TrainOptions& options,
          const RankResources& resources)
      : team(resources.team),
        peers(resources.peers),
        network(std::move(roster), peers, options.expert_groups, zero_stage(options) > 0, options.adam.group_elements,
                setup.memory_bytes / setup.weight_bytes * (zero_stage(options) == 3 ? peers.size() : 1)),
        graph_(graph),
        setup_(setup),
        options_(options),
        sharded_(zero_stage(options) == 3 && peers.size() > 1),
        memory_((sharded_ ? network.layout.owned_elements() : network.layout.held_elements()) * setup.weight_bytes),
        tape_(team) {
    weights.reserve(graph);
  }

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
    result.weight_bytes = weight_bytes();
    result.gradient_bytes = gradients.kept_bytes();
    result.bucket_bytes = gradients.bucket_bytes();
    result.optimizer_bytes = optimizer.bytes();
    result.activation_bytes = tape_.pool.bytes();
    return result;
  }

  /// Call it before the first step and after each, with the steps that are done.
  void arrive_at(size_t done) {
    if (compressor) compressor->done = done;
    weights.release();
  }

  /// Collective, like a step.
  ValidationResult validate(std::span<const Example> data) {
    constexpr size_t batch_examples = 256;
    Losses total;
    size_t predictions = 0;
    tape_.recording = false;
    for_steps({0, data.size()}, batch_examples, [&](Range batch) {
      const Assignment work =
          assign(data.subspan(batch.first, batch.size()), setup_.special, peers.size(), peers.rank(), options_.chunk);
      predictions += work.predictions;
      for (const MicroBatch& pass : work.passes) total.add(run(pass, 1, 1));
    });
    tape_.recording = true;
    const auto mean = [&](double sum) { return sum / static_cast<double>(predictions); };
    Losses all;
    for (const Losses& own : peers.all_values(total)) all.add(own);
    return {mean(all.prediction),
            setup_.objective == Objective::classes ? std::optional(mean(all.accuracy)) : std::nullopt};
  }

  static bool is_finite(const TrainStep& step) { return std::isfinite(step.loss) && std::isfinite(step.gradient_norm); }

  /// Without the activations, which depend on the batch.
  [[nodiscard]] size_t fixed_bytes() const {
    return weight_bytes() + gradients.kept_bytes() + gradients.bucket_bytes() + optimizer.bytes();
  }

  ThreadTeam& team;
  Exchange& peers;
  const Network network;

 private:
  const Graph& graph_;
  Setup setup_;
  const TrainOptions& options_;
  bool sharded_;
  Buffer memory_;
  Weights own_{memory_.data(), setup_.weight_bytes, sharded_};
  Tape tape_;

 public:
  Gradients gradients{network.layout, team, peers, zero_stage(options_)};
  Optimizer optimizer{network.layout, own_, team, peers, options_.adam, setup_.freeze_step};
  const std::unique_ptr<Compressor> compressor =
      setup_.compression != nullptr
          ? std::make_unique<Compressor>(*setup_.compression, network.parameters, team, peers, options_.seed)
          : nullptr;
  HeldWeights weights{network, own_, setup_.frozen, compressor.get(), peers};

 private:
  [[nodiscard]] size_t weight_bytes() const {
    return memory_.size() + weights.window_bytes() + (setup_.frozen != nullptr ? setup_.frozen->bytes() : 0) +
           (setup_.teacher != nullptr ? setup_.teacher->bytes() : 0) + (compressor ? compressor->bytes() : 0);
  }

  /// If the tape is recording, the gradients of the pass are added to those of the step.
  Losses run(const MicroBatch& pass, size_t predictions, size_t rows) {
    const auto share = [](size_t count) { return 1 / static_cast<float>(std::max<size_t>(count, 1)); };
    tape_.pool.reset();
    Context context{.graph = graph_,
                    .network = network,
                    .views = weights.views,
                    .gradients = &gradients,
                    .team = team,
                    .kernels = team.kernels,
                    .peers = peers,
                    .tape = tape_,
                    .batch = pass,
                    .token_weight = share(predictions),
                    .router_weight = static_cast<float>(options_.router_loss),
                    .padding_id = setup_.padding_id,
                    .row_weight = share(rows),
                    .narrow = setup_.narrow,
                    .compressor = compressor.get(),
                    .hold = [&](Range nodes) { weights.hold(graph_, nodes); }};
    SoftTargets soft_targets;
    if (setup_.teacher != nullptr && tape_.recording) {
      soft_targets = {setup_.teacher->logits(context), static_cast<float>(options_.teacher.weight),
                      static_cast<float>(options_.teacher.temperature)};
    }
    Forward forward(context);
    Variable logits = forward.logits(options_.recompute);
    Losses losses = Loss::of(context, std::move(logits), setup_.objective, std::exchange(soft_targets, {}));
    losses.router = router_loss(context);
    tape_.unwind();
    return losses;
  }

  /// Leaves the gradient of the batch's mean loss in `gradients`. Every token is weighed by the count of the whole
  /// batch from the start, so passes and ranks only add up.
  TrainStep differentiate(std::span<const Example> batch) {
    const Assignment work = assign(batch, setup_.special, peers.size(), peers.rank(), options_.chunk);
    Losses total;
    gradients.begin_step();
    for (const MicroBatch& pass : work.passes) total.add(run(pass, work.predictions, work.rows));
    const bool reduces = !optimizer.compresses() || peers.size() == 1;
    reduces ? gradients.reduce() : gradients.keep_local();
    const double norm = reduces ? gradients.norm() : gradients.estimated_norm(optimizer.steps().first);

    std::array sums{static_cast<float>(total.prediction), static_cast<float>(total.router),
                    static_cast<float>(total.distillation)};
    peers.all_reduce(sums);
    return {.loss = sums[0],
            .router_loss = sums[1],
            .gradient_norm = norm,
            .tokens = work.predictions,
            .input_tokens = work.rows,
            .distillation_loss = sums[2]};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
