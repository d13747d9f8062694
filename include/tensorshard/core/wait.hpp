// Waiting for another thread or process: spin, then yield, then sleep.
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>

#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

using WaitClock = std::chrono::steady_clock;

inline void relax_cpu() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// A spin-wait whose length each thread tunes for itself. Spinning pays only while the awaited thread runs on another
/// core, and yielding only while no other program takes a whole time slice for each yield.
class AdaptiveSpin {
 public:
  static AdaptiveSpin& of_this_thread() {
    static thread_local AdaptiveSpin spin;
    return spin;
  }

  /// Waits for `ready()` without sleeping. Returns false when it is time to sleep.
  template <class Ready>
  bool wait_awake(const Ready& ready) {
    for (unsigned spin = 0; spin < spins_; ++spin) {
      if (ready()) return adapt(true);
      relax_cpu();
    }
    bool alone = true;
    auto now = WaitClock::now();
    const auto deadline = now + awake_time;
    while (now < deadline && now >= no_yield_until_) {
      sched_yield();
      const auto away = WaitClock::now() - now;
      now += away;
      alone = alone && away < idle_yield;
      if (away > awake_time) no_yield_until_ = now + std::min<WaitClock::duration>(16 * away, longest_backoff);
      if (ready()) return adapt(alone);
    }
    adapt(false);
    return false;
  }

 private:
  static constexpr unsigned fewest_spins = 32;
  static constexpr unsigned most_spins = 2048;                      // 10 to 100 microseconds, by CPU.
  static constexpr std::chrono::microseconds idle_yield{3};         // A longer yield ran another thread.
  static constexpr std::chrono::milliseconds awake_time{1};         // Bridges the gaps in and between decode steps.
  static constexpr std::chrono::milliseconds longest_backoff{100};  // The longest time for which yielding is avoided.

  bool adapt(bool spinning_pays) {
    spins_ = std::clamp(spinning_pays ? spins_ * 2 : spins_ / 2, fewest_spins, most_spins);
    return true;
  }

  unsigned spins_ = most_spins;
  WaitClock::time_point no_yield_until_;
};

/// A condition variable without a mutex, on a futex. Notifying costs one load if nobody sleeps. It works between
/// processes too.
/// The condition must be written and read with sequentially consistent atomics, or a notification can be missed.
class alignas(cache_line_bytes) EventCount {
 public:
  /// Call after making the condition true.
  void notify_all() noexcept {
    if (sleepers_.load() == 0) return;
    ++epoch_;
    syscall(SYS_futex, &epoch_, FUTEX_WAKE, std::numeric_limits<int>::max(), nullptr, nullptr, 0);
  }

  template <class Ready>
  void wait(const Ready& ready) {
    if (ready() || AdaptiveSpin::of_this_thread().wait_awake(ready)) return;
    while (!sleep(ready, nullptr)) continue;
  }

  /// Sleeps until a notification or the timeout (null for none), unless `ready()`, which it returns and which must not
  /// throw.
  template <class Ready>
  bool sleep(const Ready& ready, const timespec* timeout) {
    ++sleepers_;
    const std::uint32_t epoch = epoch_.load();
    if (!ready()) syscall(SYS_futex, &epoch_, FUTEX_WAIT, epoch, timeout, nullptr, 0);
    --sleepers_;
    return ready();
  }

 private:
  std::atomic<std::uint32_t> epoch_{0};
  std::atomic<std::uint32_t> sleepers_{0};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
