// How the library reports to its caller. It never prints.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// How far a long job has come.
struct Progress {
  std::string_view task;  ///< "downloading", "loading", ...
  std::uint64_t bytes_done = 0;
  std::uint64_t bytes_total = 0;
  size_t files = 0;  ///< How many files the job covers.
};

/// Called by one thread at a time. Returning false ends the job with `Cancelled`.
using ProgressCallback = std::function<bool(const Progress&)>;
using WarningCallback = std::function<void(std::string_view)>;

namespace detail {

inline void report(const ProgressCallback& callback, const Progress& progress) {
  if (callback && !callback(progress)) fail<Cancelled>(progress.task, " was cancelled");
}

/// Like an error's, the message is made printable.
[[gnu::cold]] inline void report(const WarningCallback& callback, std::string_view message) {
  if (callback) callback(printable(message));
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
