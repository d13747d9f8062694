// A folder that appears whole or not at all.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/output_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Files are written to `path()`, a hidden neighbour of the target, which `commit` then renames. Until then the target
/// is untouched, whatever happens; the remains of a killed writer are cleared by the next.
///
/// A target that exists is replaced only if it is empty, or holds nothing but what an earlier `commit` listed in it.
class OutputFolder {
 public:
  static constexpr const char* listing_name = ".tensorshard-files";

  explicit OutputFolder(const std::filesystem::path& target)
      : target_(resolve(target)),
        work_(target_.parent_path() / concat(".", target_.filename(), ".tensorshard-partial")) {
    require_replaceable();
    lock_work_folder();
    std::error_code error;
    if (replacement_was_interrupted()) std::filesystem::rename(work_ / "old", target_, error);
    if (error) fail<FileError>("cannot put ", work_ / "old", " back as ", target_, ": ", error.message());
    for (const char* name : {"old", "new"}) std::filesystem::remove_all(work_ / name, error);
    if (mkdir(path().c_str(), 0777) != 0) fail<FileError>("cannot create ", path(), ": ", last_system_error());
    // A private folder stays private.
    if (struct stat status{}; stat(target_.c_str(), &status) == 0) chmod(path().c_str(), status.st_mode | S_IRWXU);
  }

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  ~OutputFolder() {
    std::error_code ignored;
    if (!replacement_was_interrupted()) std::filesystem::remove_all(work_, ignored);
  }

  /// Absolute, and without links.
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  [[nodiscard]] std::filesystem::path path() const { return work_ / "new"; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path() / name; }

  /// Fails now rather than after hours of writing.
  void require_space(std::uint64_t bytes) const {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(work_, error);
    if (error || space.capacity == 0 || space.available >= bytes) return;
    fail<FileError>(target_, " needs ", bytes, " bytes, but its disk has only ", space.available, " free");
  }

  /// Every file must have been finished.
  void commit() {
    write_file(path() / listing_name, contents(path(), ""));
    sync(path());
    require_replaceable();
    if (std::rename(path().c_str(), target_.c_str()) != 0) replace_target();
    sync(target_.parent_path());
  }

 private:
  static std::filesystem::path resolve(const std::filesystem::path& target) {
    if (target.empty()) fail<InvalidArgument>("the output folder has an empty name");
    std::error_code error;
    std::filesystem::path whole = std::filesystem::absolute(target, error);
    if (!error) whole = std::filesystem::weakly_canonical(whole, error);
    if (error) fail<FileError>("cannot write to ", target, ": ", error.message());
    return whole.has_filename() ? whole : whole.parent_path();
  }

  /// Everything below a folder, a path a line.
  static std::string contents(const std::filesystem::path& folder, const std::string& prefix) {
    std::string lines;
    for (const std::string& name : list_folder(folder)) {
      lines += concat(prefix, name, "\n");
      std::error_code ignored;
      if (std::filesystem::is_directory(std::filesystem::symlink_status(folder / name, ignored))) {
        lines += contents(folder / name, concat(prefix, name, "/"));
      }
    }
    return lines;
  }

  static Descriptor open_folder(const std::filesystem::path& folder) {
    return Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  }

  static void sync(const std::filesystem::path& folder) { fsync(open_folder(folder).get()); }  // Not all systems can.

  void require_replaceable() const {
    if (!is_present(target_)) return;
    if (!is_folder(target_)) fail<FileError>(target_, " exists and is not a folder: choose another output");
    struct stat inner{};
    struct stat outer{};
    if (stat(target_.c_str(), &inner) == 0 && stat(target_.parent_path().c_str(), &outer) == 0 &&
        inner.st_dev != outer.st_dev) {
      fail<FileError>(target_, " is a mount point, which cannot be replaced in one step: name a folder inside it");
    }
    const std::filesystem::path listing = target_ / listing_name;
    const std::string ours = is_present(listing) ? concat("\n", listing_name, "\n", read_file(listing)) : "";
    const std::string present = contents(target_, "");
    for (size_t start = 0, end = 0; start < present.size(); start = end + 1) {
      end = present.find('\n', start);
      const std::string name = present.substr(start, end - start);
      if (ours.find(concat("\n", name, "\n")) != std::string::npos) continue;
      fail<FileError>(target_, " holds ", name, ", which tensorshard did not write: choose a new or empty folder");
    }
  }

  /// The kernel drops the lock when its holder dies. Where a file system has no locks, we go without.
  void lock_work_folder() {
    std::error_code error;
    std::filesystem::create_directories(work_, error);
    if (error) fail<FileError>("cannot write beside ", target_, ": ", error.message());
    lock_ = open_folder(work_);
    if (!lock_) fail<FileError>("cannot open ", work_, ": ", last_system_error());
    struct stat status{};
    if ((flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (fstat(lock_.get(), &status) == 0 && status.st_nlink == 0)) {
      fail<FileError>(target_, " is being written by another job: wait for it, or choose another output");
    }
  }

  /// Whether a writer was killed within `replace_target`. A job's script may have made an empty target since.
  [[nodiscard]] bool replacement_was_interrupted() const {
    std::error_code ignored;
    return is_present(work_ / "old") && (!is_present(target_) || std::filesystem::is_empty(target_, ignored));
  }

  /// Where two folders cannot be swapped (NFS), the old one is renamed first. If we are killed in between, the next
  /// writer puts it back.
  void replace_target() const {
#ifdef RENAME_EXCHANGE
    if (renameat2(AT_FDCWD, path().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
#endif
    const std::filesystem::path old = work_ / "old";
    if (std::rename(target_.c_str(), old.c_str()) == 0 && std::rename(path().c_str(), target_.c_str()) == 0) return;
    const std::string reason = last_system_error();
    std::rename(old.c_str(), target_.c_str());
    fail<FileError>("cannot replace ", target_, ": ", reason);
  }

  std::filesystem::path target_;
  std::filesystem::path work_;
  Descriptor lock_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
