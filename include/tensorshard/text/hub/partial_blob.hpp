// A file on its way into the cache.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/hub/cache.hpp"
#include "tensorshard/text/hub/digest.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

struct RemoteFile {
  std::string name;
  std::string etag;  ///< The SHA-256 of a large file, or git's SHA-1 of a small one. A mirror may use something else.
  std::uint64_t size = 0;
};

/// Grows by appending, hashes as it grows, and outlives the process, so that a later one can go on.
class PartialBlob {
 public:
  PartialBlob(fs::path path, const RemoteFile& remote, FunctionRef<void(std::uint64_t size)> on_rereading)
      : path_(std::move(path)), remote_(remote), file_(open_for_appending(path_)), digest_(new_digest()) {
    const File earlier(path_);
    if (earlier.size() > remote.size) {
      restart();
      return;
    }
    while (size_ < earlier.size()) {
      absorb(earlier.read_text(size_, std::min<std::uint64_t>(earlier.size() - size_, 1U << 20U)));
      on_rereading(size_);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    if (bytes.size() > remote_.size - size_) {
      restart();
      fail<CommunicationError>("the server sent more than the ", remote_.size, " bytes of ", remote_.name,
                               "; try again");
    }
    append_to(file_, path_, bytes);
    absorb(bytes);
  }

  void restart() {
    if (ftruncate(file_.get(), 0) != 0) cannot_write(path_);
    size_ = 0;
    digest_ = new_digest();
  }

  /// For a file of full size: moves it to `blob` if its hash is right, and else empties it.
  bool publish(const fs::path& blob) {
    if ((is_hex(remote_.etag, 40) || is_hex(remote_.etag, 64)) && digest_.finish() != remote_.etag) {
      restart();
      return false;
    }
    if (fsync(file_.get()) != 0) cannot_write(path_);
    move_into_place(path_, blob);
    return true;
  }

 private:
  [[nodiscard]] Digest new_digest() const {
    if (!is_hex(remote_.etag, 40)) return Digest(Digest::sha256);
    Digest digest(Digest::sha1);
    digest.update(concat("blob ", remote_.size, '\0'));
    return digest;
  }

  void absorb(std::string_view bytes) {
    digest_.update(bytes);
    size_ += bytes.size();
  }

  fs::path path_;
  const RemoteFile& remote_;
  Descriptor file_;
  Digest digest_;
  std::uint64_t size_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
