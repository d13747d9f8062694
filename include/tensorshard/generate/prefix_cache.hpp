// Sequences that no job uses any more, kept for later prompts that start alike.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <span>
#include <utility>

#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

[[gnu::noinline]] inline size_t common_prefix(std::span<const TokenId> a, std::span<const TokenId> b) {
  return static_cast<size_t>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

/// The sequence that saves a prompt the most work, of those that it has been shown.
struct PrefixMatch {
  const Backend& backend;
  AdapterId adapter;  ///< The keys and values of another are of no use.
  std::span<const TokenId> ids;
  size_t most;  ///< The tokens from here on must run, for their logits.
  const Sequence* best = nullptr;
  size_t tokens = 0;
  size_t longest_common = 0;  ///< It is more than `tokens` if the cache for it is gone.

  /// How many of the prompt's tokens `sequence` saves.
  [[gnu::noinline]] size_t consider(const Sequence& sequence) {
    const size_t common = adapter_of(sequence) == adapter ? common_prefix(ids.first(most), sequence.ids()) : 0;
    const size_t saved = common == 0 ? 0 : backend.reusable_tokens(sequence, common, ids.size());
    longest_common = std::max(longest_common, common);
    if (saved > tokens) {
      best = &sequence;
      tokens = saved;
    }
    return saved;
  }
};

/// Sequences share the pages of the prefix that they were forked from, so a list of them takes no more cache than a
/// radix tree would. The bits of a position do not depend on the step that computed it, so reuse changes none.
class PrefixCache {
 public:
  /// Less than a page is quick to compute again, and would hold a whole one.
  static constexpr size_t shortest = page_positions;

  [[nodiscard]] size_t size() const { return sequences_.size(); }

  /// What evicting all would free.
  [[nodiscard]] std::uint64_t bytes(const Backend& backend) const { return backend.cache_bytes_freed_by(sequences_); }
  [[nodiscard]] size_t positions(const Backend& backend) const { return backend.cache_positions_freed_by(sequences_); }

  /// The best match counts as used.
  [[gnu::cold]] void search(PrefixMatch& match) {
    auto best = sequences_.end();
    for (auto each = sequences_.begin(); each != sequences_.end(); ++each) {
      match.consider(*each);
      if (match.best == &*each) best = each;
    }
    if (match.tokens >= shortest && best != sequences_.end()) sequences_.splice(sequences_.begin(), sequences_, best);
  }

  /// Drops those that the new one makes needless.
  [[gnu::cold]] void keep(const Backend& backend, Sequence sequence) {
    for (auto each = sequences_.begin(); each != sequences_.end();) {
      PrefixMatch match{backend, adapter_of(*each), each->ids(), each->size()};
      each = match.consider(sequence) == each->size() ? sequences_.erase(each) : std::next(each);
    }
    sequences_.push_front(std::move(sequence));
  }

  /// Drops the least recently used, if there is any.
  [[gnu::cold]] bool evict() {
    if (sequences_.empty()) return false;
    sequences_.pop_back();
    return true;
  }

 private:
  std::list<Sequence> sequences_;  // The most recently used first.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
