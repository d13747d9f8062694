// A folder that appears whole or not at all.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "tensorshard/checkpoint/output_file.hpp"
#include "tensorshard/checkpoint/work_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What file managers and NFS leave in a folder unasked.
inline bool is_stray_file(std::string_view name) {
  return name == ".DS_Store" || name == "Thumbs.db" || name == "desktop.ini" || name == ".directory" ||
         name.starts_with("._") || name.starts_with(".nfs");
}

/// Everything below a folder but stray files, a path a line.
inline std::string folder_contents(const std::filesystem::path& folder, const std::string& prefix = "") {
  std::string lines;
  for (const std::string& name : list_folder(folder)) {
    std::error_code ignored;
    if (std::filesystem::is_directory(std::filesystem::symlink_status(folder / name, ignored))) {
      lines += concat(prefix, name, "\n", folder_contents(folder / name, concat(prefix, name, "/")));
    } else if (!is_stray_file(name)) {
      lines += concat(prefix, name, "\n");
    }
  }
  return lines;
}

/// Files are written to `path()`, in a hidden neighbour of the target, which `commit` then renames. Until then the
/// target is untouched, whatever happens; the remains of a killed writer are cleared by the next. Other jobs are kept
/// from the target for as long as this object lives.
///
/// A target that exists is replaced only if it is empty, or holds nothing but what an earlier `commit` listed in it.
class OutputFolder {
 public:
  static constexpr const char* listing_name = ".tensorshard-files";

  explicit OutputFolder(const std::filesystem::path& target) : work_(target) {
    require_replaceable();
    begin();
  }

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  ~OutputFolder() {
    if (!moved_aside_) work_.clear();
  }

  /// Absolute, and without links.
  [[nodiscard]] const std::filesystem::path& target() const { return work_.target(); }
  [[nodiscard]] std::filesystem::path path() const { return work_ / "new"; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path() / name; }

  /// False if somebody has cleared the work folder away, be it another job's by now.
  [[nodiscard]] bool is_intact() const { return work_.is_locked() && is_folder(path()); }

  /// Starts with an empty `path()`. After a `commit`, this removes the folder that was replaced.
  void begin() {
    work_.lock();
    restore_old();
    work_.clear();
    if (mkdir(path().c_str(), 0777) != 0) fail<FileError>("cannot create ", path(), ": ", last_system_error());
    // A private folder stays private.
    if (struct stat status{}; stat(target().c_str(), &status) == 0) chmod(path().c_str(), status.st_mode | S_IRWXU);
  }

  /// Fails now rather than after hours of writing. `purpose` follows the number of bytes in the message.
  void require_space(std::uint64_t bytes, std::string_view purpose = "") const {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(path(), error);
    if (error || space.capacity == 0 || space.available >= bytes) return;
    fail<FileError>(target(), " needs ", bytes, " bytes", purpose, ", but its disk has only ", space.available,
                    " free");
  }

  /// Every file must have been finished.
  void commit() {
    write_file(path() / listing_name, folder_contents(path()));
    sync_folder(path());
    require_replaceable();
    if (std::rename(path().c_str(), target().c_str()) != 0) replace_target();
    sync_folder(target().parent_path());
  }

  /// The first thing in `folder` that no `commit` listed there, if any.
  static std::string foreign_file_in(const std::filesystem::path& folder) {
    const std::filesystem::path listing = folder / listing_name;
    const std::string ours = is_present(listing) ? concat("\n", listing_name, "\n", read_file(listing)) : "";
    const std::string present = folder_contents(folder);
    for (size_t start = 0, end = 0; start < present.size(); start = end + 1) {
      end = present.find('\n', start);
      std::string name = present.substr(start, end - start);
      if (ours.find(concat("\n", name, "\n")) == std::string::npos) return name;
    }
    return {};
  }

 private:
  void require_replaceable() const {
    if (!is_present(target())) return;
    if (!is_folder(target())) fail<FileError>(target(), " exists and is not a folder: choose another output");
    if (const std::string name = foreign_file_in(target()); !name.empty())
      fail<FileError>(target(), " holds ", name, ", which tensorshard did not write: choose a new or empty folder");
  }

  /// Undoes a `replace_target` whose writer was killed. A job's script may have made an empty target since.
  void restore_old() {
    if (!is_present(work_ / "old") || (is_present(target()) && !folder_contents(target()).empty())) return;
    moved_aside_ = true;
    std::error_code error;
    std::filesystem::remove_all(target(), error);
    std::filesystem::rename(work_ / "old", target(), error);
    if (error) fail<FileError>("cannot put ", work_ / "old", " back as ", target(), ": ", error.message());
    moved_aside_ = false;
  }

  /// Where two folders cannot be swapped (NFS), the old one is renamed first.
  void replace_target() {
#ifdef RENAME_EXCHANGE
    if (renameat2(AT_FDCWD, path().c_str(), AT_FDCWD, target().c_str(), RENAME_EXCHANGE) == 0) return;
#endif
    const std::filesystem::path old = work_ / "old";
    const bool moved = std::rename(target().c_str(), old.c_str()) == 0;
    if (moved && std::rename(path().c_str(), target().c_str()) == 0) return;
    const std::string reason = last_system_error();
    moved_aside_ = moved && std::rename(old.c_str(), target().c_str()) != 0;
    fail<FileError>("cannot replace ", target(), ": ", reason);
  }

  WorkFolder work_;
  bool moved_aside_ = false;  ///< The only copy of the earlier output is in the work folder.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
