// The matrices that four bits suit least. The rule reads no weights, so `plan` knows it too.
#pragma once

#include <algorithm>
#include <variant>
#include <vector>

#include "tensorshard/graph/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// By `MatrixId`. They are those that give attention its values, those that give it keys which several heads share, and
/// all in the first and the last layer of a deep model. What is fused with one of them counts too, but experts never
/// do.
[[gnu::cold]] inline std::vector<bool> sensitive_matrices(const Graph& graph) {
  constexpr size_t least_deep_layers = 16;  // With fewer, two layers would add too many bytes.
  size_t layers = 0;
  for (const Node& node : graph.nodes) layers = std::max(layers, node.layer ? *node.layer + 1 : 0);

  std::vector<bool> sensitive(graph.table.matrices.size());
  std::vector<Range> made_by(graph.value_count());  // The nearest projection before each value.
  const auto mark = [&](Range matrices) {
    for (const MatrixId id : indices(matrices)) sensitive[id] = true;
  };
  for (const Node& node : graph.nodes) {
    Range source = node.inputs.empty() ? Range{} : made_by[node.inputs[0].id];
    if (const auto* projection = std::get_if<op::Project>(&node.operation)) {
      source = projection->matrices;
      if (layers >= least_deep_layers && (node.layer == 0U || node.layer == layers - 1)) mark(source);
    } else if (const auto* by_head = std::get_if<op::ProjectHeads>(&node.operation)) {
      sensitive[by_head->matrix] = true;
    } else if (std::holds_alternative<op::Attend>(node.operation)) {
      if (node.inputs[1].split.group > 1) mark(made_by[node.inputs[1].id]);
      mark(made_by[node.inputs[2].id]);
    }
    for (const Value& output : node.outputs) made_by[output.id] = source;
  }
  return sensitive;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
