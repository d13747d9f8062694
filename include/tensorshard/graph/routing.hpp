// How a token chooses its experts, for inference and training alike.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// What turns a router's logits into the experts' scores.
enum class Scoring : std::uint8_t { softmax, sigmoid };

/// A token first keeps the best few of equal groups of experts, and chooses only among those.
struct ExpertGroups {
  size_t count = 1;
  size_t kept = 1;
  bool by_best_two = false;  ///< A group counts for the sum of its best two scores, rather than for its best.
};

namespace detail {

inline constexpr size_t max_expert_groups = 256;

/// A token's choice of an expert.
struct Route {
  std::uint32_t expert;
  std::uint32_t row = 0;  ///< In the matrices that are sorted by expert.
  float weight;
};

struct Routing {
  Scoring scoring = Scoring::softmax;
  ExpertGroups groups{};
  bool renormalize = true;
  float scale = 1;

  /// Turns one token's logits into scores, and lists the best experts in falling order. Of equals, the first wins.
  /// `bias`, if set, counts in the choice but not in the weights.
  void route(std::span<float> scores, const float* bias, std::span<Route> routes) const {
    score(scores);
    const Merits merits{scores, bias};
    const size_t size = scores.size() / groups.count;
    std::array<float, max_expert_groups> of_groups{};
    for (size_t group = 0; groups.kept < groups.count && group < groups.count; ++group)
      of_groups[group] = group_merit(merits, scaled({group, group + 1}, size));

    size_t listed = 0;
    for (size_t group = 0; group < groups.count; ++group) {
      size_t better = 0;
      for (size_t other = 0; other < groups.count; ++other)
        better += (other < group ? of_groups[other] >= of_groups[group] : of_groups[other] > of_groups[group]) ? 1 : 0;
      if (better >= groups.kept) continue;
      for (const size_t expert : indices(scaled({group, group + 1}, size))) {
        insert(routes, listed++, {.expert = static_cast<std::uint32_t>(expert), .weight = merits[expert]});
      }
    }
    const float divisor = total(scores, routes);
    for (Route& route : routes) route.weight = scores[route.expert] / divisor * scale;
  }

  /// What the chosen scores are divided by. Sigmoids may all be zero.
  [[nodiscard]] float total(std::span<const float> scores, std::span<const Route> routes) const {
    float sum = 1e-20F;
    for (const Route& route : routes) sum += scores[route.expert];
    return renormalize ? sum : 1;
  }

 private:
  struct Merits {
    std::span<const float> scores;
    const float* bias;

    float operator[](size_t expert) const { return bias == nullptr ? scores[expert] : scores[expert] + bias[expert]; }
  };

  void score(std::span<float> logits) const {
    if (scoring == Scoring::sigmoid) {
      for (float& x : logits) x = 1 / (1 + std::exp(-x));
      return;
    }
    const float highest = std::ranges::max(logits);
    float sum = 0;
    for (float& x : logits) sum += x = std::exp(x - highest);
    for (float& x : logits) x /= sum;
  }

  [[nodiscard]] float group_merit(const Merits& merits, Range experts) const {
    float best = -std::numeric_limits<float>::infinity(), second = best;
    for (const size_t expert : indices(experts)) {
      second = std::max(second, std::min(best, merits[expert]));
      best = std::max(best, merits[expert]);
    }
    return groups.by_best_two && experts.size() > 1 ? best + second : best;
  }

  /// `routes` holds the best of the `seen` so far. It fills up even if their weights are NaN.
  static void insert(std::span<Route> routes, size_t seen, Route candidate) {
    size_t place = std::min(seen, routes.size());
    for (; place > 0 && candidate.weight > routes[place - 1].weight; --place) {
      if (place < routes.size()) routes[place] = routes[place - 1];
    }
    if (place < routes.size()) routes[place] = candidate;
  }
};

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
