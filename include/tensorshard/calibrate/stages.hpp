// A graph cut into parts that run one after the other: the embedding, each layer, and the head.
#pragma once

#include <algorithm>
#include <map>
#include <variant>
#include <vector>

#include "tensorshard/train/stages.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

struct Stage {
  Range nodes;
  std::vector<ParameterId> parameters{};            ///< All that it reads.
  std::vector<std::vector<ParameterId>> readers{};  ///< Its matrices, with those that have one input together.
};

/// A tied embedding is among the `readers` of the last stage alone.
class StageCutter {
 public:
  static std::vector<Stage> stages_of(const Graph& graph) {
    std::vector<Stage> stages;
    for (Range nodes; nodes.last < graph.nodes.size();) {
      nodes = {nodes.last, nodes.last + 1};
      while (nodes.first > 0 && nodes.last + 1 < graph.nodes.size() &&
             graph.nodes[nodes.last].layer == graph.nodes[nodes.first].layer)
        ++nodes.last;
      stages.push_back(StageCutter(graph, nodes).stage_);
    }
    return stages;
  }

 private:
  StageCutter(const Graph& graph, Range nodes)
      : graph_(graph), stage_{nodes, training::ParametersRead::by(graph, nodes)} {
    for (const size_t index : indices(nodes)) {
      const Node& node = graph.nodes[index];
      std::visit([&](const auto& operation) { this->add(operation, node); }, node.operation);
    }
  }

  /// `place` may be that of a new input.
  void add_readers(std::span<const Module> modules, size_t place) {
    stage_.readers.resize(std::max(stage_.readers.size(), place + 1));
    for (const Module& module : modules) stage_.readers[place].push_back(module.weight);
  }

  void add(const op::Embed& operation, const Node& /*node*/) {
    const MatrixSpec& table = graph_.table.matrices[operation.table];
    if (table.use == MatrixUse::looked_up) stage_.readers.push_back({table.parts[0][0].weight});
  }
  void add(const op::Project& operation, const Node& node) {
    const size_t place = place_of_input_.try_emplace(node.inputs[0].id, stage_.readers.size()).first->second;
    add_readers(graph_.table.modules_in(operation.modules), place);
  }
  void add(const op::Experts& operation, const Node& /*node*/) {
    for (size_t expert = 0; expert < operation.count; ++expert) {
      for (const op::Project& projection : {operation.up(expert), operation.down(expert)})
        add_readers(graph_.table.modules_in(projection.modules), stage_.readers.size());
    }
  }
  void add(const op::Logits& operation, const Node& /*node*/) { add_readers({&operation.module, 1}, 0); }
  /// The others have no matrices that are quantised.
  void add(const auto& /*operation*/, const Node& /*node*/) {}

  const Graph& graph_;
  Stage stage_;
  std::map<size_t, size_t> place_of_input_;  // Among the readers, by the id of a value.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration
