// A file with no name, so that nothing is left of it however the process ends.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>

#include "tensorshard/checkpoint/output_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// $TMPDIR, or else /var/tmp, since /tmp is often memory.
inline std::filesystem::path default_scratch_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

inline bool is_in_memory(const std::filesystem::path& folder) {
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

/// Bypasses the page cache where the file system allows: a cycle through more than the cache holds would only evict
/// other programs' pages. That needs offsets, sizes and addresses that are multiples of a disk block. A file system
/// that wants more, as Lustre does where pages have 64 KiB, refuses a transfer, and from then on all are buffered.
class ScratchFile {
 public:
  ScratchFile(const std::filesystem::path& folder, std::uint64_t bytes)
      : label_(concat("the scratch file in ", folder)),
        descriptor_(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600)) {
    if (std::string name = folder / ".tensorshard-scratch-XXXXXX"; !descriptor_) {  // NFS has no O_TMPFILE.
      descriptor_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
      if (descriptor_) unlink(name.c_str());
    }
    const auto refuse = [&](const std::string& action) {
      fail<FileError>("cannot ", action, label_, ": ", last_system_error(), "; choose another scratch folder");
    };
    if (!descriptor_) refuse("create ");
    require_allowed_size(label_, bytes);
    const std::string reserving = concat("reserve ", bytes, " bytes for ");
    if (fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(bytes)) != 0 && errno != EOPNOTSUPP && errno != EINTR) {
      refuse(reserving);
    }
    fcntl(descriptor_.get(), F_SETFL, O_DIRECT);
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const {
    const size_t done = transferred(pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    write_at(descriptor_, label_, offset + done, bytes.subspan(done));
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const {
    const size_t done = transferred(pread(descriptor_.get(), out.data(), out.size(), static_cast<off_t>(offset)));
    read_at(descriptor_, label_, offset + done, out.subspan(done));
  }

 private:
  /// Takes the result of a first attempt. Any other error recurs in the second, which reports it.
  [[nodiscard]] size_t transferred(ssize_t count) const {
    if (count < 0 && errno == EINVAL) fcntl(descriptor_.get(), F_SETFL, 0);
    return count < 0 ? 0 : static_cast<size_t>(count);
  }

  std::string label_;
  Descriptor descriptor_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
