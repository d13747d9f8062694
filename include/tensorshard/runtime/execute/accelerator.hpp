// What the runtime asks of a device. device/ implements it, so the core needs no driver's headers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tensorshard/runtime/execute/products.hpp"
#include "tensorshard/runtime/load_list.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One rank's device. It runs the steps that are marked `on_device`, and holds their matrices and cache entries.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// `budget` is in the prices of `CacheCosts`.
  virtual void reserve_cache(std::uint64_t budget) = 0;
  /// All the team's threads call this at once, as they do a `Loader`.
  virtual void load_matrices(const LoadList& list, const TensorSource& source, size_t thread, size_t threads,
                             FunctionRef<void(size_t bytes)> advance) = 0;
  /// Copies the biases, gains and routers, which the host has read.
  virtual void load_vectors(const RankWeights& weights) = 0;

  // One thread calls these two, while the others wait.

  /// Comes once in a pass, before the first `run`, when the workspace has its rotary angles.
  virtual void begin_pass(const Worker& worker) = 0;
  /// Runs consecutive steps. Afterwards the workspace holds whatever the host's steps read of their results.
  virtual void run(const Worker& worker, Range steps, const StepOutputs& outputs) = 0;
};

/// What a driver has made of `Options::device`.
struct DevicePlan {
  struct Share {
    std::uint64_t weight_bytes = 0;
    std::uint64_t matrix_bytes = 0;  ///< Among those.
    std::uint64_t activation_bytes = 0;
    std::uint64_t cache_bytes = 0;
  };

  std::string name;                   ///< Empty without a device.
  std::string version;                ///< Of its driver.
  std::uint64_t memory = 0;           ///< What each rank may take of it.
  std::vector<size_t> layers;         ///< Those on the device, counting the encoder's first,
  std::vector<size_t> expert_layers;  ///< and those of them whose experts are there too.
  bool head = false;
  std::string summary;                 ///< The same in words.
  std::vector<std::string> fallbacks;  ///< What runs on the CPU although it was wanted on the device, and why.
  std::vector<Share> ranks;
  std::uint64_t cache_budget = ~std::uint64_t{0};  ///< The most that it has room for, in the prices of `CacheCosts`.
};

class DeviceDriver {
 public:
  /// Marks the steps of `plan` that go to the device, and the matrices that the host then has no use for. The host's
  /// devices serve `host_ranks` ranks.
  virtual DevicePlan place(ModelPlan& plan, const Options& options, size_t host_ranks) const = 0;
  /// On a thread that is not pinned, since a driver's own threads inherit its CPUs.
  [[nodiscard]] virtual std::unique_ptr<Accelerator> open(const ModelPlan& plan, const Options& options,
                                                          const Exchange& exchange) const = 0;

 protected:
  ~DeviceDriver() = default;
};

[[gnu::cold]] inline DevicePlan place_on_device(ModelPlan& plan, const Options& options, size_t host_ranks) {
  const Device& device = options.device;
  if (device.driver != nullptr) return device.driver->place(plan, options, host_ranks);
  if (!device.numbers.empty() || device.layers || device.experts == ExpertPlace::device || device.memory > 0)
    fail<InvalidArgument>("layers, experts or memory are given for a device, but no device is: choose opencl");
  return {};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
