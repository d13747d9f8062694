// Choosing the format of each matrix.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/graph/graph.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/runtime/sensitive_matrices.hpp"
#include "tensorshard/runtime/stored_formats.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Whether `words` are whole components of a dotted name: "layers.1" is in "layers.1.mlp", but not in "layers.10.mlp".
inline bool has_components(std::string_view name, std::string_view words) {
  return concat(".", name, ".").find(concat(".", words, ".")) != std::string::npos;
}

/// The dtype of each parameter that an exception names, and null for the others.
[[gnu::cold]] inline std::vector<const Kernels*> apply_exceptions(const ParameterTable& table, std::string_view prefix,
                                                                  const std::vector<MatrixDtype>& exceptions) {
  std::vector<const Kernels*> dtype_of(table.parameters.size());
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
  return dtype_of;
}

/// Sets of matrices whose operands have one form: the first halves of a layer's experts, their second halves, and each
/// other matrix by itself.
[[gnu::cold]] inline std::vector<std::vector<MatrixId>> sets_of_matrices(const Graph& graph) {
  std::vector<std::vector<MatrixId>> sets;
  for (MatrixId id = 0; id < graph.table.matrices.size(); ++id) {
    if (graph.table.matrices[id].use != MatrixUse::routed) sets.push_back({id});
  }
  for (const Node& node : graph.nodes) {
    const auto* experts = std::get_if<op::Experts>(&node.operation);
    if (experts == nullptr) continue;
    std::vector<MatrixId> ups, downs;
    for (size_t index = 0; index < experts->count; ++index) {
      ups.push_back(experts->up(index).matrices.first);
      downs.push_back(experts->down(index).matrices.first);
    }
    sets.insert(sets.end(), {ups, downs});
  }
  return sets;
}

/// The rows of one stored tensor share a dtype. So do gate and up, and the experts of a layer. Under the dtype
/// `stored`, or the one that a folder was saved in, `checkpoint` decides on each format.
[[gnu::cold]] inline void choose_formats(Graph& graph, std::string_view prefix, const Kernels& kernels,
                                         const Options& options, const Checkpoint* checkpoint) {
  ParameterTable& table = graph.table;
  const std::vector<const Kernels*> exceptions = apply_exceptions(table, prefix, options.matrix_dtypes);
  const auto dtype_of = [&](ParameterId id) { return exceptions[id] != nullptr ? exceptions[id] : &kernels; };
  const std::string saved_dtype = checkpoint != nullptr ? checkpoint->saved_dtype() : "";
  std::optional<StoredFormats> as_stored;
  if (checkpoint != nullptr) as_stored.emplace(table, *checkpoint, prefix);
  const std::vector<bool> sensitive = sensitive_matrices(graph);

  for (const std::vector<MatrixId>& set : sets_of_matrices(graph)) {
    const ParameterId first = table.matrices[set[0]].parts[0][0].weight;
    const Kernels& dtype = *dtype_of(first);
    for (const MatrixId id : set) {
      MatrixSpec& matrix = table.matrices[id];
      for (const std::vector<RowRun>& part : matrix.parts) {
        for (const RowRun& run : part) {
          if (dtype_of(run.weight)->dtype == dtype.dtype) continue;
          fail<InvalidArgument>(table.parameters[first].name, " would be ", dtype.dtype, " and ",
                                table.parameters[run.weight].name, " ", dtype_of(run.weight)->dtype,
                                ", but they are multiplied together: give them one dtype");
        }
      }
      const bool precise = matrix.vocabulary || (sensitive[id] && exceptions[first] == nullptr);
      matrix.format = precise ? &dtype.vocabulary : &dtype.linear;
    }
    if (dtype.packed_tiles == nullptr && dtype.dtype != saved_dtype) continue;
    if (!as_stored) fail<InvalidArgument>("the dtype stored needs the weights: download them, or name another dtype");
    as_stored->choose(set, dtype);
    const auto differs = [&](MatrixId id) { return table.matrices[id].format != table.matrices[set[0]].format; };
    if (std::ranges::any_of(set, differs)) table.matrices[set[0]].own_operands = true;
  }
  if (as_stored) as_stored->warn_of_widened(options.on_warning);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
