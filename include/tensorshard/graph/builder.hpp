// Appending to a graph. The wiring runs once, at load, so none of this is on a hot path.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/graph/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// One output of a projection.
struct FusedPart {
  Split split;
  std::vector<Range> rows;  ///< In order, counted through all the modules as if they were stacked.
};

namespace detail {

/// The place of `item` in `list`, at whose end it is put if need be.
template <class Item>
size_t intern(std::vector<Item>& list, const Item& item) {
  const auto place = static_cast<size_t>(std::find(list.begin(), list.end(), item) - list.begin());
  if (place == list.size()) list.push_back(item);
  return place;
}

class GraphBuilder {
 public:
  Graph graph;

  // These hold for whatever is added next.
  std::string prefix;  ///< Of the names of tensors.
  std::optional<size_t> layer;
  std::optional<size_t> expert;
  bool encodes = false;
  bool transposed = false;
  Value embedding{};  ///< What the first layer of the stack took.

  /// The output has the rows of the first input.
  [[gnu::cold, gnu::noinline]] Value add(op::Operation operation, std::vector<Value> inputs, Split output) {
    for (const Value& input : inputs) {
      require(input.id < graph.value_count() && input.split == graph.values[input.id].split,
              "a value is unset, or its split was changed");
    }
    graph.nodes.push_back({operation, std::move(inputs), {}, layer});
    return add_output(output);
  }

  /// For an operation whose output is split like its first input.
  [[gnu::cold, gnu::noinline]] Value apply(op::Operation operation, Value x) { return add(operation, {x}, x.split); }

  [[gnu::cold, gnu::noinline]] ParameterId parameter(std::string_view name, std::string_view suffix,
                                                     std::vector<size_t> shape,
                                                     Parameter::Role role = Parameter::Role::floats) {
    graph.table.parameters.push_back(
        {.name = concat(prefix, name, suffix), .shape = std::move(shape), .role = role, .expert = expert});
    return graph.table.parameters.size() - 1;
  }

  /// Without a `shape`, the weight is [outputs, inputs], or the reverse in a family that transposes.
  [[gnu::cold, gnu::noinline]] void module(std::string_view name, size_t outputs, size_t inputs, bool bias,
                                           std::vector<size_t> shape = {}) {
    const bool reversed = transposed && shape.empty();
    if (shape.empty()) shape = {reversed ? inputs : outputs, reversed ? outputs : inputs};
    const ParameterId weight = parameter(name, ".weight", std::move(shape), Parameter::Role::matrix);
    Parameter& stored = graph.table.parameters[weight];
    stored.transposed = reversed;
    require(reversed || (stored.rows() == outputs && stored.columns() == inputs), "a shape does not fit its layer");
    const ParameterId biases = bias ? parameter(name, ".bias", {outputs}, Parameter::Role::bias) : no_parameter;
    graph.table.modules.push_back({weight, biases, outputs});
  }

  /// Declares a matrix for each of `outputs`, from the modules that were declared since the last projection. With
  /// `gated`, an output's rows are those of its gate and then as many again.
  [[gnu::cold, gnu::noinline]] op::Project projection(Split inputs, std::span<const FusedPart> outputs,
                                                      Activation activation = Activation::identity,
                                                      bool gated = false) {
    ParameterTable& table = graph.table;
    const op::Project result{{std::exchange(projected_, table.modules.size()), table.modules.size()},
                             shifted({0, outputs.size()}, table.matrices.size())};
    for (const FusedPart& output : outputs) {
      MatrixSpec& matrix = table.matrices.emplace_back();
      matrix.split = {output.split, inputs, gated || activation != Activation::identity};
      matrix.activation = activation;
      matrix.layer = layer;
      matrix.parts.resize(gated ? 2 : 1);
      for (size_t part = 0; part < matrix.parts.size(); ++part) {
        add_runs(table.modules_in(result.modules), output.rows, part * output.split.width, matrix.parts[part]);
      }
    }
    return result;
  }

  /// For one output, with its rows in order.
  [[gnu::cold, gnu::noinline]] op::Project projection(Split inputs, Split outputs,
                                                      Activation activation = Activation::identity,
                                                      bool gated = false) {
    const FusedPart all{outputs, {{0, outputs.width}}};
    return projection(inputs, {&all, 1}, activation, gated);
  }

  /// Returns the first output.
  [[gnu::cold, gnu::noinline]] Value project(Value x, op::Project projection) {
    const auto split = [&](MatrixId matrix) { return graph.table.matrices[matrix].split.outputs; };
    const Value first = add(projection, {x}, split(projection.matrices.first));
    for (MatrixId next = projection.matrices.first + 1; next < projection.matrices.last; ++next)
      add_output(split(next));
    return first;
  }

  /// The tensor of exactly this name, which training leaves as it is.
  [[gnu::cold]] ParameterId untrained(std::string_view name, std::vector<size_t> shape) {
    const ParameterId id = parameter(name, "", std::move(shape));
    graph.table.parameters[id].trained = false;
    return id;
  }

  /// Such a vector, as the row of every token.
  [[gnu::cold]] Value buffer(std::string_view name, size_t width) {
    return add(op::Vector{untrained(name, {width})}, {}, Split::whole(width));
  }

  /// See `op::Splice`. An input that is not whole has as many heads as the output.
  [[gnu::cold]] Value splice(std::vector<Value> inputs, std::array<Range, 2> parts, Split output) {
    return add(op::Splice{parts}, std::move(inputs), output);
  }

  /// The weight `name`, which belongs to no layer, as an `op::Table`. All layers that ask for it get the same value,
  /// which `finish` has made of it.
  [[gnu::cold]] Value table(std::string_view name, size_t rows, size_t width, FunctionRef<Value(Value)> finish) {
    for (const auto& [known, value] : tables_) {
      if (known == name) return value;
    }
    const std::string layer_prefix = std::exchange(prefix, {});
    const Value stored = add(op::Table{parameter(name, ".weight", {rows, width})}, {}, Split::whole(width));
    graph.table_rows.back() = rows;
    tables_.emplace_back(name, finish(stored));
    prefix = layer_prefix;
    return tables_.back().second;
  }

  /// An input is whole, or has as many heads as the output. `what` must be a literal.
  [[gnu::cold]] Value relate(std::string_view what, std::vector<Value> inputs, Split output, Relation relation) {
    require(encodes && inputs.size() <= op::Relate::max_inputs, "a relation needs an encoder, and few inputs");
    graph.relations.push_back(std::move(relation));
    return add(op::Relate{graph.relations.size() - 1, what}, std::move(inputs), output);
  }

  /// Adds `nodes` again, with the same weights. They have one output each, and read only each other and one more value,
  /// for which `x` then stands.
  [[gnu::cold]] Value repeat(Range nodes, Value x = {}) {
    const size_t first = graph.nodes[nodes.first].outputs[0].id, shift = graph.value_count() - first;
    Value last;
    for (const size_t index : indices(nodes)) {
      Node node = graph.nodes[index];
      for (Value& input : node.inputs) input = input.id < first ? x : Value{input.id + shift, input.split};
      last = add(node.operation, std::move(node.inputs), node.outputs[0].split);
    }
    return last;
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

  Value add_output(Split split) {
    require(split.width > 0 && split.width <= max_width && split.group > 0, "a result has no features, or too many");
    Node& node = graph.nodes.back();
    const Value value{graph.value_count(), split};
    graph.on_source.push_back(node.inputs.empty() ? encodes : bool{graph.on_source[node.inputs[0].id]});
    graph.table_rows.push_back(node.inputs.empty() ? 0 : size_t{graph.table_rows[node.inputs[0].id]});
    graph.values.push_back(value);
    node.outputs.push_back(value);
    return value;
  }

  static void add_runs(std::span<const Module> modules, const std::vector<Range>& stacked_rows, size_t offset,
                       std::vector<RowRun>& runs) {
    size_t place = 0;
    for (const Range wanted : stacked_rows) {
      size_t top = 0;
      for (const Module& module : modules) {
        const Range rows = intersect(shifted(wanted, offset), shifted({0, module.outputs}, top));
        if (!rows.empty()) runs.push_back({module.weight, module.bias, {rows.first - top, rows.last - top}, place});
        place += rows.size();
        top += module.outputs;
      }
    }
  }

  std::vector<std::pair<std::string, Value>> tables_;
  size_t projected_ = 0;  // The modules that belong to a projection.
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
