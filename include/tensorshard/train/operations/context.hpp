// What an operation can reach during one pass of one rank.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/compress/compressor.hpp"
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

/// Activations or their gradients, in the type in which they are multiplied.
struct Operand : Factor {
  std::shared_ptr<void> memory{};
};

struct Context {
  const Graph& graph;
  const Network& network;
  const Views& views;
  Gradients* gradients;  ///< Null if those of the parameters are not wanted.
  ThreadTeam& team;
  const Kernels& kernels;
  Exchange& peers;
  Tape& tape;

  const MicroBatch& batch;
  float token_weight;  ///< One over the tokens that the whole batch predicts.
  float router_weight;
  std::optional<size_t> padding_id;  ///< Looking it up passes no gradient to its row.

  float row_weight = 0;  ///< One over all its tokens, by which the balance loss is averaged.
  bool narrow = false;   ///< Matrices are multiplied in bfloat16, where the CPU can.
  Compressor* compressor = nullptr;
  std::function<void(Range nodes)> hold{};  ///< `views` are valid only for the nodes that it last got.
  Observers observers{};
  std::vector<RouterStatistics> routing{};  ///< For each sequence.

  /// The tokens that the rows of `value` stand for.
  [[nodiscard]] const Tokens& tokens_of(const Value& value) const {
    return graph.on_source[value.id] ? batch.source : batch.inputs;
  }

  /// As it is stored. It must not be packed.
  [[nodiscard]] Factor matrix(ParameterId id) const {
    const Parameter& parameter = network.parameters[id];
    const size_t columns = parameter.columns();
    return {views[id].data, parameter.rows(), columns, columns, views[id].element_bytes};
  }

  /// Copies elements of a parameter as float32. Those of a packed one must be a row.
  void read(ParameterId id, size_t first, std::span<float> out) const {
    const View& view = views[id];
    if (view.packed != nullptr) return view.packed->unpack(first / out.size(), out);
    if (view.element_bytes == sizeof(BFloat16))
      return kernels.rounding.widen({reinterpret_cast<const BFloat16*>(view.data) + first, out.size()}, out.data());
    std::copy_n(view.floats() + first, out.size(), out.begin());
  }

  /// Whether the products that belong to `weight` are in bfloat16. As in inference, a router's are not.
  [[nodiscard]] bool narrows(ParameterId weight) const {
    return narrow && kernels.bf16_products != nullptr && network.parameters[weight].role == Parameter::Role::matrix;
  }

  void multiply(ParameterId weight, const Factor& a, const Factor& b, const Target& out) const {
    team.multiply(a, b, out, narrows(weight));
  }

  /// Rounds `values` once for all such products.
  [[nodiscard]] Operand operand(ParameterId weight, const Matrix& values) const {
    if (!narrows(weight)) return {Factor::of<float>(values), values.memory};
    const Matrix words = tape.pool.take(values.rows, divide_up(values.columns, 2));
    const MatrixView<BFloat16> rounded{reinterpret_cast<BFloat16*>(words.data), values.rows, values.columns,
                                       2 * words.stride};
    team.for_rows(values.rows, [&](size_t row) {
      if (values.columns % 2 != 0) rounded[row].data()[values.columns] = BFloat16(0.0F);
      kernels.rounding.narrow(values[row], rounded[row].data());
    });
    return {Factor::of(rounded), words.memory};
  }

  [[nodiscard]] bool learns(ParameterId id) const { return gradients != nullptr && !network.roster.entries[id].frozen; }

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
    if (!learns(id)) return;
    if (compressor == nullptr || !compressor->masks(id)) return gradients->produce(network.places[id].id, write);
    const Parameter& parameter = network.parameters[id];
    const Matrix memory = tape.pool.take(1, parameter.rows() * parameter.columns());
    const MatrixView<float> masked{memory.data, parameter.rows(), parameter.columns(), parameter.columns()};
    write({0, masked.rows}, {masked});
    compressor->pass_back(id, memory[0], [&](ParameterId own, const float* values) {
      gradients->produce(network.places[own].id, [&](Range rows, const Target& target) {
        team.add({target.cleared().data, rows.size() * target.matrix.columns},
                 values + rows.first * target.matrix.columns);
      });
    });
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
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
