// The bookkeeping of the cache. Page ids mean the same on every rank, and each rank holds the part of a page that its
// own heads write.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr PageId no_page = ~PageId{0};

/// What the ranks do to their pages before a pass: copy one, or without `to` give its memory back to the system.
struct PageMove {
  size_t kind;
  PageId from;
  PageId to = no_page;
};

/// A sequence's pages of one kind, by position. Those before `first` have been freed. Their ids stay, because the
/// passes of a step are all planned before the first one runs.
struct PageTable {
  std::vector<PageId> pages;
  size_t first = 0;

  [[nodiscard]] std::span<const PageId> held() const { return std::span(pages).subspan(first); }
};

/// Counted pages of several kinds, under one budget of bytes. Freed pages are reused before new ones, so memory is
/// touched only up to the peak of use.
class PagePool {
 public:
  PagePool(std::span<const size_t> page_bytes, std::uint64_t budget) : budget_(budget) {
    for (const size_t bytes : page_bytes) kinds_.push_back({bytes, Buffer(budget / bytes * sizeof(Entry), true)});
  }

  /// The largest budget whose pages all have an id.
  static std::uint64_t largest_budget(std::span<const size_t> page_bytes) {
    return (page_bytes.empty() ? 1 : std::uint64_t{std::ranges::min(page_bytes)}) << 28U;
  }

  /// Held for every use of the counts, since a sequence may be destroyed while another thread uses the engine.
  [[nodiscard]] std::lock_guard<std::mutex> lock() { return std::lock_guard(mutex_); }

  [[nodiscard]] std::uint64_t budget() const { return budget_; }
  [[nodiscard]] std::uint64_t available() const { return budget_ - in_use_; }
  [[nodiscard]] size_t page_bytes(size_t kind) const { return kinds_[kind].page_bytes; }
  [[nodiscard]] bool shared(size_t kind, PageId page) const { return kinds_[kind][page].holders > 1; }

  /// Its bytes must be `available`. If they are only because pages of other kinds were freed, these join `moves`.
  PageId acquire(size_t kind, std::vector<PageMove>& moves) {
    Kind& own = kinds_[kind];
    PageId page = own.pop(own.freed);
    if (page == no_page) {
      resident_ += own.page_bytes;
      discard_excess(moves);
      page = own.discarded != no_page ? own.pop(own.discarded) : own.touched++;
    }
    in_use_ += own.page_bytes;
    own[page].holders = 1;
    return page;
  }

  void retain(size_t kind, PageId page) { ++kinds_[kind][page].holders; }

  void release(size_t kind, PageId page) noexcept {
    Kind& own = kinds_[kind];
    if (--own[page].holders > 0) return;
    own.push(own.freed, page);
    in_use_ -= own.page_bytes;
  }

  /// The bytes that releasing some pages would free. `for_each` names each to its argument, once for each hold on it.
  template <class ForEach>
  std::uint64_t freed_by(const ForEach& for_each) {
    std::uint64_t bytes = 0;
    for_each([&](size_t kind, PageId page) { bytes += --kinds_[kind][page].holders == 0 ? page_bytes(kind) : 0; });
    for_each([&](size_t kind, PageId page) { retain(kind, page); });
    return bytes;
  }

  /// Leaves the first `count` places of a table.
  void truncate(size_t kind, PageTable& table, size_t count) noexcept {
    for (; table.pages.size() > count; table.pages.pop_back()) {
      if (table.pages.size() > table.first) release(kind, table.pages.back());
    }
    table.first = std::min(table.first, table.pages.size());
  }

 private:
  struct Entry {
    std::uint32_t holders;
    PageId next;  // In a list of pages that nobody holds.
  };

  struct Kind {
    size_t page_bytes;
    Buffer entries;
    PageId touched = 0;
    PageId freed = no_page;      // These still take memory,
    PageId discarded = no_page;  // and these do not.

    Entry& operator[](PageId page) const { return entries.as<Entry>()[page]; }
    void push(PageId& list, PageId page) const { (*this)[page].next = std::exchange(list, page); }
    PageId pop(PageId& list) const { return list == no_page ? no_page : std::exchange(list, (*this)[list].next); }
  };

  void discard_excess(std::vector<PageMove>& moves) {
    for (size_t index = 0; index < kinds_.size(); ++index) {
      for (Kind& kind = kinds_[index]; resident_ > budget_ && kind.freed != no_page; resident_ -= kind.page_bytes) {
        moves.push_back({index, kind.freed});
        kind.push(kind.discarded, kind.pop(kind.freed));
      }
    }
  }

  std::mutex mutex_;
  std::vector<Kind> kinds_;
  std::uint64_t budget_;
  std::uint64_t in_use_ = 0;
  std::uint64_t resident_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
