// Which parameters the nodes of a graph read, and the runs of nodes that need theirs at once.
#pragma once

#include <concepts>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/train/operations/taped.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Each layer, and whatever lies between them.
inline std::vector<Range> stages_of(const Graph& graph) {
  std::vector<Range> stages;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (index == 0 || graph.nodes[index].layer != graph.nodes[index - 1].layer) stages.push_back({index, index});
    ++stages.back().last;
  }
  return stages;
}

/// For the operations that have a derivative. A parameter may be listed twice.
class ParametersRead {
 public:
  static std::vector<ParameterId> by(const Graph& graph, Range nodes) {
    ParametersRead reader(graph);
    for (const size_t index : indices(nodes))
      std::visit([&](const auto& operation) { reader.add(operation); }, graph.nodes[index].operation);
    std::erase(reader.ids_, no_parameter);
    return std::move(reader.ids_);
  }

 private:
  explicit ParametersRead(const Graph& graph) : graph_(graph) {}

  void add(const Module& module) { ids_.insert(ids_.end(), {module.weight, module.bias}); }
  void add(const op::Embed& operation) { ids_.push_back(graph_.table.matrices[operation.table].parts[0][0].weight); }
  void add(const op::Positions& operation) { ids_.push_back(operation.table); }
  void add(const op::Vector& operation) { ids_.push_back(operation.vector); }
  void add(const op::RouterLogits& operation) { add(operation.module); }
  void add(const op::Normalize& operation) { ids_.insert(ids_.end(), {operation.gain, operation.bias}); }
  void add(const op::Project& operation) {
    for (const Module& module : graph_.table.modules_in(operation.modules)) add(module);
  }
  void add(const op::Experts& operation) {
    for (size_t expert = 0; expert < operation.count; ++expert) {
      add(operation.up(expert));
      add(operation.down(expert));
    }
  }
  void add(const op::Attend& operation) {
    ids_.insert(ids_.end(), {operation.sinks, operation.bias ? graph_.biases[*operation.bias].table : no_parameter});
  }
  void add(const op::Logits& operation) {
    add(operation.module);
    ids_.push_back(operation.offsets);
  }
  template <class Operation>
  void add(const Operation& /*operation*/) {
    static_assert(!Differentiable<Operation> || is_one_of<Operation, op::Sinusoids, op::Add, op::Multiply, op::Map,
                                                          op::Recent, op::Splice, op::QueryScale, op::Rotate, op::Pool>,
                  "list the parameters that this operation reads");
  }
  template <class T, class... Others>
  static constexpr bool is_one_of = (std::same_as<T, Others> || ...);

  const Graph& graph_;
  std::vector<ParameterId> ids_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
