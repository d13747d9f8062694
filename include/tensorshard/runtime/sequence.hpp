// The tokens that a model has seen in one conversation, and their cache.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/runtime/page_pool.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

class Scheduler;

struct SequenceState {
  std::shared_ptr<PagePool> pool;
  std::vector<TokenId> ids{};
  std::vector<PageId> pages{};
  std::vector<PageId> source_pages{};
  size_t source_length = 0;
  bool long_rope = false;  ///< Which frequencies the cached keys were rotated with.
};

}  // namespace detail

/// A move-only handle to counted pages of an engine's cache. Use it from one thread at a time, with its engine.
class Sequence {
 public:
  Sequence() = default;
  Sequence(Sequence&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Sequence& operator=(Sequence&& other) noexcept {
    Sequence taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }
  ~Sequence() {
    keep_pages(state_.pages, 0);
    keep_pages(state_.source_pages, 0);
  }

  [[nodiscard]] size_t size() const { return state_.ids.size(); }
  [[nodiscard]] std::span<const TokenId> ids() const { return state_.ids; }

  /// A copy that shares its pages with this one until either writes to them.
  [[nodiscard]] Sequence fork() const {
    Sequence copy{detail::SequenceState(state_)};
    for (const detail::PageId page : state_.pages) state_.pool->retain(page);
    for (const detail::PageId page : state_.source_pages) state_.pool->retain(page);
    return copy;
  }

  /// Forgets all but the first `count` tokens.
  void truncate(size_t count) {
    if (count > size()) detail::fail<InvalidArgument>("cannot truncate a sequence of ", size(), " tokens to ", count);
    state_.ids.resize(count);
    keep_pages(state_.pages, detail::divide_up(count, detail::page_positions));
  }

 private:
  friend class detail::Scheduler;

  explicit Sequence(detail::SequenceState state) : state_(std::move(state)) {}

  void keep_pages(std::vector<detail::PageId>& pages, size_t count) const noexcept {
    for (; pages.size() > count; pages.pop_back()) state_.pool->release(pages.back());
  }

  detail::SequenceState state_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
