// Whether a file in the cache is still what the hub sent.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/text/hub/cache.hpp"
#include "tensorshard/text/hub/digest.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

/// The hub's ETags are hashes. A mirror's may be anything.
inline bool is_hash(const std::string& etag) { return is_hex(etag, 40) || is_hex(etag, 64); }

/// A large file is named by its SHA-256, and a small one by its id in git, which is a SHA-1 or a SHA-256.
inline bool has_hash(const fs::path& path, const std::string& etag, FunctionRef<void(std::uint64_t done)> on_read) {
  constexpr std::uint64_t piece = 1U << 20U, largest_in_git = 64 * piece;
  const File file(path);
  const auto matches = [&](Digest::Algorithm algorithm, const std::string& header) {
    Digest digest(algorithm);
    digest.update(header);
    for (std::uint64_t done = 0; done < file.size(); done += piece) {
      on_read(done);
      digest.update(file.read_text(done, std::min(file.size() - done, piece)));
    }
    on_read(file.size());
    return digest.finish() == etag;
  };
  const std::string git_header = concat("blob ", file.size(), '\0');
  if (is_hex(etag, 40)) return matches(Digest::sha1, git_header);
  return matches(Digest::sha256, "") || (file.size() <= largest_in_git && matches(Digest::sha256, git_header));
}

/// Hashing the weights at every load would take too long. So a blob that passed gets a stamp, its size and time of
/// modification, in .verified/ETAG, and is hashed again only when these change.
class Integrity {
 public:
  Integrity(const ModelCache& cache, bool ignore_stamps, const ProgressCallback& on_progress)
      : cache_(cache), ignore_stamps_(ignore_stamps), on_progress_(on_progress) {}

  /// For a file of a snapshot. A copy, unlike a link to a blob, does not tell its hash, and is trusted.
  bool has_sound_file(const fs::path& file) {
    std::error_code no_link;
    const std::string etag = fs::read_symlink(file, no_link).filename();
    return is_file(file) && (no_link || !is_file(cache_.blob(etag)) || has_sound_blob(etag));
  }

  bool has_sound_blob(const std::string& etag) {
    const std::string stamp = stamp_of(etag);
    if (stamp.empty()) return false;
    if (const auto known = verdicts_.find(etag + stamp); known != verdicts_.end()) return known->second;
    return verdicts_[etag + stamp] = check(etag, stamp);
  }

  /// For a blob that has just passed.
  void vouch_for(const std::string& etag) {
    const std::string stamp = stamp_of(etag);
    verdicts_[etag + stamp] = true;
    record(etag, stamp);
  }

 private:
  [[nodiscard]] fs::path stamps() const { return cache_.folder() / ".verified"; }

  /// Empty if there is no such blob.
  [[nodiscard]] std::string stamp_of(const std::string& etag) const {
    std::error_code absent;
    const auto modified = fs::last_write_time(cache_.blob(etag), absent).time_since_epoch().count();
    const std::uint64_t size = fs::file_size(cache_.blob(etag), absent);
    return absent ? "" : concat(size, " ", modified);
  }

  [[nodiscard]] bool can_record() const {
    std::error_code ignored;
    fs::create_directory(stamps(), cache_.folder(), ignored);
    return access(stamps().c_str(), W_OK) == 0;
  }

  void record(const std::string& etag, const std::string& stamp) const {
    try {
      if (can_record()) replace_file(stamps() / etag, stamp, stamps() / etag);
    } catch (const FileError&) {  // A full disk must not keep a sound model from loading.
      return;
    }
  }

  [[nodiscard]] bool check(const std::string& etag, const std::string& stamp) const {
    const fs::path stamp_file = stamps() / etag;
    const std::string recorded = access(stamp_file.c_str(), R_OK) == 0 ? read_file(stamp_file) : "";
    if (!ignore_stamps_ && recorded == stamp) return true;
    // A read-only cache would be hashed at every load, so there only the size counts.
    if (!is_hash(etag) || (!ignore_stamps_ && !can_record()))
      return recorded.empty() || leading_number(recorded) == leading_number(stamp);

    bool sound = false;
    try {
      sound = has_hash(cache_.blob(etag), etag, [&](std::uint64_t done) {
        report(on_progress_, {"checking", done, leading_number(stamp).value_or(0), 1});
      });
    } catch (const FileError&) {
      return false;
    }
    record(etag, sound ? stamp : "damaged");
    return sound;
  }

  const ModelCache& cache_;
  bool ignore_stamps_;
  const ProgressCallback& on_progress_;
  std::map<std::string, bool> verdicts_;  ///< By ETag and stamp.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
