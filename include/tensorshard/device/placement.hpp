// How much of a model goes to a device. It asks nothing of the driver, so `plan` can show it without weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "tensorshard/device/cache.hpp"
#include "tensorshard/device/stages.hpp"
#include "tensorshard/device/weights.hpp"
#include "tensorshard/device/workspace.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// It takes the first of these that fits, as far as the options leave a choice: everything, everything but the routed
/// experts, and ever fewer of the first layers. All ranks get the same stages, or they would round differently.
class DevicePlacement {
 public:
  /// `sharers` ranks have the same device.
  [[gnu::cold]] static DevicePlan choose(ModelPlan& plan, const Options& options, const DeviceInfo& device,
                                         size_t sharers) {
    if (options.cache_dtype.kernel != nullptr)
      fail<Unsupported>("a device keeps no ", options.cache_dtype.name, " cache: leave the cache's dtype to the model");
    if (options.device.memory > device.memory / sharers) {
      fail<InvalidArgument>(device.name, " has ", device.memory / sharers >> 20U, " MiB for each rank, not ",
                            options.device.memory >> 20U);
    }
    DevicePlacement placement(plan, options, device);
    placement.result_.memory = options.device.memory > 0 ? options.device.memory : device.memory / 10 * 9 / sharers;
    placement.search();
    placement.stages_.settle(placement.result_);
    return std::move(placement.result_);
  }

 private:
  /// Unless the user sizes the cache, it has room for the first number of positions before weights get any, and takes
  /// what they leave up to the second. Unlike the host's, its memory is taken at once.
  static constexpr size_t usual_positions = 4096, most_positions = size_t{1} << 18U;

  DevicePlacement(ModelPlan& plan, const Options& options, const DeviceInfo& device)
      : plan_(plan), options_(options), largest_buffer_(device.largest_buffer), stages_(plan, largest_buffer_) {
    result_.name = device.name;
    result_.version = device.version;
  }

  [[nodiscard]] std::uint64_t budget_for(size_t positions) const {
    return divide_up(positions, usual_positions) * plan_.cache.state_bytes +
           positions / page_positions * plan_.cache.decoder_page_bytes;
  }

  void search() {
    const Device& wish = options_.device;
    const size_t layers = stages_.count() - 1;
    const size_t most = wish.layers.value_or(layers) >= layers ? stages_.count() : wish.layers.value_or(0);
    const size_t least = wish.layers ? most : 1;
    const std::vector<std::uint64_t> budgets =
        options_.cache_bytes > 0 ? std::vector{options_.cache_bytes}
                                 : std::vector{budget_for(usual_positions), budget_for(page_positions)};
    for (const std::uint64_t budget : budgets) {
      if (wish.experts == ExpertPlace::automatic && fits(most, true, budget)) return;
      for (size_t count = most + 1; count-- > least;) {
        if (fits(count, wish.experts == ExpertPlace::device, budget)) return;
      }
    }
    refuse(least);
  }

  bool fits(size_t stages, bool with_experts, std::uint64_t cache_budget) {
    stages_.mark(stages, with_experts);
    result_.ranks.clear();
    result_.cache_budget = ~std::uint64_t{0};
    bool fit = true;
    for (size_t rank = 0; rank < plan_.partition.ranks(); ++rank) {
      const DeviceWeights weights(plan_, rank, nullptr);
      const DevicePlan::Share& share = result_.ranks.emplace_back(
          DevicePlan::Share{weights.matrix_bytes + weights.vector_bytes, weights.matrix_bytes,
                            DeviceWorkspace(plan_, rank, options_.chunk, nullptr).bytes});
      const std::uint64_t taken = share.weight_bytes + share.activation_bytes;
      const std::uint64_t spare = result_.memory - std::min(result_.memory, taken);
      result_.cache_budget =
          std::min(result_.cache_budget, DeviceCache(plan_, rank).budget_within(spare, largest_buffer_));
      fit = fit && taken <= result_.memory;
    }
    fit = fit && result_.cache_budget >= std::min(cache_budget, PagePool::largest_budget(plan_.cache.page_bytes));
    const bool takes_rest = fit && options_.cache_bytes == 0;
    result_.cache_budget = takes_rest ? std::min(result_.cache_budget, budget_for(most_positions)) : cache_budget;
    for (size_t rank = 0; rank < result_.ranks.size(); ++rank)
      result_.ranks[rank].cache_bytes = DeviceCache(plan_, rank).bytes_for(result_.cache_budget);
    return fit;
  }

  /// The last try was the smallest.
  [[noreturn]] void refuse(size_t stages) const {
    const auto total = [](const DevicePlan::Share& each) {
      return each.weight_bytes + each.activation_bytes + each.cache_bytes;
    };
    const DevicePlan::Share& most = *std::ranges::max_element(result_.ranks, {}, total);
    const auto size = [](std::uint64_t bytes) {
      return bytes < 10 << 20U ? concat(divide_up(bytes, 1024), " KiB") : concat(divide_up(bytes, 1 << 20U), " MiB");
    };
    if (total(most) <= result_.memory) {
      fail<OutOfMemory>("a layer's cache would exceed the largest buffer of ", result_.name, ", of ",
                        size(largest_buffer_), ": use a smaller cache");
    }
    fail<OutOfMemory>("a rank has ", size(result_.memory), " on ", result_.name, ", but with ",
                      stages == stages_.count() ? "all layers"
                      : stages == 1             ? "one layer"
                                                : concat(stages, " layers"),
                      " it needs ", size(most.weight_bytes), " for weights, ", size(most.activation_bytes),
                      " for activations and ", size(most.cache_bytes),
                      " for the cache: ", stages > 1 ? "put fewer layers there, or use" : "use",
                      " a smaller dtype, chunk or cache");
  }

  const ModelPlan& plan_;
  const Options& options_;
  std::uint64_t largest_buffer_;
  Stages stages_;
  DevicePlan result_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
