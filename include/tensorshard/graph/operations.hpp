// The operations that a model is made of. Each works on matrices of float32 with a row for each token.
//
// Inference has a step for each in runtime/execute/, and training a derivative in train/operations/. A model with an
// operation that has no derivative cannot train.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "tensorshard/cache/kinds.hpp"
#include "tensorshard/graph/parameters.hpp"
#include "tensorshard/graph/positions.hpp"
#include "tensorshard/graph/routing.hpp"
#include "tensorshard/graph/state_operations.hpp"
#include "tensorshard/graph/text_operations.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::op {

/// The rows of the embedding for the tokens' ids.
struct Embed {
  MatrixId table;
};

/// What an encoder that hears takes instead. Row p is frame `stride * p + phase` with its two neighbours, which are
/// zero outside the audio. Their values for one bin lie side by side, as a convolution's weights do.
struct Frames {
  static constexpr size_t stride = 2, taps = 3;

  size_t phase;

  [[nodiscard]] static std::string_view name() { return "audio for its input"; }

  void write(MatrixView<const float> frames, size_t position, std::span<float> row) const {
    for (size_t tap = 0; tap < taps; ++tap) {
      const size_t frame = stride * position + phase + tap - taps / 2;  // It wraps around before the start.
      for (size_t bin = 0; bin < frames.columns; ++bin)
        row[bin * taps + tap] = frame < frames.rows ? frames[frame][bin] : 0.0F;
    }
  }
};

/// Row `position + offset` of a table, or that of the token's type.
struct Positions {
  enum class Index : std::uint8_t { position, type, none };

  ParameterId table;
  size_t offset;
  Index index = Index::position;
};

/// The sines of `position + offset` at falling frequencies, and then the cosines.
struct Sinusoids {
  size_t offset;
  double steps;  ///< In so many, the frequency falls by 10,000 times.

  void write(size_t position, std::span<float> row) const {
    const size_t half = row.size() / 2;
    const double ratio = std::pow(1e-4, 1 / steps);
    double angle = static_cast<double>(position + offset);
    for (size_t index = 0; index < half; ++index, angle *= ratio) {
      row[index] = static_cast<float>(std::sin(angle));
      row[half + index] = static_cast<float>(std::cos(angle));
    }
  }
};

/// A vector, in every row.
struct Vector {
  ParameterId vector;
};

/// An output for each of `matrices`, which between them hold every row of `modules` once.
struct Project {
  Range modules;  ///< In the parameter table, like `matrices`.
  Range matrices;
};

/// Each head is multiplied by rows of its own, which are whole panels.
struct ProjectHeads {
  MatrixId matrix;

  [[nodiscard]] static std::string_view name() { return "latent attention"; }
};

/// Each head of the output is `parts[i]` of that head of input i, side by side. What is whole counts as one head.
struct Splice {
  std::array<Range, 2> parts;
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
  enum class Function : std::uint8_t { scale, clamp, soft_cap, activation };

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
      case Function::activation:
        return kernel.activate(row, activation);
    }
  }
};

/// Sharpens queries as the context grows.
struct QueryScale {
  float strength;
  size_t period;
  size_t offset;  ///< Added to the position.

  [[nodiscard]] float at(size_t position) const {
    const size_t periods = (position + offset) / period;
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
    chunked,  ///< Causal, within runs of `window` positions.
    source,   ///< The encoder's input, for its own queries and for the decoder's. A window reaches both ways.
  };

  Mask mask = Mask::causal;
  size_t window = 0;  ///< The keys that a token sees, its own included; 0 for all.
  float scale = 1;
  float soft_cap = 0;
  std::optional<size_t> bias{};  ///< One of `Graph::biases`.
  CacheId cache = 0;
  bool stores = true;                ///< Or else an earlier layer has put the same keys and values into the cache.
  ParameterId sinks = no_parameter;  ///< For each head, a score that only adds to the softmax's denominator.

  [[nodiscard]] Range visible_keys(size_t position, size_t document_start, size_t source_length) const {
    if (mask == Mask::source && window == 0) return {0, source_length};
    if (mask == Mask::source)
      return {position - std::min(position, window - 1), std::min(position + window, source_length)};
    const size_t end = position + 1;
    if (mask == Mask::chunked) return {std::max(document_start, round_down(position, window)), end};
    return {std::max(document_start, window == 0 ? 0 : end - std::min(end, window)), end};
  }
};

/// Takes the tokens, the router's logits, and any vectors that `choice_bias` and `factors` point to. No token is ever
/// dropped.
struct Experts {
  size_t count;
  size_t chosen;
  Routing routing;
  bool weighs_inputs = false;  ///< A route's weight multiplies what the expert takes, rather than what it gives.
  std::optional<size_t> choice_bias{};
  std::optional<size_t> factors{};  ///< On each expert's weight.
  Project first_up{};               ///< The other experts' follow in the parameter table.
  Project first_down{};

  [[nodiscard]] Project up(size_t expert) const { return of_expert(first_up, expert); }
  [[nodiscard]] Project down(size_t expert) const { return of_expert(first_down, expert); }
  [[nodiscard]] Project of_expert(Project first, size_t expert) const {
    return {shifted(first.modules, expert * (first_down.modules.last - first_up.modules.first)),
            shifted(first.matrices, 2 * expert)};
  }
};

/// The head. Its matrix has a `HeadSpec`, unless only its input is ever wanted.
struct Logits {
  Module module;
  MatrixId matrix;
  float soft_cap;
  ParameterId offsets = no_parameter;  ///< Added to the logits.
};

/// All are plain data, for a variant of anything else is slow to compile.
using Operation =
    std::variant<Embed, Frames, Positions, Sinusoids, Vector, Project, ProjectHeads, Splice, RouterLogits, Normalize,
                 Add, Multiply, Map, QueryScale, Rotate, Attend, Recent, Scan, Relate, Pool, Table, Experts, Logits>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::op
