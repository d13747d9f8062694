// A file on its way into the cache.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/output_file.hpp"
#include "tensorshard/text/hub/cache.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

/// The largest number if there is no such file.
inline std::uint64_t size_of(const fs::path& path) {
  std::error_code ignored;
  return fs::file_size(path, ignored);
}

struct Draft {
  fs::path path;
  std::uint64_t size = 0;
};

/// The unfinished downloads of a blob, whether or not their processes still run. The longest is first.
inline std::vector<Draft> drafts_of(const fs::path& blob) {
  std::vector<Draft> drafts;
  if (!is_folder(blob.parent_path())) return drafts;
  for (const std::string& name : list_folder(blob.parent_path())) {
    if (!name.starts_with(concat(blob.filename(), ".")) || !name.ends_with(".incomplete")) continue;
    std::error_code gone;
    const std::uint64_t size = fs::file_size(blob.parent_path() / name, gone);
    if (!gone) drafts.push_back({blob.parent_path() / name, size});
  }
  std::ranges::sort(drafts, std::ranges::greater(), &Draft::size);
  return drafts;
}

/// A draft that only this object ever writes to, because on Lustre, GPFS and some NFS a lock binds only one host. It
/// starts as a copy of the longest earlier draft, and outlives the process, so that a later one can do the same.
class PartialBlob {
 public:
  explicit PartialBlob(fs::path blob)
      : blob_(std::move(blob)),
        path_(private_name(blob_)),
        earlier_(drafts_of(blob_)),
        file_(open_for_appending(path_)) {}
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;

  ~PartialBlob() {
    for (const Draft& draft : earlier_) {
      const bool superseded = finished_ || draft.size <= size_;
      if (superseded && size_of(draft.path) == draft.size) unlink(draft.path.c_str());
    }
    if (finished_ || size_ == 0) unlink(path_.c_str());
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void resume(std::uint64_t most_bytes, FunctionRef<void()> on_copying) {
    const auto best = std::ranges::find_if(earlier_, [&](const Draft& draft) { return draft.size <= most_bytes; });
    if (best == earlier_.end()) return;
    const Descriptor source(::open(best->path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
    std::string piece(size_t{1} << 20U, '\0');
    while (size_ < best->size) {
      const ssize_t count =
          ::read(source.get(), piece.data(), std::min<std::uint64_t>(piece.size(), best->size - size_));
      if (count <= 0) return;  // The server has the rest.
      append(std::string_view(piece).substr(0, static_cast<size_t>(count)));
      on_copying();
    }
    // Its writer is gone by now, and killed downloads must not pile up.
    std::error_code gone;
    if (fs::last_write_time(best->path, gone) < fs::file_time_type::clock::now() - std::chrono::minutes(15))
      unlink(best->path.c_str());
  }

  void append(std::string_view bytes) {
    require_allowed_size(path_.native(), size_ + bytes.size());
    append_to(file_, path_, bytes);
    size_ += bytes.size();
  }

  void restart() {
    if (ftruncate(file_.get(), 0) != 0) cannot_write(path_);
    size_ = 0;
  }

  void publish() {
    if (fsync(file_.get()) != 0) cannot_write(path_);
    move_into_place(path_, blob_);
    finished_ = true;
  }

  /// Another process has published the blob.
  void discard() { finished_ = true; }

 private:
  fs::path blob_;
  fs::path path_;
  std::vector<Draft> earlier_;  ///< Those that have not grown when this one ends are taken to be abandoned.
  Descriptor file_;
  std::uint64_t size_ = 0;
  bool finished_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
