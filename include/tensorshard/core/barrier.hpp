// A barrier for the threads of one process, which a failing thread can break.
#pragma once

#include <atomic>
#include <cstdint>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/wait.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Thrown at a barrier because another thread failed. That thread's exception tells the cause.
class BarrierAborted : public Error {
 public:
  using Error::Error;
};

class Barrier {  // NOLINT(clang-analyzer-optin.performance.Padding): the counters have cache lines to themselves.
 public:
  explicit Barrier(size_t parties) : parties_(parties) {}

  /// Returns once all parties have called it. What they wrote before is then visible to each.
  void wait() {
    if (parties_ == 1) {
      check(arrivals_.load(std::memory_order_relaxed));
      return;
    }
    const std::uint64_t ticket = check(arrivals_.fetch_add(1));
    const std::uint64_t goal = round_up(ticket + 1, parties_);
    // Watching the counter itself saves a trip between caches, but a crowd of watchers would slow the late arrivals.
    const bool few = parties_ <= 4;
    if (ticket + 1 == goal) {
      if (!few) departures_.fetch_add(parties_);
      event_.notify_all();
      return;
    }
    const auto& watched = few ? arrivals_ : departures_;
    std::uint64_t seen = 0;
    event_.wait([&] {
      seen = watched.load();
      return seen >= goal;
    });
    check(seen);
  }

  /// Makes present and future waits throw `BarrierAborted`.
  void abort() noexcept {
    arrivals_.fetch_or(aborted);
    departures_.fetch_or(aborted);
    event_.notify_all();
  }

  /// Undoes `abort`. No thread may be inside `wait`.
  void reset() noexcept {
    arrivals_ = 0;
    departures_ = 0;
  }

 private:
  static constexpr std::uint64_t aborted = std::uint64_t{1} << 63U;  // Past every goal, so it ends every wait.

  static std::uint64_t check(std::uint64_t count) {
    if (count >= aborted) fail<BarrierAborted>("another thread failed");
    return count;
  }

  alignas(cache_line_bytes) std::atomic<std::uint64_t> arrivals_{0};
  alignas(cache_line_bytes) std::atomic<std::uint64_t> departures_{0};
  EventCount event_;
  size_t parties_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
