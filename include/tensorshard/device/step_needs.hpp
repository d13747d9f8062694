// What a step uses besides its buffers, and whether a device can run it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "tensorshard/device/kernels/attention.hpp"
#include "tensorshard/device/kernels/routing.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/execute/weights.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// Null if the step is not one of that operation.
template <class Operation>
const Operation* operation_of(const Step& step) {
  return step.node != nullptr ? std::get_if<Operation>(&step.node->operation) : nullptr;
}

template <class... Operations>
bool is_step_of(const Step& step) {
  return ((operation_of<Operations>(step) != nullptr) || ...);
}

/// Collectives are the host's. So are the steps that make a row for each token from its id or position, which is less
/// to send than their tables are to hold, and the pooling of a text's rows.
inline bool stays_on_host(const Step& step) {
  return step.node == nullptr || is_step_of<op::Embed, op::Frames, op::Positions, op::Sinusoids, op::Pool>(step);
}

/// Matrices that are multiplied as one: the same half of each expert of a layer, or else just one.
struct Stack {
  MatrixId first = 0;
  size_t count = 1;

  [[nodiscard]] MatrixId operator[](size_t index) const { return first + 2 * index; }
};

inline std::vector<Stack> stacks_of(const Step& step, const Graph& graph) {
  if (const auto* experts = operation_of<op::Experts>(step))
    return {{experts->up(0).matrices.first, experts->count}, {experts->down(0).matrices.first, experts->count}};
  if (const auto* heads = operation_of<op::ProjectHeads>(step)) return {{heads->matrix}};
  if (const auto* embed = operation_of<op::Embed>(step)) return {{embed->table}};
  if (const auto* head = operation_of<op::Logits>(step); head != nullptr && graph.table.matrices[head->matrix].head)
    return {{head->matrix}};
  std::vector<Stack> stacks;
  stacks.reserve(step.matrices.size());
  for (const MatrixId matrix : step.matrices) stacks.push_back({matrix});
  return stacks;
}

/// The parameters in float32 that a device's step reads.
inline std::vector<ParameterId> floats_of(const Step& step, const Graph& graph) {
  std::vector<ParameterId> floats;
  if (const auto* vector = operation_of<op::Vector>(step)) floats = {vector->vector};
  if (const auto* norm = operation_of<op::Normalize>(step)) floats = {norm->gain, norm->bias};
  if (const auto* router = operation_of<op::RouterLogits>(step)) floats = {router->module.weight};
  if (const auto* head = operation_of<op::Logits>(step)) floats = {head->offsets};
  if (const auto* attention = operation_of<op::Attend>(step))
    floats = {attention->sinks, attention->bias ? graph.biases[*attention->bias].table : no_parameter};
  std::erase(floats, no_parameter);
  return floats;
}

template <class Visit>
void for_device_steps(const ModelPlan& plan, const Visit& visit) {
  for (const Program* program : {&plan.encoder, &plan.decoder}) {
    for (const Step& step : program->steps) {
      if (step.on_device) visit(step);
    }
  }
}

/// The members of a stack that a rank has a slice of.
inline Range own_members(const Stack& stack, const ModelPlan& plan, size_t rank) {
  const bool routed = plan.graph.table.matrices[stack.first].use == MatrixUse::routed;
  return routed ? plan.partition.experts(stack.count, rank) : Range{0, 1};
}

/// The shape of a rank's part of a stack, with no memory yet.
inline DeviceMatrix shape_of(const Stack& stack, const ModelPlan& plan, size_t rank) {
  const Range members = own_members(stack, plan, rank);
  const MatrixSpec& spec = plan.graph.table.matrices[stack[members.empty() ? 0 : members.first]];
  const auto [rows, inputs] = slice_of(spec.split, plan.partition, rank);
  return {.format = panel_format(spec.format->encoding()),
          .panels = spec.parts.size() * divide_up(rows.size(), panel_rows),
          .outputs = rows.size(),
          .fold = spec.parts.size(),
          .columns = stored_columns(*spec.format, inputs, spec.split.inputs.width),
          .inputs = inputs,
          .activation = spec.activation,
          .clamp = spec.clamp};
}

/// What keeps a stack off a device, or nothing.
[[gnu::cold]] inline std::string obstacle_of(const Stack& stack, const ModelPlan& plan, std::uint64_t largest_buffer) {
  const std::vector<MatrixSpec>& matrices = plan.graph.table.matrices;
  for (size_t index = 0; index < stack.count; ++index) {
    const MatrixId id = stack[index];
    const std::string_view encoding = matrices[id].format->encoding();
    if (panel_format(encoding) == nullptr)
      return "no device kernel reads weights as another program quantised them; name a dtype for them";
    if (encoding != matrices[stack.first].format->encoding()) return "no device kernel takes experts of mixed formats";
    if (std::ranges::any_of(plan.adapters, [&](const AdapterPlan& each) { return each.matrices[id].any(); }))
      return "no device kernel applies an adapter; merge it first";
  }
  for (size_t rank = 0; rank < plan.partition.ranks(); ++rank) {
    if (own_members(stack, plan, rank).size() * shape_of(stack, plan, rank).bytes() > largest_buffer)
      return concat("a matrix exceeds the device's largest buffer, of ", largest_buffer >> 20U, " MiB");
  }
  return "";
}

/// What keeps a step off a device, or nothing.
[[gnu::cold]] inline std::string obstacle_of(const Step& step, const ModelPlan& plan, std::uint64_t largest_buffer) {
  const auto lacking = [](const auto&... what) { return concat("no device kernel runs ", what...); };
  if (const auto* scan = operation_of<op::Scan>(step)) return lacking(scan->name());
  if (const auto* relation = operation_of<op::Relate>(step)) return lacking(relation->name());
  if (is_step_of<op::Recent>(step)) return lacking("a filter over recent tokens");
  if (step.table_rows > 0) return lacking(op::Table::name());
  if (const auto* experts = operation_of<op::Experts>(step); experts && experts->count > DeviceRouting::most_experts)
    return lacking("more than ", DeviceRouting::most_experts, " experts");
  if (is_step_of<op::Attend>(step) && step.node->inputs[1].split.head_size > DeviceAttention::largest_head)
    return lacking("heads of more than ", DeviceAttention::largest_head, " features");
  for (const ParameterId id : floats_of(step, plan.graph)) {
    if (std::ranges::any_of(plan.adapters,
                            [&](const AdapterPlan& each) { return std::ranges::count(each.floats, id); }))
      return "no device kernel applies an adapter; merge it first";
  }
  for (const Stack& stack : stacks_of(step, plan.graph)) {
    if (std::string obstacle = obstacle_of(stack, plan, largest_buffer); !obstacle.empty()) return obstacle;
  }
  return "";
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
