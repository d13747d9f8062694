// One micro-batch through a graph, from its ids to its logits. Each operation leaves its backward pass on the tape.
#pragma once

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/train/operations/taped.hpp"
#include "tensorshard/train/stages.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Forward {
 public:
  /// Those that are still to be read, by the id of their value.
  using Variables = std::map<size_t, Variable>;
  using Inputs = TapedOperations::Inputs;

  /// `purpose` follows "cannot be" in the message.
  static void require_derivatives(const Graph& graph, std::string_view family, std::string_view purpose) {
    for (const Node& node : graph.nodes) {
      std::visit(
          [&]<class Operation>([[maybe_unused]] const Operation& operation) {
            if constexpr (!Differentiable<Operation>) {
              fail<Unsupported>("the family ", family, " cannot be ", purpose, ": layer ", node.layer.value_or(0),
                                " has ", operation.name(), ", which has no derivative");
            }
          },
          node.operation);
    }
  }

  static void require_differentiable(const Graph& graph, std::string_view family) {
    require_derivatives(graph, family, "trained");
    size_t experts = 0;
    for (const Node& node : graph.nodes) {
      if (const auto* mixture = std::get_if<op::Experts>(&node.operation); mixture != nullptr && !graph.encodes(node)) {
        if (experts == 0) experts = mixture->count;
        if (experts != mixture->count) {
          fail<Unsupported>("the family ", family,
                            " cannot be trained: the balance loss needs as many experts in every layer");
        }
      }
    }
  }

  explicit Forward(Context& context)
      : context_(context), graph_(context.graph), taped_(context), last_use_(graph_.value_count()) {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      for (const Value& input : graph_.nodes[index].inputs) last_use_[input.id] = index;
      for (const Value& output : graph_.nodes[index].outputs) last_use_[output.id] = index;
    }
    last_use_.back() = graph_.nodes.size();  // The loss reads the logits.
  }

  /// Collective, also for a rank that has no tokens. This object must last until the tape has been unwound.
  Variable logits(bool recompute) {
    Variables live;
    for (const Range nodes : stages_of(graph_)) {
      context_.hold(nodes);
      if (recompute && graph_.nodes[nodes.first].layer && has_one_result(nodes)) {
        run_checkpointed(nodes, live);
      } else {
        run_nodes(nodes, live);
      }
      context_.tape.defer([this, nodes] { context_.hold(nodes); });
    }
    return std::move(live.rbegin()->second);
  }

  void run_nodes(Range nodes, Variables& live) {
    for (const size_t index : indices(nodes)) {
      const Node& node = graph_.nodes[index];
      const auto drop_if_done = [&](const Value& value) {
        if (last_use_[value.id] == index) live.erase(value.id);
      };
      Inputs inputs;
      for (const Value& input : node.inputs) inputs.push_back(live.at(input.id));
      std::ranges::for_each(node.inputs, drop_if_done);
      std::vector<Variable> outputs =
          std::visit([&](const auto& each) { return this->outputs_of(each, node, inputs); }, node.operation);
      for (size_t output = 0; output < outputs.size(); ++output)
        live[node.outputs[output].id] = std::move(outputs[output]);
      std::ranges::for_each(node.outputs, drop_if_done);
    }
  }

 private:
  /// A mixer may also hand a value to a later layer.
  [[nodiscard]] bool has_one_result(Range nodes) const {
    return std::ranges::none_of(indices({nodes.first, nodes.last - 1}), [&](size_t index) {
      return std::ranges::any_of(graph_.nodes[index].outputs,
                                 [&](const Value& value) { return last_use_[value.id] >= nodes.last; });
    });
  }

  /// Keeps nothing of a layer but its inputs, and runs it again when the gradient of its last value arrives.
  void run_checkpointed(Range nodes, Variables& live) {
    const size_t result = graph_.nodes[nodes.last - 1].outputs[0].id;
    const Variable output = context_.tape.recomputed([this, nodes, result, inputs = live] {
      Variables own = inputs;
      run_nodes(nodes, own);
      return own.at(result);
    });
    std::erase_if(live, [&](const auto& entry) { return last_use_[entry.first] < nodes.last; });
    live[result] = output;
  }

  template <class Operation>
  std::vector<Variable> outputs_of(const Operation& operation, const Node& node, Inputs& in) {
    if constexpr (Differentiable<Operation>) return {taped_.compute(operation, node, in)};
    fail<Unsupported>("an operation has no derivative");
  }

  Context& context_;
  const Graph& graph_;
  TapedOperations taped_;
  std::vector<size_t> last_use_;  // For each value, the last node that needs it.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
