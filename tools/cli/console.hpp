// Results go to standard output, and everything else to standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensorshard/core/progress.hpp"

namespace cli {

/// For all ranks but the first: from now on there are no results, warnings or bars, only notes.
void mute();

/// Writes and flushes. Throws if the output is closed or full. On a terminal, control characters other than tabs and
/// line ends are escaped.
void print(std::string_view text);
bool prints_to_terminal();
/// To standard error, and faint on a terminal. For a model's reasoning.
void print_aside(std::string_view text);
/// One line, made printable.
void note(std::string_view line);
/// The library names its options in words. This adds the flag that sets each.
std::string with_flags(std::string_view message);
void warn(std::string_view message);

/// A bar on standard error if that is a terminal, and else nothing. It is wiped when the job is done.
tensorshard::ProgressCallback progress_bar();

/// The same for a job that is not counted in bytes. `done` is from 0 to 1.
void show_bar(std::string_view task, double done, std::string_view remark);
void hide_bar();

std::string fixed(double value, int decimals);
/// As "1.5 GiB".
std::string readable_bytes(std::uint64_t bytes);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace cli
