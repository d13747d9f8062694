// For a program that runs the commands' code inside itself, as Python does.
#pragma once

#include <string_view>

#include "cli/job.hpp"
#include "tensorshard/core/progress.hpp"

namespace cli {

/// While it lasts, it stands in for the terminal, the signals and the launcher on the thread that made it.
class Host {
 public:
  Host() { current_ = this; }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() { current_ = nullptr; }

  /// Null if this thread has none.
  static Host* current() { return current_; }

  virtual void print(std::string_view text) = 0;
  virtual void warn(std::string_view message) = 0;
  virtual Group& job() = 0;

  /// Any thread may call these two.
  virtual bool progress(const tensorshard::Progress& progress) = 0;
  [[nodiscard]] virtual bool interrupted() const = 0;

  /// For a job that is not counted in bytes. `done` is from 0 to 1.
  virtual void show_bar(std::string_view task, double done, std::string_view remark) = 0;

 private:
  static inline thread_local Host* current_ = nullptr;
};

}  // namespace cli
