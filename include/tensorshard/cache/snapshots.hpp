// A recurrent state cannot give tokens back. So a sequence keeps a few earlier states, and goes on from one of those.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/cache/page_pool.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A page that holds the states of all layers after the first `position` tokens.
struct Snapshot {
  size_t position;
  PageId page;
};

/// One sequence's. The last is the one that it goes on from, and it can do without the others.
struct Snapshots {
  size_t kind = ~size_t{0};      ///< Of their pages.
  std::vector<Snapshot> list{};  ///< By rising position, which is never 0.

  /// Where a sequence that is cut to `kept` tokens goes on from.
  [[nodiscard]] size_t last_within(size_t kept) const {
    const auto later = std::ranges::upper_bound(list, kept, {}, &Snapshot::position);
    return later == list.begin() ? 0 : later[-1].position;
  }

  /// Returns whether `needless(position)` held for any.
  template <class Needless>
  bool drop(PagePool& pool, const Needless& needless) noexcept {
    return 0 < std::erase_if(list, [&](const Snapshot& each) {
             const bool goes = needless(each.position);
             if (goes) pool.release(kind, each.page);
             return goes;
           });
  }

  void truncate(PagePool& pool, size_t kept) noexcept {
    drop(pool, [&](size_t position) { return position > kept; });
  }
};

/// Which earlier states are worth their memory once a sequence has `length` tokens.
struct SnapshotRule {
  size_t length = 0;
  size_t tentative = 0;   ///< So many of the last tokens may well be taken back.
  size_t prompt_end = 0;  ///< The next prompt of a chat often parts from this one just before its end.
  size_t spacing = 0;     ///< Of those that are kept all along the sequence, or 0.

  [[nodiscard]] bool is_tentative(size_t position) const { return length - position <= tentative; }

  /// These lie at the starts of pages: two behind the end, one a page or more behind that of the prompt, and one at
  /// each multiple of `spacing`.
  [[nodiscard]] bool is_spare(size_t position) const {
    return position % page_positions == 0 && (length - position < 2 * page_positions ||
                                              position + page_positions == round_down(prompt_end, page_positions) ||
                                              (spacing > 0 && position % spacing == 0));
  }

  [[nodiscard]] bool wants(size_t position) const { return is_tentative(position) || is_spare(position); }
};

/// Spare snapshots are taken only while they leave this much of a cache free.
constexpr std::uint64_t room_beside_snapshots(std::uint64_t budget) { return budget / 4; }

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
