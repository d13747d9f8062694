// The sharding rules, as data: how the features of an activation, and so the rows or columns of a matrix, are dealt.
#pragma once

#include <cstdint>

#include "tensorshard/shard/partition.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// How the features of an activation are dealt to the ranks. Nothing need divide, and a rank may get nothing.
struct Split {
  /// The unit in which they are dealt.
  enum class Granule : std::uint8_t { none, panel, head, expert_panel };

  /// Every rank has them all.
  static constexpr Split whole(size_t width) { return {Granule::none, width}; }
  /// In runs of sixteen.
  static constexpr Split features(size_t width) { return {Granule::panel, width}; }
  /// In whole heads. With a `group`, each serves that many query heads, and is on every rank that has one of them.
  static constexpr Split heads(size_t count, size_t size, size_t group = 1) {
    return {Granule::head, count * size, size, group};
  }

  Granule granule = Granule::none;
  size_t width = 0;
  size_t head_size = 1;
  size_t group = 1;

  friend constexpr bool operator==(const Split&, const Split&) = default;
};

namespace detail {

constexpr bool is_whole(const Split& split) { return split.granule == Split::Granule::none; }
constexpr bool by_heads(const Split& split) { return split.granule == Split::Granule::head; }
constexpr size_t head_count(const Split& split) { return split.width / split.head_size; }

/// In runs of sixteen, among the ranks of one expert group.
constexpr Split expert_features(size_t width) { return {Split::Granule::expert_panel, width}; }

inline Range heads_of(const Split& split, const Partition& partition, size_t rank) {
  return Partition::kv_heads(partition.heads(head_count(split) * split.group, rank), split.group);
}

/// The features that `rank` computes.
inline Range features_of(const Split& split, const Partition& partition, size_t rank) {
  switch (split.granule) {
    case Split::Granule::none:
      break;
    case Split::Granule::panel:
      return partition.slice(split.width, rank);
    case Split::Granule::head:
      return scaled(heads_of(split, partition, rank), split.head_size);
    case Split::Granule::expert_panel:
      return partition.expert_slice(split.width, rank);
  }
  return {0, split.width};
}

/// Those of them that it contributes to a gather. Of the ranks that have a head, the first does.
inline Range contributed_features(const Split& split, const Partition& partition, size_t rank) {
  if (split.group == 1) return features_of(split, partition, rank);
  const Range queries = partition.heads(head_count(split) * split.group, rank);
  return scaled({divide_up(queries.first, split.group), divide_up(queries.last, split.group)}, split.head_size);
}

/// How an [outputs, inputs] matrix is cut.
struct SplitRule {
  Split outputs;
  Split inputs;
  bool activated = false;  ///< A function follows the product, so the product cannot be left as partial sums.
  size_t experts = 0;      ///< If not 0, the matrix is that of `expert`, and only its group of ranks has a slice.
  size_t expert = 0;
};

/// The only place where the two schemes differ. Cut by input, a matrix needs no gather before it, but yields partial
/// sums, whose rounding depends on the ranks.
inline bool cuts_inputs(const SplitRule& rule, const Partition& partition) {
  return partition.sharding() == Sharding::megatron && !rule.activated && !is_whole(rule.inputs) &&
         rule.inputs.group == 1 && !is_whole(rule.outputs) && !by_heads(rule.outputs);
}

inline Block slice_of(const SplitRule& rule, const Partition& partition, size_t rank) {
  if (rule.experts > 0 && !partition.experts(rule.experts, rank).contains(rule.expert)) return {};
  if (!cuts_inputs(rule, partition)) return {features_of(rule.outputs, partition, rank), {0, rule.inputs.width}};
  const Range inputs = features_of(rule.inputs, partition, rank);
  return {{0, rule.outputs.width}, inputs.empty() ? Range{} : inputs};
}

}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET
