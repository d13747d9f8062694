// The tokens that a model has seen in one conversation, and their cache.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/cache/snapshots.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

class StepPlanner;

/// After the default, which may be the model alone, come the adapters that have names.
using AdapterId = size_t;
inline constexpr AdapterId default_adapter = 0;

struct SequenceState {
  std::shared_ptr<PagePool> pool;
  std::vector<PageTable> tables{};  ///< For each kind of cache.
  size_t source_kind = ~size_t{0};
  size_t source_length = 0;
  AdapterId adapter = default_adapter;
  std::vector<TokenId> ids{};
  size_t computed = 0;     ///< While a step is planned: the positions that are in its passes, or cached.
  bool long_rope = false;  ///< Which frequencies the cached keys were rotated with.
  Snapshots snapshots{};
  size_t prompt_end = 0;  ///< The length after the last request of several certain tokens.
};

}  // namespace detail

/// A move-only handle to counted pages of an engine's cache. Use it from one thread at a time.
class Sequence {
 public:
  Sequence() = default;
  Sequence(Sequence&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Sequence& operator=(Sequence&& other) noexcept {
    Sequence taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }
  [[gnu::noinline]] ~Sequence() {
    if (!state_.pool) return;
    const auto lock = state_.pool->lock();
    for (size_t kind = 0; kind < state_.tables.size(); ++kind) state_.pool->truncate(kind, state_.tables[kind], 0);
    state_.snapshots.truncate(*state_.pool, 0);
  }

  [[nodiscard]] size_t size() const { return state_.ids.size(); }
  [[nodiscard]] std::span<const TokenId> ids() const { return state_.ids; }

  /// A copy that shares its pages with this one until either writes to them.
  [[nodiscard]] Sequence fork() const {
    Sequence copy{detail::SequenceState(state_)};
    if (!state_.pool) return copy;
    const auto lock = state_.pool->lock();
    for (size_t kind = 0; kind < state_.tables.size(); ++kind) {
      for (const detail::PageId page : state_.tables[kind].held()) state_.pool->retain(kind, page);
    }
    for (const detail::Snapshot& each : state_.snapshots.list) state_.pool->retain(state_.snapshots.kind, each.page);
    return copy;
  }

  /// Forgets all but the first `count` tokens. If a window has freed what they need, or a recurrent state has no
  /// snapshot there, the next step computes some of them again.
  void truncate(size_t count) {
    if (count > size()) detail::fail<InvalidArgument>("cannot truncate a sequence of ", size(), " tokens to ", count);
    if (!state_.pool) return;
    const auto lock = state_.pool->lock();
    state_.ids.resize(count);
    state_.snapshots.truncate(*state_.pool, count);
    for (size_t kind = 0; kind < state_.tables.size(); ++kind) {
      if (kind == state_.source_kind) continue;
      state_.pool->truncate(kind, state_.tables[kind], detail::divide_up(count, detail::page_positions));
    }
  }

 private:
  friend class detail::StepPlanner;
  friend detail::AdapterId adapter_of(const Sequence& sequence) { return sequence.state_.adapter; }

  /// These two free snapshots that the next token does not need: all, or those for tokens that have proved right.
  friend bool shed_snapshots(Sequence& sequence) { return sequence.drop_snapshots(/*spare=*/true); }
  friend void settle_guesses(Sequence& sequence) { sequence.drop_snapshots(/*spare=*/false); }

  bool drop_snapshots(bool spare) {
    if (state_.snapshots.list.size() < 2) return false;
    const auto lock = state_.pool->lock();
    return state_.snapshots.drop(*state_.pool, [spare, last = state_.snapshots.list.back().position](size_t position) {
      return position < last && (spare || position % detail::page_positions != 0);
    });
  }

  explicit Sequence(detail::SequenceState state) : state_(std::move(state)) {}

  detail::SequenceState state_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
