// Jobs that are killed or run out of disk.
#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tensorshard/core/progress.hpp"

namespace support {

/// Runs `job` in a child process, and returns its wait status: exit 1 for a `FileError`, and 2 for any other.
template <class Job>
int in_child(const Job& job) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      job();
    } catch (const tensorshard::FileError&) {
      _exit(1);
    } catch (...) {
      _exit(2);
    }
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

/// Whether `job` ends with a `FileError` when no file may grow past 2000 bytes.
template <class Job>
bool fails_on_full_disk(const Job& job) {
  const int status = in_child([&] {
    const rlimit limit{2000, 2000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    job();
  });
  return WIFEXITED(status) && WEXITSTATUS(status) == 1;
}

inline tensorshard::ProgressCallback killed_after(int reports) {
  return [reports](const tensorshard::Progress&) mutable { return reports-- > 0 || raise(SIGKILL) != 0; };
}

}  // namespace support
