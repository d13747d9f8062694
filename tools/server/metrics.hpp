// What GET /metrics tells, in Prometheus's text format.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "tensorshard/generate/scheduler.hpp"

namespace server {

using Clock = std::chrono::steady_clock;

/// Any thread may use it.
class Histogram {
 public:
  void add(Clock::duration duration);
  [[nodiscard]] std::string text(std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array bounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0};

  mutable std::mutex mutex_;
  std::array<std::uint64_t, bounds.size() + 1> counts_{};
  double seconds_ = 0;
};

struct Metrics {
  Histogram first_token, between_tokens, whole_request;

  [[nodiscard]] std::string text(const tensorshard::SchedulerStatistics& statistics) const;
};

}  // namespace server
