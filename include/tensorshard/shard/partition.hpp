// Which rank owns which heads, rows, columns and experts. Pure arithmetic: any range may be empty.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// How the projections that end attention and the MLP are split.
enum class Sharding : std::uint8_t {
  exact,     ///< By output row, like every other matrix: four all-gathers a layer, and the same bits on any ranks.
  megatron,  ///< By input column: two all-reduces a layer, whose rounding depends on the rank count.
};

namespace detail {

class Partition {
 public:
  /// `shares` is empty for equal parts.
  Partition(size_t ranks, Sharding sharding, size_t expert_groups, const std::vector<size_t>& shares)
      : sharding_(sharding), groups_(expert_groups), before_(ranks + 1) {
    if (expert_groups == 0 || expert_groups > ranks) {
      fail<InvalidArgument>(expert_groups, " expert groups cannot be made of ", ranks, " ranks: use 1 to ", ranks);
    }
    if (!shares.empty() && shares.size() != ranks) {
      fail<InvalidArgument>("there are ", shares.size(), " shares for ", ranks, " ranks: give one for each");
    }
    for (size_t rank = 0; rank < ranks; ++rank) {
      const size_t share = shares.empty() ? 1 : shares[rank];
      if (share == 0 || share > 10'000) fail<InvalidArgument>("a rank's share must be from 1 to 10000, not ", share);
      before_[rank + 1] = before_[rank] + share;
    }
  }

  [[nodiscard]] size_t ranks() const { return before_.size() - 1; }
  [[nodiscard]] size_t expert_groups() const { return groups_; }
  [[nodiscard]] Sharding sharding() const { return sharding_; }
  [[nodiscard]] const char* sharding_name() const { return sharding_ == Sharding::exact ? "exact" : "megatron"; }

  /// Whole query heads. Odd ones go to the first ranks and odd panels to the last, which levels the totals.
  [[nodiscard]] Range heads(size_t count, size_t rank) const {
    const auto start = [&](size_t index) { return divide_up(count * before_[index], before_.back()); };
    return {start(rank), start(rank + 1)};
  }

  /// The key-value heads that `heads` read, `group` query heads to each. Two ranks may both hold one.
  static Range kv_heads(Range heads, size_t group) {
    return heads.empty() ? Range{} : Range{heads.first / group, divide_up(heads.last, group)};
  }

  /// A part of `width`, in whole panels.
  [[nodiscard]] Range slice(size_t width, size_t rank) const { return slice_among(width, {0, ranks()}, rank); }

  /// The experts of this rank's group, of each of which it holds an `expert_slice`.
  [[nodiscard]] Range experts(size_t count, size_t rank) const { return deal(count, {0, ranks()}, group_of(rank)); }
  [[nodiscard]] Range expert_slice(size_t width, size_t rank) const { return slice_among(width, group_of(rank), rank); }

 private:
  /// What the ranks `takers` get of `count` items dealt to the ranks `among`.
  [[nodiscard]] Range deal(size_t count, Range among, Range takers) const {
    const size_t base = before_[among.first], total = before_[among.last] - base;
    return {count * (before_[takers.first] - base) / total, count * (before_[takers.last] - base) / total};
  }

  [[nodiscard]] Range slice_among(size_t width, Range among, size_t rank) const {
    return intersect(scaled(deal(divide_up(width, panel_rows), among, {rank, rank + 1}), panel_rows), {0, width});
  }

  [[nodiscard]] Range group_of(size_t rank) const {
    const size_t group = rank * groups_ / ranks();
    return {divide_up(group * ranks(), groups_), divide_up((group + 1) * ranks(), groups_)};
  }

  Sharding sharding_;
  size_t groups_;
  std::vector<size_t> before_;  // The sum of the shares of the ranks before each.
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
