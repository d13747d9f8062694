// One rank's keys and values on its device. The host keeps the books, so page ids mean the same on both.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/cache/page_pool.hpp"
#include "tensorshard/device/step_needs.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// A device cannot give a page's memory back, so each kind has room for all the pages that the budget could pay for.
class DeviceCache {
 public:
  [[gnu::cold]] DeviceCache(const ModelPlan& plan, size_t rank)
      : format(CacheFormat::of(plan.kernels.dtype, plan.has_int8_cache())),
        plan_(plan),
        rank_(rank),
        store_of_(plan.graph.cache_entries.size(), none) {
    for_device_steps(plan, [&](const Step& step) {
      if (const auto* attention = operation_of<op::Attend>(step)) add(attention->cache);
    });
  }

  /// Budgets are in the prices of `CacheCosts`.
  [[nodiscard]] std::uint64_t bytes_for(std::uint64_t budget) const {
    std::uint64_t bytes = 0;
    for (const Store& store : stores_) bytes += bytes_for(budget, store);
    return bytes;
  }

  [[nodiscard]] std::uint64_t budget_within(std::uint64_t bytes, std::uint64_t largest_buffer) const {
    std::uint64_t budget = PagePool::largest_budget(plan_.cache.page_bytes);
    double share = 0;
    for (const Store& store : stores_) {
      const size_t price = plan_.cache.page_bytes[store.kind];
      share += static_cast<double>(store.page_bytes) / static_cast<double>(price);
      if (store.page_bytes > 0) budget = std::min(budget, largest_buffer / store.page_bytes * price);
    }
    const bool limited = share * static_cast<double>(budget) > static_cast<double>(bytes);
    return limited ? static_cast<std::uint64_t>(static_cast<double>(bytes) / share) : budget;
  }

  [[gnu::cold]] void reserve(Queue& queue, std::uint64_t budget) {
    for (Store& store : stores_) store.memory = queue.allocate(bytes_for(budget, store));
  }

  [[nodiscard]] DevicePages pages(CacheId id) const {
    const CacheEntry& entry = plan_.graph.cache_entries[id];
    return {stores_[store_of_[id]].memory.get(), heads_of(entry.split, plan_.partition, rank_), entry.head()};
  }

  void apply(Queue& queue, std::span<const PageMove> moves) const {
    for (const auto [kind, from, to] : moves) {
      for (const Store& store : stores_) {
        if (to == no_page || store.kind != kind || store.transient) continue;
        queue.copy(store.memory.get(), scaled({from, size_t{from} + 1}, store.page_bytes), to * store.page_bytes);
      }
    }
  }

  const CacheFormat format;

 private:
  static constexpr size_t none = ~size_t{0};

  /// The pages of one entry, or of all the transient ones of a kind.
  struct Store {
    size_t kind;
    bool transient;
    size_t page_bytes = 0;
    DeviceMemory memory{};
  };

  [[nodiscard]] std::uint64_t bytes_for(std::uint64_t budget, const Store& store) const {
    return budget / plan_.cache.page_bytes[store.kind] * store.page_bytes;
  }

  void add(CacheId id) {
    if (store_of_[id] != none) return;
    const CacheEntry& entry = plan_.graph.cache_entries[id];
    const auto shared = [&](const Store& each) { return entry.transient && each.transient && each.kind == entry.kind; };
    store_of_[id] = static_cast<size_t>(std::ranges::find_if(stores_, shared) - stores_.begin());
    if (store_of_[id] == stores_.size()) stores_.push_back({entry.kind, entry.transient});
    size_t& page_bytes = stores_[store_of_[id]].page_bytes;
    page_bytes = std::max(page_bytes, pages(id).heads.size() * format.head_bytes(entry.head()));
  }

  const ModelPlan& plan_;
  size_t rank_;
  std::vector<size_t> store_of_;  // For each entry.
  std::vector<Store> stores_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
