// AdamW and 1-bit Adam on the elements that a rank owns, one group at a time.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "tensorshard/train/options.hpp"
#include "tensorshard/train/zero/sign_average.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

enum class Field : std::uint8_t { master, first_moment, second_moment };

/// How many steps each moment has seen. They differ once the variance is frozen.
struct MomentSteps {
  size_t first = 0;
  size_t second = 0;
};

class Optimizer {
 public:
  /// With `freeze_step`, this is 1-bit Adam, for which the layout must not be sharded.
  Optimizer(const Layout& layout, Weights weights, ThreadTeam& team, Exchange& peers, const AdamOptions& options,
            std::optional<size_t> freeze_step)
      : layout_(layout),
        weights_(weights),
        team_(team),
        peers_(peers),
        options_(options),
        freeze_step_(freeze_step.value_or(std::numeric_limits<size_t>::max())),
        field_bytes_(round_up(layout.owned_elements() * sizeof(float), cache_line_bytes)),
        state_(cache_line_bytes + field_bytes_ * (weights.narrow() ? 3 : 2)) {
    if (freeze_step) signs_ = std::make_unique<SignAverage>(layout, team, peers);
  }

  /// The step counts, the moments and, if the weights are bfloat16, their float32 masters.
  [[nodiscard]] std::span<std::byte> state() const { return {state_.data(), state_.size()}; }
  [[nodiscard]] size_t bytes() const { return state_.size() + (signs_ ? signs_->bytes() : 0); }
  [[nodiscard]] MomentSteps& steps() const { return *state_.as<MomentSteps>(); }

  /// The master weights or a moment of the elements `layout.owned(group)`.
  [[nodiscard]] std::span<float> field(Field field, const Group& group) const {
    const Range owned = layout_.owned(group);
    if (field == Field::master && !weights_.narrow()) return {owned_weights<float>(group), owned.size()};
    const size_t index = field == Field::first_moment ? 0 : field == Field::second_moment ? 1 : 2;
    return {reinterpret_cast<float*>(state_.data() + cache_line_bytes + index * field_bytes_) + group.owned_start,
            owned.size()};
  }

  /// Makes every rank's weights those of the masters.
  void publish_masters() {
    for (const Group& group : layout_.groups) {
      if (weights_.narrow()) team_.kernels.rounding.narrow(field(Field::master, group), owned_weights<BFloat16>(group));
      gather(group);
    }
  }

  /// Whether the next step wants each rank's own gradients rather than their sum.
  [[nodiscard]] bool compresses() const { return steps().first >= freeze_step_ && steps().second > 0; }

  /// The gradient is `gradient_scale` times the sum of those of the ranks.
  void begin_step(double learning_rate, double gradient_scale) {
    frozen_ = compresses();
    ++steps().first;
    if (!frozen_) ++steps().second;
    const auto seen = [&](double beta, size_t count) {
      return options_.bias_correction ? 1 - std::pow(beta, static_cast<double>(count)) : 1;
    };
    const auto single = [](double value) { return static_cast<float>(value); };
    step_ = {.beta1 = single(options_.beta1),
             .first_gain = single((1 - options_.beta1) * gradient_scale),
             .beta2 = single(options_.beta2),
             .second_gain = single((1 - options_.beta2) * gradient_scale * gradient_scale),
             .first_scale = single(1 / seen(options_.beta1, steps().first)),
             .second_scale = single(1 / std::sqrt(seen(options_.beta2, steps().second))),
             .epsilon = single(options_.epsilon),
             .rate = single(learning_rate),
             .keep = single(1 - learning_rate * options_.weight_decay),
             .limit = single(options_.frozen_limit)};
  }

  /// Steps one group and all-gathers its new weights. `gradient` is for `layout.owned(group)`.
  void update(const Group& group, const float* gradient) {
    if (!frozen_) {
      apply(&UpdateKernel::adam, step_, group, gradient);
      return gather(group);
    }
    AdamStep local = step_;
    local.first_gain *= static_cast<float>(group.replicas.ranks.size());  // The momenta are averaged, not summed.
    apply(&UpdateKernel::add_momentum, local, group, gradient);
    for (const size_t index : indices(group.pieces)) {
      const Range elements = group.held() ? layout_.pieces[index].elements : Range{};
      signs_->average(index, field(Field::first_moment, group).subspan(elements.first, elements.size()));
    }
    apply(&UpdateKernel::frozen_adam, step_, group, gradient);
  }

 private:
  using Update = void (UpdateKernel::*)(const AdamStep&, const AdamArrays&) const;

  template <class T>
  [[nodiscard]] T* owned_weights(const Group& group) const {
    return weights_.at<T>(weights_.sharded ? group.owned_start : group.start + layout_.owned(group).first);
  }

  void apply(Update update, const AdamStep& step, const Group& group, const float* gradient) {
    const Range owned = layout_.owned(group);
    team_.split(owned.size(), ThreadTeam::line_floats, [&](Range part) {
      for (const size_t index : indices(group.pieces)) {
        const Piece& piece = layout_.pieces[index];
        const Range run = intersect(piece.elements, shifted(part, owned.first));
        if (run.empty()) continue;
        const size_t at = run.first - owned.first;
        AdamStep own = step;
        if (!piece.decays) own.keep = 1;
        (team_.kernels.updates.*update)(own, {run.size(), gradient + at, &field(Field::first_moment, group)[at],
                                              &field(Field::second_moment, group)[at], &field(Field::master, group)[at],
                                              weights_.narrow() ? owned_weights<BFloat16>(group) + at : nullptr});
      }
    });
  }

  void gather(const Group& group) {
    if (!layout_.sharded() || weights_.sharded) return;
    const std::span whole(weights_.at<std::byte>(group.start), group.held() ? group.size * weights_.element_bytes : 0);
    group.replicas.all_gather(peers_, whole,
                              [&](size_t rank) { return scaled(group.part(rank), weights_.element_bytes); });
  }

  const Layout& layout_;
  Weights weights_;
  ThreadTeam& team_;
  Exchange& peers_;
  AdamOptions options_;
  size_t freeze_step_;
  size_t field_bytes_;
  Buffer state_;
  std::unique_ptr<SignAverage> signs_;
  AdamStep step_{};
  bool frozen_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
