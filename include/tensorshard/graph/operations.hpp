// The operations that a model is made of. Each works on matrices of float32 with a row for each token.
//
// Inference has a step for each in runtime/execute/, and training a derivative in train/operations/. A model with an
// operation that has no derivative cannot train.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/cache/kinds.hpp"
#include "tensorshard/graph/parameters.hpp"
#include "tensorshard/graph/positions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// One head at one token.
struct ScanStep {
  size_t head = 0;  ///< Counted over all ranks.
  size_t position = 0;
  std::span<const std::span<const float>> inputs;  ///< The head's features of each; all of one that is whole.
  std::span<float> state;                          ///< Zero at position 0.
  std::span<float> output;                         ///< Zero at each call.
};

/// Must depend on nothing but its argument. Many threads call it at once.
using Recurrence = std::function<void(const ScanStep&)>;

namespace detail::op {

/// The rows of the embedding for the tokens' ids.
struct Embed {
  MatrixId table;
};

/// Row `position + offset` of a table.
struct Positions {
  ParameterId table;
  size_t offset;
};

/// A vector, in every row.
struct Vector {
  ParameterId vector;
};

/// An output for each of `matrices`, which between them hold every row of `modules` once.
struct Project {
  std::vector<Module> modules;
  std::vector<MatrixId> matrices;
};

/// A product with a few rows that stay in float32, since their results choose among experts.
struct RouterLogits {
  Module module;
};

/// Of each run of `group` features, with the same gain and bias for all runs.
struct Normalize {
  ParameterId gain;
  ParameterId bias;
  size_t group;
  float epsilon;
  bool centred;
};

/// a + factor * b
struct Add {
  float factor;
};

/// a * b, where b may be one column wide.
struct Multiply {};

/// A function of each feature by itself.
struct Map {
  enum class Function : std::uint8_t { scale, clamp, soft_cap, sigmoid, activation };

  Function function;
  float constant = 0;
  Activation activation = Activation::identity;

  void apply(const RowKernel& kernel, std::span<float> row) const {
    switch (function) {
      case Function::scale:
        return kernel.scale(row, constant);
      case Function::clamp:
        for (float& x : row) x = std::clamp(x, -constant, constant);
        return;
      case Function::soft_cap:
        return kernel.soft_cap(row, constant);
      case Function::sigmoid:
        for (float& x : row) x = 1 / (1 + std::exp(-x));
        return;
      case Function::activation:
        return kernel.activate(row, activation);
    }
  }
};

/// Sharpens queries as the context grows.
struct QueryScale {
  float strength;
  size_t period;

  [[nodiscard]] float at(size_t position) const {
    const size_t periods = position / period;
    return 1 + strength * std::log(1 + static_cast<float>(periods));
  }
};

/// Rotates the first features of each head, by one of `Graph::ropes`.
struct Rotate {
  size_t rope;
  bool adjacent;  ///< The input's pairs are (2i, 2i + 1). The output's are always (i, i + n).

  /// `angles` are n cosines, then n sines.
  void apply(const RowKernel& kernel, float* head, std::span<const float> angles) const {
    const size_t pairs = angles.size() / 2;
    if (adjacent) separate_pairs(head, pairs);
    kernel.rotate(head, angles.first(pairs), &angles[pairs]);
  }
};

/// Takes queries, keys and values.
struct Attend {
  enum class Mask : std::uint8_t {
    causal,
    source,  ///< All of the encoder's input, for the encoder's queries and for the decoder's.
  };

  Mask mask = Mask::causal;
  size_t window = 0;  ///< The keys that a token sees, its own included; 0 for all.
  float scale = 1;
  float soft_cap = 0;
  std::optional<size_t> bias{};  ///< One of `Graph::biases`.
  CacheId cache = 0;

  [[nodiscard]] Range visible_keys(size_t position, size_t document_start, size_t source_length) const {
    if (mask == Mask::source) return {0, source_length};
    const size_t end = position + 1;
    return {std::max(document_start, window == 0 ? 0 : end - std::min(end, window)), end};
  }
};

/// Each feature becomes its values at the last `taps` positions, oldest first. Those before the start are zero.
struct Recent {
  size_t taps;
  CacheId cache;
};

/// Runs a recurrence along each sequence, for each head by itself.
struct Scan {
  static constexpr std::string_view name = "a scan";
  static constexpr size_t max_inputs = 8;

  Recurrence step;
  CacheId cache;
};

/// A token's choice of an expert.
struct Route {
  std::uint32_t expert;
  std::uint32_t row = 0;  ///< In the matrices that are sorted by expert.
  float weight;
};

/// Takes the tokens and the router's scores. No token is ever dropped.
struct Experts {
  size_t chosen;
  bool renormalize;
  std::vector<Project> up{};  ///< For each expert.
  std::vector<Project> down{};

  /// Turns one token's scores into probabilities, and lists the likeliest experts in falling order.
  void route(std::span<float> scores, std::span<Route> routes) const {
    const float highest = std::ranges::max(scores);
    float all = 0, taken = 0;
    for (float& score : scores) all += score = std::exp(score - highest);
    for (Route& route : routes) {
      const auto best = std::ranges::max_element(scores);
      route = {.expert = static_cast<std::uint32_t>(best - scores.begin()), .weight = *best};
      taken += std::exchange(*best, -1.0F);
    }
    for (Route& route : routes) {
      scores[route.expert] = route.weight;
      route.weight /= renormalize ? taken : all;
    }
    for (float& score : scores) score /= all;
  }
};

/// The head. Its matrix has a `HeadSpec`.
struct Logits {
  Module module;
  MatrixId matrix;
  float soft_cap;
};

using Operation = std::variant<Embed, Positions, Vector, Project, RouterLogits, Normalize, Add, Multiply, Map,
                               QueryScale, Rotate, Attend, Recent, Scan, Experts, Logits>;

}  // namespace detail::op

}}  // namespace tensorshard::TENSORSHARD_TARGET
