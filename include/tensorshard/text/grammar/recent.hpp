// A cache that forgets what was used least recently.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// Safe to use from many threads at once.
template <class Value>
class Recent {
 public:
  explicit Recent(size_t capacity) : capacity_(capacity) {}

  /// `make` runs without the lock, so a slow one holds up no other thread, and two may make the same value.
  template <class Make>
  std::shared_ptr<const Value> get(std::string key, size_t weight, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->value;
    }
    lock.unlock();
    std::shared_ptr<const Value> value = make();
    lock.lock();
    if (index_.contains(key)) return value;
    entries_.push_front({std::move(key), value, weight});
    index_.emplace(entries_.front().key, entries_.begin());
    for (weight_ += weight; weight_ > capacity_; entries_.pop_back()) {
      weight_ -= entries_.back().weight;
      index_.erase(entries_.back().key);
    }
    return value;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    size_t weight;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
  size_t capacity_;
  size_t weight_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
