// Collectives among some of the ranks, such as those that hold the same experts.
#pragma once

#include <span>
#include <vector>

#include "tensorshard/comm/exchange.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// All ranks make each call at once, each within its own group.
struct ProcessGroup {
  Range ranks;        ///< Empty where this rank has no group, and only keeps in step.
  size_t widest = 1;  ///< The size of the largest of the groups.

  static ProcessGroup world(const Exchange& exchange) { return {{0, exchange.size()}, exchange.size()}; }

  template <class T>
  void all_gather(Exchange& exchange, std::span<T> whole, Exchange::PartOf part) const {
    if (widest == 1) return;
    if (widest == exchange.size()) return exchange.all_gather(whole, part);
    const auto is_partner = [&](size_t peer) { return peer != exchange.rank() && ranks.contains(peer); };
    exchange.all_to_all<T>(
        whole, [&](size_t peer) { return is_partner(peer) ? part(exchange.rank()) : Range{}; }, whole,
        [&](size_t peer) { return is_partner(peer) ? part(peer) : Range{}; });
  }

  /// Within a smaller group this goes in rounds, in which each rank sends to the one that is `shift` places on.
  void reduce_scatter(Exchange& exchange, std::span<float> values, Exchange::PartOf part) const {
    if (widest == 1) return;
    if (widest == exchange.size()) return exchange.reduce_scatter(values, part);
    const size_t rank = exchange.rank();
    std::vector<float> addend;
    for (size_t shift = 1; shift < widest; ++shift) {
      const bool takes_part = shift < ranks.size();
      const auto follows = [&](size_t later, size_t earlier) {
        return takes_part && ranks.contains(later) && ranks.contains(earlier) &&
               (later + ranks.size() - earlier) % ranks.size() == shift;
      };
      const Range own = takes_part ? part(rank) : Range{};
      addend.resize(own.size());
      exchange.all_to_all<float>(
          values, [&](size_t peer) { return follows(peer, rank) ? part(peer) : Range{}; }, addend,
          [&](size_t peer) { return Range{0, follows(rank, peer) ? own.size() : 0}; });
      for (const size_t index : indices(own)) values[index] += addend[index - own.first];
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
