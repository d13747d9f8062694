// What an operation can reach during one pass of one rank.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/layers/tape.hpp"
#include "tensorshard/train/network.hpp"
#include "tensorshard/train/zero/gradients.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What a pass adds to the batch's losses.
struct Losses {
  double prediction = 0;
  double router = 0;
};

/// How one sequence was routed, summed over its tokens and the layers.
struct RouterTally {
  std::vector<float> choices;  ///< For each expert.
  std::vector<float> odds;
  float rows = 0;
};

struct Graph {
  const Architecture& model;
  const Network& network;
  Weights weights;
  Gradients& gradients;
  ThreadTeam& team;
  const Kernels& kernels;
  Peers& peers;
  Tape& tape;

  const MicroBatch& batch;
  float token_weight;  ///< One over the tokens that the whole batch predicts.
  float router_weight;
  std::optional<size_t> padding_id;  ///< Looking it up passes no gradient to its row.

  Matrix angles{};  ///< For each row its rotary cosines, sines, and negated sines.
  std::vector<RouterTally> tallies{};

  /// As it is stored.
  [[nodiscard]] Factor matrix(ParameterId id) const {
    const Parameter& parameter = network.layout.parameters[id];
    return {weights.at<std::byte>(network.layout.start(id)), parameter.rows, parameter.columns, parameter.columns,
            weights.element_bytes};
  }

  /// Copies elements of a parameter as float32.
  void read(ParameterId id, size_t first, std::span<float> out) const {
    const size_t start = network.layout.start(id) + first;
    if (weights.narrow()) return kernels.gemm.widen({weights.at<BFloat16>(start), out.size()}, out.data());
    std::copy_n(weights.at<float>(start), out.size(), out.begin());
  }

  /// A gain or a bias as one row, whose data is null if there is none.
  [[nodiscard]] Matrix vector(std::optional<ParameterId> id) const {
    if (!id) return {};
    Matrix result = tape.pool.take(1, network.layout.parameters[*id].rows);
    read(*id, 0, result[0]);
    return result;
  }

  /// Contributes the sum of the rows of `terms` to the gradient of a gain or a bias.
  void add_to_vector(std::optional<ParameterId> id, MatrixView<const float> terms) const {
    if (!id) return;
    gradients.produce(*id, [&](Range elements, const Target& target) {
      float* const sums = target.cleared().data;
      team.split(elements.size(), ThreadTeam::line_floats, [&](Range part) {
        for (size_t row = 0; row < terms.rows; ++row) {
          kernels.rows.add({sums + part.first, part.size()}, &terms[row][elements.first + part.first], 1);
        }
      });
    });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
