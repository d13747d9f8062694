// Writing a new file durably.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Beyond the process's limit the kernel would send SIGXFSZ, which ends a program before it can tidy up.
inline void require_allowed_size(std::string_view name, std::uint64_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur) return;
  fail<FileError>("cannot write ", name, ": a file may have only ", limit.rlim_cur, " bytes (ulimit -f)");
}

/// `name` stands for the file in messages.
inline void write_at(const Descriptor& file, std::string_view name, std::uint64_t offset,
                     std::span<const std::byte> bytes) {
  require_allowed_size(name, offset + bytes.size());
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<FileError>("cannot write ", name, ": ", last_system_error());
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

/// Never replaces a file: write into an `OutputFolder`, which takes the place of the old one as a whole.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
    if (!descriptor_) fail<FileError>("cannot create ", path_, ": ", last_system_error());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void write(std::span<const std::byte> bytes) {
    write_at(descriptor_, path_.native(), size_, bytes);
    size_ += bytes.size();
  }
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Waits until the bytes are on the disk. Some file systems report a lack of space only now.
  void finish() {
    if (fsync(descriptor_.get()) != 0) fail<FileError>("cannot write ", path_, ": ", last_system_error());
    descriptor_ = Descriptor();
  }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

inline void write_file(const std::filesystem::path& path, std::string_view text) {
  OutputFile file(path);
  file.write(text);
  file.finish();
}

/// Makes the names in a folder durable, on the systems that can.
inline void sync_folder(const std::filesystem::path& folder) {
  fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
