// The memory behind one rank's pages.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/cache/layout.hpp"
#include "tensorshard/cache/page_pool.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One entry's part of every page of its kind.
struct CachePlace {
  std::byte* start = nullptr;  ///< In page 0.
  size_t page_bytes = 0;
  size_t kind = 0;

  /// The pages of one sequence, from `offset` bytes into the entry.
  [[nodiscard]] HeadCache of(const PageTable* tables, size_t offset = 0) const {
    return {start + offset, page_bytes, tables[kind].pages.data()};
  }
};

/// Reserves addresses for as many pages of each kind as the budget could pay for. Memory is taken as they are written.
/// A copy refers to the same memory.
class PageStore {
 public:
  PageStore() = default;
  PageStore(const CacheCosts& costs, size_t rank, std::uint64_t budget) : layout_(&costs.layouts[rank]) {
    for (size_t kind = 0; kind < costs.page_bytes.size(); ++kind) {
      const size_t bytes = budget / costs.page_bytes[kind] * layout_->page_bytes[kind];
      memory_.push_back(std::make_shared<Buffer>(bytes, /*sparse=*/true));
    }
  }

  [[nodiscard]] CachePlace place(CacheId entry, size_t kind) const {
    return {memory_[kind]->data() + layout_->offsets[entry], layout_->page_bytes[kind], kind};
  }

  /// Each thread has the same bytes of every page, so the moves keep their order without a barrier.
  void apply(std::span<const PageMove> moves, size_t thread, size_t threads) const {
    for (const auto [kind, from, to] : moves) {
      const size_t page_bytes = layout_->page_bytes[kind];
      const Range mine = even_part(page_bytes, threads, thread);
      std::byte* const pages = memory_[kind]->data();
      if (to == no_page) {
        discard(pages, shifted(mine, from * page_bytes));
      } else {
        std::copy_n(pages + from * page_bytes + mine.first, mine.size(), pages + to * page_bytes + mine.first);
      }
    }
  }

 private:
  static void discard(std::byte* pages, Range bytes) {
    const auto system_page = static_cast<size_t>(getpagesize());
    const size_t first = round_up(bytes.first, system_page), last = round_down(bytes.last, system_page);
    if (first < last) madvise(pages + first, last - first, MADV_DONTNEED);
  }

  const CacheLayout* layout_ = nullptr;
  std::vector<std::shared_ptr<Buffer>> memory_;  // For each kind.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
