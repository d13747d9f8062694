// The bookkeeping of the key-value cache. Page ids mean the same on every rank, and each rank holds the part of a
// page that its own heads write.
#pragma once

#include <cstdint>
#include <utility>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Counted pages. Freed pages are reused before new ones, so memory is touched only up to the peak of use.
class PagePool {
 public:
  explicit PagePool(size_t capacity) : entries_(capacity * sizeof(Entry), true), capacity_(capacity) {}

  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] size_t available() const { return capacity_ - in_use_; }
  [[nodiscard]] bool shared(PageId page) const { return entry(page).holders > 1; }

  /// There must be a page `available`.
  PageId acquire() {
    const PageId page = in_use_ == touched_ ? touched_++ : std::exchange(free_, entry(free_).next_free);
    ++in_use_;
    entry(page).holders = 1;
    return page;
  }

  void retain(PageId page) { ++entry(page).holders; }

  void release(PageId page) {
    if (--entry(page).holders > 0) return;
    entry(page).next_free = std::exchange(free_, page);
    --in_use_;
  }

 private:
  struct Entry {
    std::uint32_t holders;
    PageId next_free;
  };

  [[nodiscard]] Entry& entry(PageId page) const { return entries_.as<Entry>()[page]; }

  Buffer entries_;
  size_t capacity_;
  size_t in_use_ = 0;
  PageId touched_ = 0;
  PageId free_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
