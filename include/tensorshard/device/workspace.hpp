// One rank's activations on its device. They grow only for a longer pass than was planned.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensorshard/device/step_needs.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

struct DeviceActivations {
  DeviceMemory memory{};
  size_t stride = 0;

  [[nodiscard]] DeviceView view() const { return {memory.get(), 0, stride}; }
};

struct DeviceWorkspace {
  /// The head takes so many rows at a time, since each has a whole vocabulary.
  static constexpr size_t logit_rows = DeviceProducts::many_tokens;
  /// Room for a softmax state of each head so many times. A pass of 512 tokens then has waves of four spans, a
  /// shorter one longer waves, and a much longer one single spans.
  static size_t attention_states(size_t tokens) {
    return std::max(5 * std::clamp<size_t>(tokens, 64, 512), 2 * tokens);
  }

  DeviceWorkspace() = default;

  /// Without a queue it serves only to be measured.
  [[gnu::cold]] DeviceWorkspace(const ModelPlan& plan, size_t rank, size_t token_count, Queue* queue)
      : tokens(token_count) {
    const auto words = [&](size_t count) {
      bytes += count * sizeof(float);
      largest_bytes = std::max<std::uint64_t>(largest_bytes, count * sizeof(float));
      return queue != nullptr && count > 0 ? queue->allocate(count * sizeof(float)) : DeviceMemory();
    };
    const auto matrix = [&](size_t rows, size_t columns) {
      const size_t stride = round_up(columns, DeviceProducts::alignment);
      return DeviceActivations{words(rows * stride), stride};
    };
    for (const Program* program : {&plan.encoder, &plan.decoder}) {
      std::vector<DeviceActivations>& buffers = program == &plan.encoder ? encoder : decoder;
      for (const size_t width : widths_of(*program)) buffers.push_back(matrix(tokens, width));
    }
    for (const Rope& rope : plan.graph.ropes) angles.push_back(matrix(tokens, 2 * rope.frequencies.size()));

    size_t operand_floats = 0, vocabulary = 0, routed = 0, experts = 0, inner_width = 0, expert_outputs = 0;
    for_device_steps(plan, [&](const Step& step) {
      size_t operand_rows = is_step_of<op::Logits>(step) ? std::min(tokens, logit_rows) : tokens;
      const size_t heads = by_heads(step.split) ? heads_of(step.split, plan.partition, rank).size() : 0;
      if (is_step_of<op::ProjectHeads>(step)) operand_rows *= heads;
      if (const auto* attention = operation_of<op::Attend>(step); attention && step.kind == Step::Kind::compute) {
        const size_t each = DeviceAttention::state_floats(plan.graph.cache_entries[attention->cache].head());
        state_floats = std::max(state_floats, attention_states(tokens) * heads * each);
      }
      if (const auto* mixture = operation_of<op::Experts>(step)) {
        const SplitRule& down = plan.graph.table.matrices[mixture->down(0).matrices.first].split;
        operand_rows *= mixture->chosen;
        routed = std::max(routed, operand_rows);
        experts = std::max(experts, mixture->count);
        inner_width = std::max(inner_width, down.inputs.width);
        expert_outputs = std::max(expert_outputs, down.outputs.width);
      }
      for (const Stack& stack : stacks_of(step, plan.graph)) {
        const DeviceMatrix shape = shape_of(stack, plan, rank);
        operand_floats = std::max(operand_floats, operand_rows * DeviceProducts::operand_floats(shape.columns.size()));
        if (is_step_of<op::Logits>(step)) vocabulary = shape.outputs;
      }
    });
    operands = words(operand_floats);
    states = words(state_floats);
    logits = matrix(std::min(tokens, logit_rows), vocabulary);
    routes = {routed, experts, words};
    expert_inner = matrix(routed, inner_width);
    expert_out = matrix(routed, expert_outputs);
    expert_starts.resize(experts + 1);
  }

  size_t tokens = 0;
  std::uint64_t bytes = 0;
  std::uint64_t largest_bytes = 0;  // Of one buffer.

  std::vector<DeviceActivations> encoder;  // The twins of the host's buffers, where a device's step uses them.
  std::vector<DeviceActivations> decoder;
  std::vector<DeviceActivations> angles;
  DeviceMemory operands;
  DeviceMemory states;  // Of attention.
  size_t state_floats = 0;
  DeviceActivations logits;  // The rank's own columns.

  DeviceRoutes routes;
  DeviceActivations expert_inner;  // A row for each route, sorted by expert.
  DeviceActivations expert_out;
  std::vector<std::uint32_t> expert_starts;  // The host's copy, for the collectives among groups of experts.

 private:
  static std::vector<size_t> widths_of(const Program& program) {
    std::vector<size_t> widths(program.buffers.size());
    for (const Step& step : program.steps) {
      if (!step.on_device) continue;
      for (const BufferId id : step.inputs) widths[id] = program.buffers[id].width;
      for (const BufferId id : step.outputs) widths[id] = program.buffers[id].width;
    }
    return widths;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
