// How much of a model goes to a device. It asks nothing of the driver, so `plan` can show it without weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "tensorshard/device/cache.hpp"
#include "tensorshard/device/stages.hpp"
#include "tensorshard/device/weights.hpp"
#include "tensorshard/device/workspace.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// It takes the first of these that fits, as far as the options leave a choice: everything, everything but the routed
/// experts, and ever fewer of the first layers. All ranks get the same stages, or they would round differently.
class DevicePlacement {
 public:
  /// `sharers` ranks have the same device. `source` is the longest input of the model's encoder, if it has one.
  [[gnu::cold]] static DevicePlan choose(ModelPlan& plan, const Options& options, const DeviceInfo& device,
                                         size_t sharers, size_t source) {
    if (options.device.memory > device.memory)
      fail<InvalidArgument>(device.name, " has ", in_units(device.memory), ", not ", in_units(options.device.memory));
    DevicePlacement placement(plan, options, device, source);
    DevicePlan& result = placement.result_;
    result.memory = options.device.memory > 0 ? options.device.memory : device.memory / 10 * 9 / sharers;
    const Compromise compromise = placement.search();
    placement.stages_.settle(result);
    placement.note(compromise);
    return std::move(result);
  }

 private:
  /// Unless the user sizes the cache, it has room for the first number of positions before weights get any, and takes
  /// what they leave up to the second. Unlike the host's, its memory is taken at once.
  static constexpr size_t usual_positions = 4096, most_positions = size_t{1} << 18U;
  /// An encoder takes its input in one pass. Up to this length, there is room for it from the start.
  static constexpr size_t usual_source = 8192;

  /// What was given up for lack of memory.
  struct Compromise {
    bool stages = false;
    bool cache = false;
  };

  DevicePlacement(ModelPlan& plan, const Options& options, const DeviceInfo& device, size_t source)
      : plan_(plan),
        options_(options),
        source_(source),
        largest_buffer_(device.largest_buffer),
        stages_(plan, largest_buffer_) {
    result_.name = device.name;
    result_.version = device.version;
    result_.tokens = std::max(options.chunk, std::min(source, usual_source));
  }

  static std::string in_units(std::uint64_t bytes) {
    return bytes < 10 << 20U ? concat(divide_up(bytes, 1024), " KiB") : concat(divide_up(bytes, 1 << 20U), " MiB");
  }

  [[nodiscard]] std::uint64_t budget_for(size_t positions) const {
    const CacheCosts& costs = plan_.cache;
    // Without a decoder, no page outlives its pass.
    if (plan_.decoder.steps.empty()) positions = std::min(positions, std::max({source_, result_.tokens, usual_source}));
    std::uint64_t budget = divide_up(positions, usual_positions) * costs.state_bytes +
                           divide_up(positions, page_positions) * costs.decoder_page_bytes;
    for (size_t kind = 0; kind < costs.page_bytes.size() && !plan_.decoder.steps.empty(); ++kind) {
      if (plan_.graph.cache_kinds[kind].source)
        budget += divide_up(std::max(positions, source_), page_positions) * costs.page_bytes[kind];
    }
    return budget;
  }

  Compromise search() {
    const Device& wish = options_.device;
    const size_t layers = stages_.count() - 1;
    const size_t most = wish.layers.value_or(layers) >= layers ? stages_.count() : wish.layers.value_or(0);
    size_t least = wish.layers ? most : 1;
    while (!stages_.mark(least, false) && least < most) ++least;
    for (const size_t positions : {usual_positions, page_positions}) {
      const std::uint64_t budget = options_.cache_bytes > 0 ? options_.cache_bytes : budget_for(positions);
      const bool short_cache = positions < usual_positions;
      if (fits(most, wish.experts != ExpertPlace::cpu, budget)) return {false, short_cache};
      for (size_t count = most + 1; count-- > least;) {
        if (fits(count, wish.experts == ExpertPlace::device, budget)) return {true, short_cache};
      }
    }
    refuse(least);
  }

  bool fits(size_t stages, bool with_experts, std::uint64_t cache_budget) {
    result_.ranks.assign(plan_.partition.ranks(), {});
    result_.cache_budget = ~std::uint64_t{0};
    if (!stages_.mark(stages, with_experts)) return true;
    bool fit = true;
    std::uint64_t room = cache_budget_limit();
    for (size_t rank = 0; rank < result_.ranks.size(); ++rank) {
      const DeviceWeights weights(plan_, rank, nullptr);
      const DeviceWorkspace space(plan_, rank, result_.tokens, nullptr);
      result_.ranks[rank] = {weights.matrix_bytes + weights.vector_bytes, weights.matrix_bytes, space.bytes};
      const std::uint64_t taken = result_.ranks[rank].weight_bytes + space.bytes;
      const std::uint64_t spare = result_.memory - std::min(result_.memory, taken);
      room = std::min(room, DeviceCache(plan_, rank).budget_within(spare, largest_buffer_));
      fit = fit && taken <= result_.memory && space.largest_bytes <= largest_buffer_;
    }
    fit = fit && room >= std::min(cache_budget, cache_budget_limit());
    result_.cache_budget = fit && options_.cache_bytes == 0 ? std::min(room, budget_for(most_positions)) : cache_budget;
    for (size_t rank = 0; rank < result_.ranks.size(); ++rank)
      result_.ranks[rank].cache_bytes = DeviceCache(plan_, rank).bytes_for(result_.cache_budget);
    return fit;
  }

  [[nodiscard]] std::uint64_t cache_budget_limit() const { return PagePool::largest_budget(plan_.cache.page_bytes); }

  void note(Compromise compromise) {
    const CacheCosts& costs = plan_.cache;
    const auto caches = [](const DevicePlan::Share& each) { return each.cache_bytes > 0; };
    if (std::ranges::any_of(result_.ranks, caches)) {
      const std::uint64_t of_pages = result_.cache_budget - std::min(result_.cache_budget, costs.state_bytes);
      result_.cache_positions = of_pages / costs.decoder_page_bytes * page_positions;
    }
    if (compromise.stages) {
      result_.notes.push_back(concat(result_.name, " has room only for ", result_.summary,
                                     ": to keep the same bits with ",
                                     "other ranks or chunks, name the device's layers and where the experts run"));
    }
    if (compromise.cache) {
      result_.notes.push_back(concat(result_.name, " has room for a cache of only ", result_.cache_positions,
                                     " positions: for more, use fewer layers there, or a smaller dtype or chunk"));
    }
  }

  /// The last try was the smallest.
  [[noreturn]] void refuse(size_t stages) const {
    const auto total = [](const DevicePlan::Share& each) {
      return each.weight_bytes + each.activation_bytes + each.cache_bytes;
    };
    const DevicePlan::Share& most = *std::ranges::max_element(result_.ranks, {}, total);
    if (total(most) <= result_.memory) {
      fail<OutOfMemory>("a layer's cache or activations would exceed the largest buffer of ", result_.name, ", of ",
                        in_units(largest_buffer_), ": use a smaller cache or chunk");
    }
    const std::string layers = stages == stages_.count() ? "all layers"
                               : stages == 1             ? "one layer"
                                                         : concat(stages, " layers");
    fail<OutOfMemory>("a rank has ", in_units(result_.memory), " on ", result_.name, ", but with ", layers,
                      " it needs ", in_units(most.weight_bytes), " for weights, ", in_units(most.activation_bytes),
                      " for activations and ", in_units(most.cache_bytes),
                      " for the cache: ", options_.device.layers > 1U ? "put fewer layers there, or use" : "use",
                      " a smaller dtype, chunk or cache");
  }

  const ModelPlan& plan_;
  const Options& options_;
  size_t source_;
  std::uint64_t largest_buffer_;
  Stages stages_;
  DevicePlan result_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
