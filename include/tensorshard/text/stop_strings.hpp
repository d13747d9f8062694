// Ending streamed text at the first stop string.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Holds back text that may be the start of a stop string, so that no part of one is ever shown.
class StopFilter {
 public:
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {
    if (std::ranges::count(stops, "") > 0) fail<InvalidArgument>("a stop string cannot be empty");
  }

  /// Returns the text that is newly certain. `last` says that no more will come.
  std::string_view push(std::string_view more, bool last) {
    if (stopped_) return {};
    text_ += more;
    size_t match = std::string::npos;
    for (const std::string& stop : stops_) match = std::min(match, text_.find(stop, shown_));
    stopped_ = match != std::string::npos;
    if (stopped_) text_.resize(match);

    const size_t first = shown_;
    while (shown_ < text_.size() && (stopped_ || last || !may_start_stop(shown_))) ++shown_;
    return std::string_view(text_).substr(first, shown_ - first);
  }

  [[nodiscard]] bool stopped() const { return stopped_; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] bool may_start_stop(size_t at) const {
    const std::string_view rest = std::string_view(text_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(rest); });
  }

  std::span<const std::string> stops_;
  std::string text_;
  size_t shown_ = 0;
  bool stopped_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
