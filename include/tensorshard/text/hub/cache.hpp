// One model's part of the Hugging Face cache, laid out and locked as huggingface_hub does it:
//   models--OWNER--NAME/blobs/ETAG, .../snapshots/COMMIT/FILE (a link to a blob), .../refs/REVISION (holds a commit),
//   and .locks/models--OWNER--NAME/ETAG.lock.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <thread>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/hub/environment.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

namespace fs = std::filesystem;

inline bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_plain_name(const std::string& name, size_t slashes) {
  const auto plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const std::string lower = ascii_lowercase(name);
  return stays_inside(name) && std::all_of(lower.begin(), lower.end(), plain) &&
         static_cast<size_t>(std::count(name.begin(), name.end(), '/')) <= slashes;
}

[[noreturn]] inline void cannot_write(const fs::path& path, const std::string& reason = last_system_error()) {
  fail<FileError>("cannot write ", path, ": ", reason, "; set HF_HOME to a writable folder with enough room");
}

inline void create_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) cannot_write(path.parent_path(), error.message());
}

inline Descriptor open_for_appending(const fs::path& path) {
  create_parent(path);
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!file) cannot_write(path);
  return file;
}

inline void append_to(const Descriptor& file, const fs::path& path, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) cannot_write(path);
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
}

/// A name beside `path` that no other process, on any host, is using.
inline fs::path private_name(const fs::path& path) {
  std::uint64_t number = 0;
  if (getentropy(&number, sizeof number) != 0) cannot_write(path);
  return concat(path, ".", number, ".incomplete");
}

inline void move_into_place(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) cannot_write(to);
}

/// Readers see the old text or the new. The draft lies beside `near`.
inline void replace_file(const fs::path& path, std::string_view text, const fs::path& near) {
  const fs::path draft = private_name(near);
  try {
    append_to(open_for_appending(draft), draft, text);
    move_into_place(draft, path);
  } catch (const FileError&) {
    unlink(draft.c_str());
    throw;
  }
}

/// An exclusive flock, which the kernel releases if the process dies. It only spares a second download of a file, so
/// nothing is lost where a file system has no locks, or only local ones.
class FileLock {
 public:
  FileLock(const fs::path& path, FunctionRef<void()> while_waiting) : file_(open_for_appending(path)) {
    while (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR)) {
      while_waiting();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

 private:
  Descriptor file_;
};

class ModelCache {
 public:
  ModelCache(const fs::path& root, const std::string& name) {
    if (root.empty()) fail<InvalidArgument>("there is no home folder to download into: set HF_HOME");
    std::string folder = "models--" + name;
    if (const size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
    folder_ = root / folder;
    locks_ = root / ".locks" / folder;
  }

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  [[nodiscard]] fs::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }
  [[nodiscard]] fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// Empty if the revision is unknown.
  [[nodiscard]] std::string commit_of(const std::string& revision) const {
    if (is_hex(revision, 40)) return revision;
    const std::string commit = is_file(ref(revision)) ? trimmed(read_file(ref(revision))) : "";
    return is_hex(commit, 40) ? commit : "";
  }

  /// Writes nothing if nothing changes, so that a read-only cache works.
  void remember(const std::string& revision, const std::string& commit) const {
    if (is_hex(revision, 40) || commit_of(revision) == commit) return;
    create_parent(ref(revision));
    replace_file(ref(revision), commit, folder_ / "ref");
  }

  /// Puts a blob into a snapshot: as a relative link, or as a copy on a file system without links.
  void link(const std::string& etag, const fs::path& file) const {
    create_parent(file);
    const fs::path draft = private_name(folder_ / "link");
    std::error_code error;
    fs::create_symlink(blob(etag).lexically_relative(file.parent_path()), draft, error);
    if (error) fs::copy_file(blob(etag), draft, error);
    if (error) cannot_write(file, error.message());
    move_into_place(draft, file);
  }

 private:
  [[nodiscard]] fs::path ref(const std::string& revision) const { return folder_ / "refs" / revision; }

  fs::path folder_;
  fs::path locks_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
