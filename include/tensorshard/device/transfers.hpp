// Which activations cross between the host and a device, and when. It is worked out once, from who writes each value
// and who reads it.
#pragma once

#include <utility>
#include <vector>

#include "tensorshard/device/step_needs.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// A value is uploaded just before the device first reads it, and downloaded as soon as the device has made it. Only
/// the columns that the rank has written go, for the ranks of a process may share the host's buffer.
struct StepTransfers {
  struct Part {
    BufferId buffer;
    Range columns;
  };

  std::vector<Part> uploads;
  std::vector<Part> downloads;
};

/// For each step of `program`.
[[gnu::cold]] inline std::vector<StepTransfers> plan_transfers(const Program& program, const ModelPlan& plan,
                                                               size_t rank) {
  struct Contents {
    size_t writer = 0;
    Range columns;
    bool on_both = false;
  };
  std::vector<Contents> buffers(program.buffers.size());
  std::vector<StepTransfers> transfers(program.steps.size());
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    for (const BufferId input : step.inputs) {
      Contents& value = buffers[input];
      if (program.steps[value.writer].on_device == step.on_device || std::exchange(value.on_both, true)) continue;
      (step.on_device ? transfers[index].uploads : transfers[value.writer].downloads).push_back({input, value.columns});
    }
    if (step.kind == Step::Kind::gather || step.kind == Step::Kind::reduce)
      buffers[step.inputs[0]] = {index, {0, program.buffers[step.inputs[0]].width}};
    for (size_t output = 0; output < step.outputs.size(); ++output) {
      const Range columns =
          step.kind == Step::Kind::copy ? contributed_features(step.split, plan.partition, rank)
          : step.matrices.empty()
              ? features_of(step.split, plan.partition, rank)
              : slice_of(plan.graph.table.matrices[step.matrices[output]].split, plan.partition, rank).rows;
      buffers[step.outputs[output]] = {index, columns};
    }
  }
  return transfers;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
