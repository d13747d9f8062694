// Ending streamed text at the first stop string.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Holds back text that may be the start of a stop string, so that no part of one is ever shown.
class StopFilter {
 public:
  /// No stop string may be empty.
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {}

  /// Returns the text that is newly certain. `last` says that no more will come. `special` follows `more`: it is the
  /// spelling of a special token, which can be part of a match but is never shown.
  std::string_view push(std::string_view more, bool last, std::string_view special = {}) {
    if (stopped()) return {};
    held_.append(more).append(special);
    visible_.append(more.size(), 1).append(special.size(), 0);
    size_t match = std::string::npos;
    for (const std::string& stop : stops_) {
      if (const size_t at = held_.find(stop); at < match) match = at, match_ = stop;
    }

    const size_t first = text_.size();
    size_t settled = 0;
    for (; settled < std::min(match, held_.size()) && (stopped() || last || !may_start_stop(settled)); ++settled) {
      if (visible_[settled] != 0) text_ += held_[settled];
    }
    held_.erase(0, settled);
    visible_.erase(0, settled);
    return std::string_view(text_).substr(first);
  }

  [[nodiscard]] bool stopped() const { return !match_.empty(); }
  [[nodiscard]] std::string_view match() const { return match_; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] bool may_start_stop(size_t at) const {
    const std::string_view rest = std::string_view(held_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(rest); });
  }

  std::span<const std::string> stops_;
  std::string text_;
  std::string held_;
  std::string visible_;  // A flag for each byte of `held_`.
  std::string_view match_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
