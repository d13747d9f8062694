// What the runtime asks of a device. device/ implements it, so the core needs no driver's headers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/execute/products.hpp"
#include "tensorshard/runtime/load_list.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One rank's device. It runs the steps that are marked `on_device`, and holds their matrices and cache entries.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// For a cache, whose budget is in the prices of `CacheCosts`, and for passes of so many tokens.
  virtual void reserve(std::uint64_t cache_budget, size_t tokens) = 0;
  /// All the team's threads call this at once, as they do a `Loader`.
  virtual void load_matrices(const LoadList& list, const TensorSource& source, size_t thread, size_t threads,
                             FunctionRef<void(size_t bytes)> advance) = 0;
  /// Copies the biases, gains and routers, which the host has read.
  virtual void load_vectors(const RankWeights& weights) = 0;

  // One thread calls these two, while the others wait.

  /// Comes once in a pass, before the first `run`, when the workspace has its rotary angles. It makes the pass's page
  /// moves, which a pass without a `run` has none of: a page is copied only to be written.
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
  std::string summary;             ///< The same in words.
  std::vector<std::string> notes;  ///< What was wanted on the device but is not there, and why.
  std::vector<Share> ranks;
  size_t tokens = 0;  ///< Of the longest pass that the activations are for.
  size_t cache_positions = 0;
  std::uint64_t cache_budget = ~std::uint64_t{0};  ///< The most that it has room for, in the prices of `CacheCosts`.

  [[nodiscard]] bool runs_anything() const { return head || !layers.empty(); }
};

class DeviceDriver {
 public:
  /// Marks the steps of `plan` that go to the device, and what the host then need not hold. The host's
  /// devices serve `host_ranks` ranks. `source` is the longest input of an encoder, or 0.
  virtual DevicePlan place(ModelPlan& plan, const Options& options, size_t host_ranks, size_t source) const = 0;
  /// On a thread that is not pinned, since a driver's own threads inherit its CPUs.
  [[nodiscard]] virtual std::unique_ptr<Accelerator> open(const ModelPlan& plan, const Options& options,
                                                          const Exchange& exchange) const = 0;

 protected:
  ~DeviceDriver() = default;
};

[[gnu::cold]] inline DevicePlan place_on_device(ModelPlan& plan, const Architecture& model, const Options& options,
                                                size_t host_ranks) {
  const Device& device = options.device;
  const size_t source = plan.encoder.steps.empty() ? 0
                        : model.hears()            ? model.encoder_parts.audio_frames / op::Frames::stride
                        : model.positions > 0      ? model.positions
                                                   : options.chunk;
  if (device.driver != nullptr) return device.driver->place(plan, options, host_ranks, source);
  if (!device.numbers.empty() || device.layers || device.experts == ExpertPlace::device || device.memory > 0)
    fail<InvalidArgument>("layers, experts or memory are given for a device, but no device is: choose opencl");
  return {};
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
