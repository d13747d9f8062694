// The speeds of this machine, from timing a plan's own kernels and collectives. Under a launcher, all ranks measure.
#pragma once

#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/core/thread_pool.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"

namespace cli {

/// Each measurement takes at most about a third of a second, with all threads running. Lists are by rank.
class Gauge {
 public:
  Gauge(const tensorshard::detail::ModelPlan& plan, const tensorshard::detail::Placement& placement);

  /// Of a product with one token, whose weights come from memory.
  std::vector<double> bandwidth();
  /// Of a product with many tokens.
  std::vector<double> peak();
  std::vector<double> attention_peak();
  double link_latency();
  double link_bandwidth();

 private:
  double seconds_to_gather(std::size_t part_bytes, std::size_t calls);
  void pack_weights();
  /// `factor` times the panels that each rank multiplies in a second.
  std::vector<double> multiply(std::size_t tokens, double factor);
  /// `amount` times the calls of `work` that each rank's threads make in a second.
  std::vector<double> rates(double amount, tensorshard::detail::FunctionRef<void(std::size_t worker)> work);

  tensorshard::detail::ThreadPool pool_;
  const tensorshard::detail::ModelPlan& plan_;
  const tensorshard::detail::MatmulKernel& kernel_;
  std::size_t threads_;
  tensorshard::detail::Spill spill_;
  std::vector<tensorshard::detail::Buffer> weights_;  // For each worker.
};

}  // namespace cli
