// Compiled kernels on disk. A file is named by all that its contents depend on, and starts with their checksum, since
// a driver may crash on a damaged binary.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/output_file.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// Empty if the user has no home.
inline std::filesystem::path program_cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (const auto caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "tensorshard/kernels";
  if (const auto home = variable("HOME"); home.is_absolute()) return home / ".cache/tensorshard/kernels";
  return {};
}

class CachedProgram {
 public:
  explicit CachedProgram(std::string_view key) : folder_(program_cache_folder()), name_(hexadecimal(xxh64(key))) {}

  /// Empty if it is absent, unreadable or damaged.
  [[nodiscard]] std::string read() const {
    if (folder_.empty()) return "";
    try {
      const std::string file = read_file(folder_ / name_);
      std::string binary = file.substr(std::min(file.size(), name_.size()));
      return file.starts_with(hexadecimal(xxh64(binary))) ? binary : "";
    } catch (const FileError&) {
      return "";
    }
  }

  /// Other processes may be writing the same file, so it appears whole or not at all.
  void write(const std::string& binary, const WarningCallback& warn) const {
    constexpr const char* consequence = ", so the device's kernels are compiled at every start";
    if (folder_.empty()) return report(warn, concat("neither XDG_CACHE_HOME nor HOME is set", consequence));
    const std::filesystem::path partial = folder_ / concat(name_, ".", std::random_device()());
    std::error_code error;
    try {
      std::filesystem::create_directories(folder_, error);
      write_file(partial, hexadecimal(xxh64(binary)) + binary);
      std::filesystem::rename(partial, folder_ / name_, error);
      if (error) fail<FileError>("cannot write ", folder_ / name_, ": ", error.message());
    } catch (const FileError& failure) {
      std::filesystem::remove(partial, error);
      report(warn, concat(failure.what(), consequence));
    }
  }

 private:
  std::filesystem::path folder_;
  std::string name_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
