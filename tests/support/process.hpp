// Jobs that are killed or run out of disk.
#pragma once

#include <doctest/doctest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "support/skip.hpp"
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

/// Whether `job`, in a child process, ends with an `Error` that has `mention`.
template <class Job>
bool refused_in_child(std::string_view mention, const Job& job) {
  return in_child([&] {
           try {
             job();
           } catch (const tensorshard::Error& error) {
             if (std::string_view(error.what()).find(mention) != std::string_view::npos) return;
             std::fprintf(stderr, "%s\n", error.what());
           }
           _exit(1);
         }) == 0;
}

/// For a child process, which alone sees the mount, and ends if it may not make it.
inline void mount_privately(const std::filesystem::path& source, const std::filesystem::path& target, const char* type,
                            unsigned long flags, const char* options = nullptr) {
  const uid_t user = getuid();
  const gid_t group = getgid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(3);
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
  std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  if (mount(source.c_str(), target.c_str(), type, flags, options) != 0) _exit(3);
}

/// Skips the test if not.
inline bool may_mount() {
  if (in_child([] { mount_privately("none", std::filesystem::temp_directory_path(), "tmpfs", 0); }) == 0) return true;
  skip("this user may not mount");
  return false;
}

inline void limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

/// Whether `job` ends with a `FileError` when no file may grow past 2000 bytes.
template <class Job>
bool fails_on_full_disk(const Job& job) {
  const int status = in_child([&] {
    limit_file_size(2000);
    job();
  });
  return WIFEXITED(status) && WEXITSTATUS(status) == 1;
}

inline tensorshard::ProgressCallback killed_after(int reports) {
  return [reports](const tensorshard::Progress&) mutable { return reports-- > 0 || raise(SIGKILL) != 0; };
}

}  // namespace support
