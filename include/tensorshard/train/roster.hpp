// The tensors of a run: those of the graph, learnt or frozen, and those that LoRA and pruning add.
#pragma once

#include <utility>
#include <vector>

#include "tensorshard/graph/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A module's weight, as [outputs, inputs], counts as W + scale * BA.
struct LowRankTerm {
  ParameterId a = no_parameter;  ///< [rank, inputs]
  ParameterId b = no_parameter;  ///< [outputs, rank]
  float scale = 1;
};

class Roster {
 public:
  struct Entry {
    bool frozen = false;               ///< It has no gradient and no optimiser state.
    ParameterId owner = no_parameter;  ///< For one that was added.
    std::vector<ParameterId> added{};
    LowRankTerm term{};
  };

  explicit Roster(const Graph& graph, bool frozen = false)
      : parameters(graph.table.parameters), entries(parameters.size(), {frozen}) {}

  /// Its name must start with that of its owner's module.
  ParameterId add(ParameterId owner, Parameter parameter) {
    entries[owner].added.push_back(parameters.size());
    parameters.push_back(std::move(parameter));
    entries.push_back({.owner = owner});
    return parameters.size() - 1;
  }

  /// All but the frozen ones, in the order in which a pass uses them.
  [[nodiscard]] std::vector<ParameterId> learnt() const {
    std::vector<ParameterId> ids;
    for (ParameterId id = 0; id < entries.size() && entries[id].owner == no_parameter; ++id) {
      if (!entries[id].frozen) ids.push_back(id);
      ids.insert(ids.end(), entries[id].added.begin(), entries[id].added.end());
    }
    return ids;
  }

  std::vector<Parameter> parameters;  ///< The graph's come first, with their ids.
  std::vector<Entry> entries;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
