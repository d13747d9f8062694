// Reading files by position.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

static_assert(std::endian::native == std::endian::little, "checkpoints are read as little-endian");
static_assert(sizeof(off_t) == 8 && sizeof(size_t) == 8, "checkpoints need 64-bit sizes");

inline std::string last_system_error() { return std::generic_category().message(errno); }

/// Owns a file descriptor, or none if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// `name` stands for the file in messages.
inline void read_at(const Descriptor& file, std::string_view name, std::uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<FileError>("cannot read ", name, ": ", last_system_error());
    if (count == 0) fail<FileError>(name, " became shorter while it was being read");
    out = out.subspan(static_cast<size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

inline constexpr std::string_view lfs_pointer_start = "version https://git-lfs.github.com/spec/";

[[noreturn]] inline void refuse_lfs_pointer(std::string_view name) {
  fail<FileError>(name, " is a git-lfs pointer, not the file itself: install git-lfs and run `git lfs pull` there");
}

/// A regular file, open for reading. Any number of threads may read at once.
class File {
 public:
  explicit File(std::filesystem::path path) : path_(std::move(path)), descriptor_(open()) {
    struct stat status{};
    if (fstat(descriptor_.get(), &status) != 0) fail<FileError>("cannot read ", path_, ": ", last_system_error());
    if (!S_ISREG(status.st_mode)) fail<FileError>(path_, " is not a regular file");
    size_ = static_cast<std::uint64_t>(status.st_size);
    if (size_ < 1024 && starts_with(lfs_pointer_start)) refuse_lfs_pointer(path_.native());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Fails unless the file has `bytes` bytes at `offset`.
  void require(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset <= size_ && bytes <= size_ - offset) return;
    fail<FileError>(path_, " is cut short or damaged: it has ", size_, " bytes where at least ",
                    offset + std::min(bytes, ~offset), " are expected; download or copy it again");
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const {
    require(offset, out.size());
    const Descriptor reopened = descriptor_ ? Descriptor() : open();
    read_at(descriptor_ ? descriptor_ : reopened, path_.native(), offset, out);
  }

  [[nodiscard]] std::string read_text(std::uint64_t offset, size_t bytes) const {
    require(offset, bytes);
    std::string text(bytes, '\0');
    read(offset, std::as_writable_bytes(std::span(text)));
    return text;
  }

  template <class Number>
  [[nodiscard]] Number read_number(std::uint64_t offset) const {
    Number number{};
    read(offset, std::as_writable_bytes(std::span(&number, 1)));
    return number;
  }

  [[nodiscard]] bool starts_with(std::string_view prefix) const {
    return size_ >= prefix.size() && read_text(0, prefix.size()) == prefix;
  }

  /// From now on each read opens the file anew: for checkpoints of more files than a process may keep open.
  void release_descriptor() { descriptor_ = Descriptor(); }

 private:
  [[nodiscard]] Descriptor open() const {
    Descriptor descriptor(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe must not block us.
    if (!descriptor) fail<FileError>("cannot open ", path_, ": ", last_system_error());
    return descriptor;
  }

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

inline std::string read_file(const std::filesystem::path& path, size_t limit = max_document_bytes) {
  const File file(path);
  require_at_most(file.size(), limit, path, "bytes");
  return file.read_text(0, file.size());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
