// A graph lowered for one partition: the steps that every rank runs, with the collectives between them, and the few
// buffers that their results share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/graph/graph.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// An index into `Program::buffers`.
using BufferId = size_t;

/// Every buffer has all the features of its value. A rank works on its own columns, in place.
struct BufferSpec {
  size_t width = 0;
  size_t table_rows = 0;  ///< As in `Graph`. Such a buffer keeps its one value from pass to pass.
  bool gathered = false;  ///< The ranks of a process share it, so only a value's own ranks may write their columns.
};

struct Step {
  enum class Kind : std::uint8_t {
    compute,
    store,  ///< The keys and values of an `op::Attend` go into the cache.
    copy,   ///< A rank's contribution goes into a buffer that can be gathered.
    gather,
    reduce,
  };

  Kind kind = Kind::compute;
  const Node* node = nullptr;
  Split split{};  ///< The columns that each rank computes, or that are gathered.
  std::vector<BufferId> inputs{};
  std::vector<BufferId> outputs{};
  size_t table_rows = 0;             ///< As in `Graph`.
  std::vector<MatrixId> matrices{};  ///< Of all the consecutive projections of one input.
  bool on_device = false;
};

/// The steps of an encoder, or of a decoder.
struct Program {
  std::vector<Step> steps;
  std::vector<BufferSpec> buffers;
  /// No later step writes the cache or pools, so those run only on the rows whose results are wanted.
  size_t caching_steps = 0;
};

class Lowering {
 public:
  [[gnu::cold]] static Program lower(const Graph& graph, const Partition& partition, bool encoder) {
    Lowering lowering(graph, partition, encoder);
    for (const Node& node : graph.nodes) lowering.add(node);
    lowering.assign_buffers();
    return std::move(lowering.program_);
  }

 private:
  enum class State : std::uint8_t {
    whole,    // Every rank has every column.
    split,    // Each has its own columns.
    partial,  // Each has a term of a sum.
  };

  /// A result that is written once. Steps name these until `assign_buffers` has packed them into buffers.
  struct Slot {
    Split split;
    State state;
    bool disjoint;  // No two ranks write the same column of it.
    size_t table_rows;
    bool gathered = false;
    size_t last_use = 0;
  };

  Lowering(const Graph& graph, const Partition& partition, bool encoder)
      : graph_(graph), partition_(partition), encoder_(encoder), slot_of_(graph.value_count()) {}

  template <class... Operations>
  static bool is(const Node& node) {
    return (std::holds_alternative<Operations>(node.operation) || ...);
  }

  [[gnu::cold]] void add(const Node& node) {
    const auto* attention = std::get_if<op::Attend>(&node.operation);
    if (attention != nullptr && attention->stores && graph_.on_source[node.inputs[1].id] == encoder_) {
      emit({Step::Kind::store, &node, node.inputs[1].split, {own(node.inputs[1]), own(node.inputs[2])}});
    }
    if (graph_.encodes(node) != encoder_) return;
    if (const auto* projection = std::get_if<op::Project>(&node.operation)) return add_projection(node, *projection);

    const Value output = node.outputs[0];
    Step step{Step::Kind::compute, &node, output.split};
    State state = is_whole(output.split) ? State::whole : State::split;
    if (is<op::Embed, op::Frames>(node) || (is<op::Experts>(node) && leaves_partial_sums(node))) state = State::partial;
    if (is<op::Attend, op::ProjectHeads>(node)) {
      step.inputs = {own(node.inputs[0])};
    } else if (is<op::Splice>(node)) {
      for (const Value& input : node.inputs) step.inputs.push_back(by_heads(input.split) ? own(input) : whole(input));
    } else if (is<op::Scan, op::Relate>(node)) {
      for (const Value& input : node.inputs) step.inputs.push_back(is_whole(input.split) ? whole(input) : own(input));
    } else if (is<op::RouterLogits, op::Recent, op::Experts, op::Pool, op::Logits>(node) || spans_ranks(node)) {
      for (const Value& input : node.inputs) step.inputs.push_back(whole(input));
      if (is<op::Normalize>(node)) state = State::whole;
    } else if (!node.inputs.empty()) {
      state = add_elementwise_inputs(node, step);
    }
    if (state != State::split) step.split = Split::whole(output.width());
    // The logits go to a matrix of their own.
    if (!is<op::Logits>(node)) step.outputs = {define(output, state, output.split.group == 1)};
    emit(std::move(step));
    // This is the collective that separates a pass from the one before it.
    if (is<op::Embed, op::Frames>(node)) whole(output);
  }

  [[nodiscard]] bool leaves_partial_sums(const Node& experts) const {
    const MatrixId down = std::get<op::Experts>(experts.operation).down(0).matrices.first;
    return cuts_inputs(graph_.table.matrices[down].split, partition_);
  }

  /// Whether this is a norm whose groups do not lie within heads.
  static bool spans_ranks(const Node& node) {
    const auto* norm = std::get_if<op::Normalize>(&node.operation);
    const Split& split = node.outputs[0].split;
    return norm != nullptr && (!by_heads(split) || split.head_size % norm->group != 0);
  }

  /// Returns the state of the result. What is linear in partial sums puts off their reduction.
  [[gnu::cold]] State add_elementwise_inputs(const Node& node, Step& step) {
    const Split& split = node.outputs[0].split;
    const auto partial = [&](const Value& value) { return slots_[slot_of_[value.id]].state == State::partial; };
    const Value& first = node.inputs.front();
    const Value& last = node.inputs.back();
    const bool by_column = is<op::Multiply>(node) && last.width() != first.width();
    const bool linear = partial(first) && (by_column || (is<op::Add>(node) && partial(last)));

    bool all_whole = true;
    for (const Value& input : node.inputs) {
      const bool factor = by_column && &input == &last;
      const size_t slot = factor            ? whole(input)
                          : linear          ? slot_of_[input.id]
                          : is_whole(split) ? whole(input)
                                            : own(input);
      all_whole = all_whole && slots_[slot].state == State::whole;
      step.inputs.push_back(slot);
    }
    return linear ? State::partial : all_whole && !by_heads(split) ? State::whole : State::split;
  }

  [[gnu::cold]] void add_projection(const Node& node, const op::Project& projection) {
    for (size_t index = 0; index < projection.matrices.size(); ++index) {
      const MatrixId matrix = projection.matrices.first + index;
      const Value output = node.outputs[index];
      const bool by_input = cuts_inputs(graph_.table.matrices[matrix].split, partition_);
      const size_t input = by_input ? own(node.inputs[0]) : whole(node.inputs[0]);
      // A product is written in whole panels, which may run on into the next rank's heads.
      const bool disjoint =
          output.split.group == 1 && (!by_heads(output.split) || output.split.head_size % panel_rows == 0);
      const size_t result = define(output,
                                   by_input                 ? State::partial
                                   : is_whole(output.split) ? State::whole
                                                            : State::split,
                                   disjoint);

      std::vector<Step>& steps = program_.steps;
      if (steps.back().matrices.empty() || steps.back().inputs[0] != input)
        emit({Step::Kind::compute, &node, {}, {input}});
      steps.back().matrices.push_back(matrix);
      steps.back().outputs.push_back(result);
      slots_[result].last_use = steps.size() - 1;
    }
  }

  size_t define(const Value& value, State state, bool disjoint) {
    slots_.push_back({value.split, state, disjoint, graph_.table_rows[value.id]});
    return slot_of_[value.id] = slots_.size() - 1;
  }

  /// The slot of a value, with at least this rank's columns complete.
  size_t own(const Value& value) {
    return slots_[slot_of_[value.id]].state == State::partial ? whole(value) : slot_of_[value.id];
  }

  [[gnu::cold, gnu::noinline]] size_t whole(const Value& value) {
    size_t slot = slot_of_[value.id];
    const Slot before = slots_[slot];
    if (partition_.ranks() > 1 && before.state == State::partial)
      emit({Step::Kind::reduce, nullptr, value.split, {slot}});
    if (partition_.ranks() > 1 && before.state == State::split) {
      if (!before.disjoint) {
        const size_t from = std::exchange(slot, define(value, State::split, true));
        emit({Step::Kind::copy, nullptr, value.split, {from}, {slot}});
      }
      emit({Step::Kind::gather, nullptr, value.split, {slot}});
      slots_[slot].gathered = true;
    }
    slots_[slot].state = State::whole;
    return slot;
  }

  [[gnu::cold, gnu::noinline]] void emit(Step step) {
    const size_t index = program_.steps.size();
    for (const size_t slot : step.inputs) slots_[slot].last_use = index;
    for (const size_t slot : step.outputs) slots_[slot].last_use = index;
    if (step.kind == Step::Kind::store ||
        (step.node != nullptr && is<op::Recent, op::Scan, op::Relate, op::Pool>(*step.node))) {
      program_.caching_steps = index + 1;
    }
    if (step.kind == Step::Kind::compute) step.table_rows = graph_.table_rows[step.node->outputs[0].id];
    program_.steps.push_back(std::move(step));
  }

  /// A buffer is free once its value has been read for the last time. A gathered one is free only after the next
  /// collective, since another rank may still be reading it.
  [[gnu::cold]] void assign_buffers() {
    std::vector<BufferSpec>& buffers = program_.buffers;
    std::vector<BufferId> buffer_of(slots_.size());
    std::vector<size_t> busy_until;  // For each buffer, the last step that uses it.
    size_t last_collective = 0;
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      Step& step = program_.steps[index];
      if (step.kind == Step::Kind::gather || step.kind == Step::Kind::reduce) last_collective = index;
      for (size_t& slot : step.inputs) slot = buffer_of[slot];
      for (size_t& output : step.outputs) {
        const Slot& slot = slots_[output];
        const auto fits = [&](BufferId buffer, size_t now) {
          return slot.table_rows == 0 && buffers[buffer].table_rows == 0 && buffers[buffer].width == slot.split.width &&
                 buffers[buffer].gathered == slot.gathered &&
                 busy_until[buffer] < (slot.gathered ? last_collective : now);
        };
        BufferId chosen = 0;
        while (chosen < buffers.size() && !fits(chosen, index)) ++chosen;
        if (works_in_place(step) && fits(step.inputs[0], index + 1)) chosen = step.inputs[0];
        if (chosen == buffers.size()) {
          buffers.push_back({slot.split.width, slot.table_rows, slot.gathered});
          busy_until.push_back(0);
        }
        busy_until[chosen] = slot.last_use;
        output = buffer_of[output] = chosen;
      }
    }
  }

  static bool works_in_place(const Step& step) {
    return step.kind == Step::Kind::compute &&
           is<op::Normalize, op::Add, op::Multiply, op::Map, op::QueryScale, op::Rotate>(*step.node);
  }

  const Graph& graph_;
  const Partition& partition_;
  bool encoder_;
  Program program_;
  std::vector<Slot> slots_;
  std::vector<size_t> slot_of_;  // For each value.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
