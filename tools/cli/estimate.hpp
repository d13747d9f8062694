// The part of `plan` that --estimate adds.
#pragma once

#include <string>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"

namespace cli {

struct EstimateReport {
  Json json;
  std::string text;
};

/// Measures the speeds that `arguments` lack. `streams` says that some weights are not resident.
EstimateReport estimate(const ts::detail::ModelPlan& plan, const ts::detail::Placement& placement,
                        const PlanArguments& arguments, size_t chunk, bool streams);

}  // namespace cli
