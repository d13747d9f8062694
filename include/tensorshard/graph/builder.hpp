// Appending to a graph. The wiring runs once, at load, so none of this is on a hot path.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/graph/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The place of `item` in `list`, at whose end it is put if need be.
template <class Item>
size_t intern(std::vector<Item>& list, const Item& item) {
  const auto place = static_cast<size_t>(std::find(list.begin(), list.end(), item) - list.begin());
  if (place == list.size()) list.push_back(item);
  return place;
}

class GraphBuilder {
 public:
  /// One output of a projection: for each of its parts, rows of the modules, counted as if these were stacked.
  struct Output {
    Split split;
    std::vector<std::vector<Range>> parts;
    Activation activation = Activation::identity;
  };

  Graph graph;

  // These hold for whatever is added next.
  std::string prefix;  ///< Of the names of tensors.
  std::optional<size_t> layer;
  std::optional<size_t> expert;
  bool encodes = false;
  bool transposed = false;

  /// Returns the first output, which has the rows of the first input.
  [[gnu::cold, gnu::noinline]] Value add(op::Operation operation, std::vector<Value> inputs,
                                         const std::vector<Split>& outputs) {
    for (const Value& input : inputs) {
      require(input.id < graph.value_count() && input.split == graph.splits[input.id],
              "a value is unset, or its split was changed");
    }
    const bool on_source = inputs.empty() ? encodes : bool{graph.on_source[inputs[0].id]};
    Node& node = graph.nodes.emplace_back(Node{std::move(operation), std::move(inputs), {}, layer});
    for (const Split& split : outputs) {
      require(split.width > 0 && split.width <= max_width && split.group > 0, "a result has no features, or too many");
      node.outputs.push_back({graph.value_count(), split});
      graph.on_source.push_back(on_source);
      graph.splits.push_back(split);
    }
    return node.outputs[0];
  }

  /// For an operation whose output is split like its first input.
  [[gnu::cold, gnu::noinline]] Value apply(op::Operation operation, Value x) {
    return add(std::move(operation), {x}, {x.split});
  }

  [[gnu::cold, gnu::noinline]] ParameterId parameter(std::string_view name, std::string_view suffix,
                                                     std::vector<size_t> shape,
                                                     Parameter::Role role = Parameter::Role::floats) {
    graph.table.parameters.push_back(
        {.name = concat(prefix, name, suffix), .shape = std::move(shape), .role = role, .expert = expert});
    return graph.table.parameters.size() - 1;
  }

  /// Without a `shape`, the weight is [outputs, inputs], or the reverse in a family that transposes.
  [[gnu::cold, gnu::noinline]] Module module(std::string_view name, size_t outputs, size_t inputs, bool bias,
                                             std::vector<size_t> shape = {}) {
    const bool reversed = transposed && shape.empty();
    if (shape.empty()) shape = {reversed ? inputs : outputs, reversed ? outputs : inputs};
    const ParameterId weight = parameter(name, ".weight", std::move(shape), Parameter::Role::matrix);
    Parameter& stored = graph.table.parameters[weight];
    stored.transposed = reversed;
    require(reversed || (stored.rows() == outputs && stored.columns() == inputs), "a shape does not fit its layer");
    return {weight, bias ? parameter(name, ".bias", {outputs}, Parameter::Role::bias) : no_parameter, outputs};
  }

  /// Declares the matrices of a projection from features that are split as `inputs`.
  [[gnu::cold, gnu::noinline]] op::Project projection(Split inputs, std::vector<Module> modules,
                                                      const std::vector<Output>& outputs) {
    op::Project result{std::move(modules), {}};
    for (const Output& output : outputs) {
      const bool activated = output.activation != Activation::identity || output.parts.size() > 1;
      MatrixSpec matrix{
          .parts = {}, .split = {output.split, inputs, activated}, .activation = output.activation, .layer = layer};
      for (const std::vector<Range>& part : output.parts) matrix.parts.push_back(runs_of(result.modules, part));
      result.matrices.push_back(graph.table.matrices.size());
      graph.table.matrices.push_back(std::move(matrix));
    }
    return result;
  }

  /// Returns the node's outputs.
  [[gnu::cold, gnu::noinline]] std::vector<Value> project(Value x, op::Project projection) {
    std::vector<Split> splits;
    splits.reserve(projection.matrices.size());
    for (const MatrixId matrix : projection.matrices) splits.push_back(graph.table.matrices[matrix].split.outputs);
    add(std::move(projection), {x}, splits);
    return graph.nodes.back().outputs;
  }

  CacheId cache(const CacheKind& kind, CacheEntry entry) {
    entry.kind = intern(graph.cache_kinds, kind);
    graph.cache_entries.push_back(entry);
    return graph.cache_entries.size() - 1;
  }

  /// For mistakes in a family's wiring, rather than in its config.
  void require(bool holds, std::string_view problem) const {
    if (holds) return;
    const std::vector<Parameter>& parameters = graph.table.parameters;
    fail<InvalidArgument>("the model's wiring is wrong after ",
                          parameters.empty() ? "its start" : parameters.back().name, ": ", problem);
  }

 private:
  static constexpr size_t max_width = size_t{1} << 24U;

  static std::vector<RowRun> runs_of(const std::vector<Module>& modules, const std::vector<Range>& stacked_rows) {
    std::vector<RowRun> runs;
    size_t place = 0;
    for (const Range wanted : stacked_rows) {
      size_t top = 0;
      for (const Module& module : modules) {
        const Range rows = intersect(wanted, shifted({0, module.outputs}, top));
        if (!rows.empty()) runs.push_back({module.weight, module.bias, {rows.first - top, rows.last - top}, place});
        place += rows.size();
        top += module.outputs;
      }
    }
    return runs;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
