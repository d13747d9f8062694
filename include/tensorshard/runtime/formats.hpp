// Choosing the format of each matrix.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/graph/graph.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Whether `words` are whole components of a dotted name: "layers.1" is in "layers.1.mlp", but not in "layers.10.mlp".
inline bool has_components(std::string_view name, std::string_view words) {
  return concat(".", name, ".").find(concat(".", words, ".")) != std::string::npos;
}

/// The rows of one stored tensor share a format. So do gate and up, and the experts of a layer, which share operands.
[[gnu::cold]] inline void choose_formats(Graph& graph, std::string_view prefix, const Kernels& kernels,
                                         const std::vector<MatrixDtype>& exceptions) {
  ParameterTable& table = graph.table;
  std::vector<const Kernels*> dtype_of(table.parameters.size(), &kernels);
  for (const MatrixDtype& exception : exceptions) {
    if (exception.kernels == nullptr) fail<InvalidArgument>("a MatrixDtype must come from matrix_dtype()");
    bool used = false;
    for (ParameterId id = 0; id < table.parameters.size(); ++id) {
      const Parameter& parameter = table.parameters[id];
      const bool named = has_components(concat(prefix, parameter.name), exception.names) ||
                         (!parameter.alias.empty() && has_components(parameter.alias, exception.names));
      if (!named || parameter.role != Parameter::Role::matrix) continue;
      dtype_of[id] = exception.kernels;
      used = true;
    }
    if (!used) fail<InvalidArgument>("no weight matrix of this model has \"", exception.names, "\" in its name");
  }

  const auto require_alike = [&](ParameterId a, ParameterId b) {
    if (dtype_of[a]->dtype == dtype_of[b]->dtype) return;
    fail<InvalidArgument>(table.parameters[a].name, " would be ", dtype_of[a]->dtype, " and ", table.parameters[b].name,
                          " ", dtype_of[b]->dtype, ", but they are multiplied together: give them one dtype");
  };
  const auto first_weight = [&](MatrixId matrix) { return table.matrices[matrix].parts[0][0].weight; };
  for (MatrixSpec& matrix : table.matrices) {
    const ParameterId first = matrix.parts[0][0].weight;
    for (const std::vector<RowRun>& part : matrix.parts) {
      for (const RowRun& run : part) require_alike(first, run.weight);
    }
    matrix.format = matrix.vocabulary ? &dtype_of[first]->vocabulary : &dtype_of[first]->linear;
  }
  for (const Node& node : graph.nodes) {
    const auto* experts = std::get_if<op::Experts>(&node.operation);
    for (size_t index = 1; experts != nullptr && index < experts->count; ++index) {
      require_alike(first_weight(experts->up(0).matrices.first), first_weight(experts->up(index).matrices.first));
      require_alike(first_weight(experts->down(0).matrices.first), first_weight(experts->down(index).matrices.first));
    }
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
