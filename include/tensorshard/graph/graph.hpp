// A whole model as data: its operations in order, its tensors, and what it caches. It knows no ranks and no dtype.
#pragma once

#include <optional>
#include <vector>

#include "tensorshard/graph/operations.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// The result of an operation: a matrix with a row for each token. It is only a handle, and holds no numbers.
struct Value {
  size_t id = 0;
  Split split{};

  [[nodiscard]] size_t width() const { return split.width; }
};

namespace detail {

struct Node {
  op::Operation operation;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::optional<size_t> layer;  ///< Counting the encoder's first.
};

struct Graph {
  ParameterTable table;
  std::vector<Node> nodes;         ///< The last gives the logits.
  std::vector<bool> on_source;     ///< For each value: whether its rows are the encoder's tokens.
  std::vector<size_t> table_rows;  ///< For each value: its rows if they are those of an `op::Table`, or else 0.
  std::vector<Value> values;
  std::vector<Recurrence> recurrences;
  std::vector<Relation> relations;
  std::vector<Rope> ropes;
  std::vector<BiasSpec> biases;
  std::vector<CacheKind> cache_kinds;
  std::vector<CacheEntry> cache_entries;

  [[nodiscard]] size_t value_count() const { return values.size(); }
  [[nodiscard]] bool encodes(const Node& node) const { return on_source[node.outputs[0].id]; }

  /// The longest sequence that does not rotate with `Rope::long_frequencies`.
  [[nodiscard]] size_t short_rope_length() const {
    for (const Rope& rope : ropes) {
      if (!rope.long_frequencies.empty()) return rope.base_length;
    }
    return ~size_t{0};
  }

  [[nodiscard]] bool uses_long_rope(size_t length) const { return length > short_rope_length(); }
};

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
