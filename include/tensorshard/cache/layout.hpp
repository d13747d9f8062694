// Where each cache entry lies in a rank's pages. Pure arithmetic.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "tensorshard/cache/kinds.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct CacheLayout {
  [[gnu::cold]] CacheLayout(std::span<const CacheKind> kinds, std::span<const CacheEntry> entries,
                            const AttentionKernel& attention, const Partition& partition, size_t rank)
      : page_bytes(kinds.size()) {
    std::vector<size_t> used(kinds.size());
    for (const CacheEntry& entry : entries) {
      const size_t heads = by_heads(entry.split) ? heads_of(entry.split, partition, rank).size() : 0;
      size_t bytes = entry.floats * sizeof(float);
      if (entry.contents == CacheEntry::Contents::keys_and_values) bytes = attention.head_bytes(entry.head());
      bytes =
          round_up(bytes * (entry.contents == CacheEntry::Contents::rows ? page_positions : heads), cache_line_bytes);
      offsets.push_back(entry.transient ? 0 : used[entry.kind]);
      if (!entry.transient) used[entry.kind] += bytes;
      page_bytes[entry.kind] = std::max(page_bytes[entry.kind], offsets.back() + bytes);
    }
  }

  std::vector<size_t> page_bytes;  ///< For each kind.
  std::vector<size_t> offsets;     ///< For each entry, within a page of its kind.
};

/// The layouts of all ranks. They take the same pages at the same time, so a page is priced at what it costs the rank
/// for which it is largest, and one budget in those prices serves them all.
struct CacheCosts {
  [[gnu::cold]] CacheCosts(std::span<const CacheKind> kinds, std::span<const CacheEntry> entries,
                           const AttentionKernel& attention, const Partition& partition)
      : page_bytes(kinds.size(), 1) {
    for (size_t rank = 0; rank < partition.ranks(); ++rank) {
      const CacheLayout& layout = layouts.emplace_back(kinds, entries, attention, partition, rank);
      for (size_t kind = 0; kind < kinds.size(); ++kind) {
        page_bytes[kind] = std::max(page_bytes[kind], layout.page_bytes[kind]);
      }
    }
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      if (kinds[kind].grows()) decoder_page_bytes += page_bytes[kind];
      if (kinds[kind].recurrent) state_bytes = page_bytes[kind];
    }
    if (kinds.size() == 1 && kinds[0].source) decoder_page_bytes = page_bytes[0];  // There is no decoder.
    decoder_page_bytes = std::max<size_t>(decoder_page_bytes, 1);
  }

  /// What the shortest sequence takes.
  [[nodiscard]] size_t least_bytes() const { return state_bytes + decoder_page_bytes; }
  /// A page, and its part of the state of a sequence of a few thousand tokens.
  [[nodiscard]] size_t typical_page_bytes() const { return decoder_page_bytes + state_bytes / 16; }

  /// The most that `rank` really spends of each byte of a budget.
  [[nodiscard]] double share(size_t rank) const {
    double most = 0;
    for (size_t kind = 0; kind < page_bytes.size(); ++kind) {
      most =
          std::max(most, static_cast<double>(layouts[rank].page_bytes[kind]) / static_cast<double>(page_bytes[kind]));
    }
    return most;
  }

  std::vector<CacheLayout> layouts;
  std::vector<size_t> page_bytes;  ///< For each kind.
  size_t decoder_page_bytes = 0;   ///< One page of each kind that a new token writes.
  size_t state_bytes = 0;          ///< One snapshot.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
