// What an operation can reach during one pass of one rank.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/network.hpp"
#include "tensorshard/train/operations/tape.hpp"
#include "tensorshard/train/zero/gradients.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// How one sequence was routed, summed over its tokens and the layers.
struct RouterStatistics {
  std::vector<float> choices;  ///< For each expert.
  std::vector<float> probabilities;
  float rows = 0;
};

/// They hear of each product with a matrix of parameters: on the way there, and with its result's gradient on the way
/// back. Either may be empty.
struct Observers {
  std::function<void(ParameterId, MatrixView<const float> inputs)> inputs{};
  std::function<void(ParameterId, MatrixView<const float> inputs, MatrixView<const float> gradient)> gradients{};
};

struct Context {
  const Graph& graph;
  const Network& network;
  Weights weights;
  Gradients* gradients;  ///< Null if those of the parameters are not wanted.
  ThreadTeam& team;
  const Kernels& kernels;
  Exchange& peers;
  Tape& tape;

  const MicroBatch& batch;
  float token_weight;  ///< One over the tokens that the whole batch predicts.
  float router_weight;
  std::optional<size_t> padding_id;  ///< Looking it up passes no gradient to its row.

  Observers observers{};
  std::vector<RouterStatistics> routing{};  ///< For each sequence.

  /// The tokens that the rows of `value` stand for.
  [[nodiscard]] const Tokens& tokens_of(const Value& value) const {
    return graph.on_source[value.id] ? batch.source : batch.inputs;
  }

  /// As it is stored.
  [[nodiscard]] Factor matrix(ParameterId id) const {
    const Parameter& parameter = network.parameters[id];
    const size_t columns = parameter.columns();
    return {weights.at<std::byte>(start(id)), parameter.rows(), columns, columns, weights.element_bytes};
  }

  /// Copies elements of a parameter as float32.
  void read(ParameterId id, size_t first, std::span<float> out) const {
    if (weights.narrow()) return kernels.gemm.widen({weights.at<BFloat16>(start(id) + first), out.size()}, out.data());
    std::copy_n(weights.at<float>(start(id) + first), out.size(), out.begin());
  }

  /// A whole parameter as one row, whose data is null for `no_parameter`.
  [[nodiscard]] Matrix vector(ParameterId id) const {
    if (id == no_parameter) return {};
    const Parameter& parameter = network.parameters[id];
    Matrix result = tape.pool.take(1, parameter.rows() * parameter.columns());
    read(id, 0, result[0]);
    if (parameter.offset != 0) {
      for (float& value : result[0]) value += parameter.offset;
    }
    return result;
  }

  /// See `Gradients::produce`.
  void produce(ParameterId id, FunctionRef<void(Range rows, const Target&)> write) const {
    if (gradients != nullptr) gradients->produce(network.places[id].id, write);
  }

  /// Contributes the sum of the rows of `terms` to the gradient of a parameter that was read as one row.
  void add_to_vector(ParameterId id, MatrixView<const float> terms) const {
    if (id == no_parameter) return;
    produce(id, [&](Range stored_rows, const Target& target) {
      const Range elements = scaled(stored_rows, target.matrix.columns);
      float* const sums = target.cleared().data;
      team.split(elements.size(), ThreadTeam::line_floats, [&](Range part) {
        for (size_t row = 0; row < terms.rows; ++row) {
          kernels.rows.add({sums + part.first, part.size()}, &terms[row][elements.first + part.first], 1);
        }
      });
    });
  }

 private:
  [[nodiscard]] size_t start(ParameterId id) const { return network.layout.start(network.places[id].id); }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
