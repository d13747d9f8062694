// Adding up the time that pieces of work take.
#pragma once

#include <chrono>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// While it is off it reads no clock.
struct Meter {
  bool on = false;
  double seconds = 0;

  template <class Work>
  void run(const Work& work) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = on ? Clock::now() : Clock::time_point();
    work();
    if (on) seconds += std::chrono::duration<double>(Clock::now() - start).count();
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
