// The chunks of the experts that are routed to most often, kept in memory.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/runtime/offload/chunks.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Goes by frequency, not by recency: layers come round in a cycle, so the least recently used is the next needed.
class HotChunks {
 public:
  HotChunks(size_t chunks, size_t slots, size_t slot_bytes)
      : memory_(slots * slot_bytes), slot_bytes_(slot_bytes), slots_(slots), entries_(chunks) {
    holders_.reserve(slots);
  }

  /// Starts on another layer's experts.
  void begin_round() {
    if (++round_ % half_life_rounds != 0) return;
    for (Entry& entry : entries_) entry.uses /= 2;
  }

  /// Counts a use. A chunk that is here stays at least until the round ends.
  void want(size_t chunk) {
    ++entries_[chunk].uses;
    entries_[chunk].round = round_;
  }

  [[nodiscard]] const std::byte* find(size_t chunk) const { return entries_[chunk].copy; }

  /// Keeps a copy if there is a free slot, or one that holds a colder chunk.
  void offer(size_t chunk, std::span<const std::byte> bytes) {
    Entry& entry = entries_[chunk];
    if (holders_.size() < slots_) {
      entry.copy = memory_.data() + holders_.size() * slot_bytes_;
      holders_.push_back(&entry);
    } else if (Entry** colder = coldest_below(entry.uses)) {
      entry.copy = std::exchange(std::exchange(*colder, &entry)->copy, nullptr);
    }
    if (entry.copy != nullptr) std::ranges::copy(bytes, entry.copy);
  }

 private:
  /// Some hundred tokens, for a model of a few dozen layers.
  static constexpr size_t half_life_rounds = 4096;

  struct Entry {
    std::byte* copy = nullptr;
    size_t uses = 0;
    size_t round = 0;
  };

  /// A lead of one is not enough, since the later layers have not yet counted this token.
  Entry** coldest_below(size_t uses) {
    Entry** coldest = nullptr;
    for (Entry*& holder : holders_) {
      if (holder->round == round_ || holder->uses + 1 >= uses) continue;
      if (coldest == nullptr || holder->uses < (*coldest)->uses) coldest = &holder;
    }
    return coldest;
  }

  Buffer memory_;
  size_t slot_bytes_;
  size_t slots_;
  std::vector<Entry> entries_;
  std::vector<Entry*> holders_;
  size_t round_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
