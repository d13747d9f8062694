// The hidden neighbour of an output, in which it is written, and whose lock keeps other jobs from it.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "tensorshard/checkpoint/file.hpp"
#include "tensorshard/checkpoint/folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A bind mount may have its parent's device number; Linux tells of it since 5.8.
inline bool is_mount_point(const std::filesystem::path& path) {
  struct statx inner{};
  struct statx outer{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE, &inner) != 0) return false;
  constexpr unsigned mount_root = 0x2000;  // STATX_ATTR_MOUNT_ROOT, which older headers lack.
  if ((inner.stx_attributes & mount_root) != 0) return true;
  return S_ISDIR(inner.stx_mode) && statx(AT_FDCWD, path.parent_path().c_str(), 0, 0, &outer) == 0 &&
         (inner.stx_dev_major != outer.stx_dev_major || inner.stx_dev_minor != outer.stx_dev_minor);
}

/// It goes away with this object, unless something is left in it.
class WorkFolder {
 public:
  explicit WorkFolder(const std::filesystem::path& target)
      : target_(resolve(target)),
        path_(target_.parent_path() / concat(".", target_.filename(), ".tensorshard-partial")) {
    if (is_mount_point(target_)) {
      fail<FileError>(target_, " is a mount point, which cannot be replaced in one step: ",
                      is_folder(target_) ? "name a folder inside it" : "mount its folder instead");
    }
    lock();
  }

  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  ~WorkFolder() {
    if (!is_locked()) return;
    unlink((path_ / lock_name).c_str());
    lock_ = Descriptor();  // NFS keeps a file in its folder while it is open.
    rmdir(path_.c_str());
  }

  /// Absolute, and without links.
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Makes the folder anew if somebody has removed it. The kernel drops the lock when its holder dies. It is on a file,
  /// since NFS shares no lock of a folder among hosts. Where a file system has no locks, we go without.
  void lock() {
    if (is_locked()) return;
    std::error_code error;
    std::filesystem::create_directories(path_, error);
    if (error) fail<FileError>("cannot write beside ", target_, ": ", error.message());
    if (std::filesystem::is_symlink(path_, error)) fail<FileError>(path_, " is a link: remove it");
    lock_ = Descriptor(::open((path_ / lock_name).c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (!lock_) {
      const std::string reason = last_system_error();
      rmdir(path_.c_str());
      fail<FileError>("cannot write beside ", target_, ": ", reason);
    }
    if ((flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || !is_locked()) {
      lock_ = Descriptor();
      fail<FileError>(target_, " is being written by another job: wait for it, or choose another output");
    }
  }

  /// Whether the file that we hold is still the one that another job would find.
  [[nodiscard]] bool is_locked() const {
    struct stat held{};
    struct stat named{};
    return fstat(lock_.get(), &held) == 0 && stat((path_ / lock_name).c_str(), &named) == 0 &&
           held.st_ino == named.st_ino;
  }

  /// Removes all but the lock. What a reader has open cannot be removed on NFS, so each name is freed by a rename.
  void clear() const {
    if (!is_locked()) return;
    try {
      for (const std::string& name : list_folder(path_)) {
        if (name == lock_name) continue;
        size_t number = 0;
        while (is_present(path_ / concat("stale-", number))) ++number;
        const std::filesystem::path stale = path_ / concat("stale-", number);
        std::error_code error;
        std::filesystem::rename(path_ / name, stale, error);
        std::filesystem::remove_all(error ? path_ / name : stale, error);
      }
    } catch (const FileError&) {  // NOLINT(bugprone-empty-catch): the next writer tries again.
    }
  }

 private:
  static constexpr const char* lock_name = "lock";

  static std::filesystem::path resolve(const std::filesystem::path& target) {
    if (target.empty()) fail<InvalidArgument>("the output has an empty name");
    std::error_code error;
    std::filesystem::path whole = std::filesystem::absolute(target, error);
    if (!error) whole = std::filesystem::weakly_canonical(whole, error);
    if (error) fail<FileError>("cannot write to ", target, ": ", error.message());
    return whole.has_filename() ? whole : whole.parent_path();
  }

  std::filesystem::path target_;
  std::filesystem::path path_;
  Descriptor lock_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
