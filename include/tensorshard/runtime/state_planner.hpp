// The step planner's part for recurrent states: which snapshot a run starts from, and which ones it leaves.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/cache/layout.hpp"
#include "tensorshard/cache/snapshots.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/execute/pass.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A sequence needs one state. Every further one is taken from what a step leaves free, and so refuses no request.
/// None is ever copied: a leg reads one page, and writes another. The pool's lock must be held.
class StatePlanner {
 public:
  StatePlanner(PagePool& pool, std::span<const CacheKind> kinds, const CacheCosts& costs)
      : pool_(pool),
        kind_(static_cast<size_t>(std::ranges::find(kinds, true, &CacheKind::recurrent) - kinds.begin())),
        bytes_(costs.state_bytes) {
    // So far apart, snapshots take no more than the keys and values between them. Behind a window they are of no use.
    const bool windows = std::ranges::any_of(kinds, [](const CacheKind& kind) { return kind.lookback.has_value(); });
    if (!windows) spacing_ = std::bit_ceil(divide_up(bytes_, costs.decoder_page_bytes)) * page_positions;
  }

  [[nodiscard]] size_t kind() const { return kind_; }
  /// Of one state, or 0 if the model has none.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] size_t spacing() const { return spacing_; }

  /// That generation keeps of a sequence of `length`.
  [[nodiscard]] size_t most_snapshots(size_t length) const {
    return 4 + most_guesses + (spacing_ > 0 ? length / spacing_ : 0);
  }

  /// What a sequence lacks to go on from `start`. From 0 it may write over any state of its own.
  [[nodiscard]] std::uint64_t bytes_needed(const Snapshots& snapshots, size_t start) const {
    const auto serves = [&](const Snapshot& each) { return each.position >= start && !pool_.shared(kind_, each.page); };
    return std::ranges::any_of(snapshots.list, serves) ? 0 : bytes_;
  }

  /// `free_bytes` are left once all the step's requests have what they need.
  void begin_step(std::uint64_t free_bytes) { free_ = free_bytes; }

  /// Drops the snapshots that a sequence has no more use for.
  void resume(Snapshots& snapshots, size_t start, const SnapshotRule& rule) {
    snapshots.drop(pool_, [&](size_t at) { return at > start || (at < start && !rule.wants(at)); });
  }

  /// For the last run of `pass`, which has `positions`.
  void add_legs(Snapshots& snapshots, const SnapshotRule& rule, Range positions, Pass& pass) {
    for (size_t at = positions.first; at < positions.last;) {
      const PageId from = at == 0 ? no_page : snapshots.list.back().page;
      Snapshot& written = page_after(snapshots, rule, at, pass);
      const size_t row = pass.runs.back().rows.first + (at - positions.first), first = at++;
      while (at < positions.last && !affords(rule, at)) ++at;
      written.position = at;
      pass.legs.push_back({pass.runs.size() - 1, shifted({0, at - first}, row), from, written.page});
    }
  }

  void end_pass() {
    for (const PageId page : read_in_pass_) pool_.release(kind_, page);
    read_in_pass_.clear();
  }

 private:
  [[nodiscard]] bool affords(const SnapshotRule& rule, size_t position) const {
    if (rule.is_tentative(position)) return bytes_ <= free_;
    return rule.is_spare(position) && bytes_ + room_beside_snapshots(pool_.budget()) <= free_;
  }

  /// The snapshot that the tokens from `position` on write. It is the one that they read, unless that must last.
  Snapshot& page_after(Snapshots& snapshots, const SnapshotRule& rule, size_t position, Pass& pass) {
    std::vector<Snapshot>& list = snapshots.list;
    if (position > 0 && !pool_.shared(kind_, list.back().page)) {
      if (!affords(rule, position)) return list.back();
      free_ -= bytes_;
    } else if (position > 0 && !rule.wants(position)) {
      read_in_pass_.push_back(list.back().page);
      list.pop_back();
    }
    return list.emplace_back(Snapshot{position, pool_.acquire(kind_, pass.moves)});
  }

  PagePool& pool_;
  size_t kind_;
  std::uint64_t bytes_;
  size_t spacing_ = 0;
  std::uint64_t free_ = 0;
  std::vector<PageId> read_in_pass_;  // Held until it ends, or a fork could write one that is being read.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
