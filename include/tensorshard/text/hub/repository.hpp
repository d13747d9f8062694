// One model on the hub: listing its files and bringing them into the cache.
#pragma once

#include <chrono>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tensorshard/text/hub/integrity.hpp"
#include "tensorshard/text/hub/options.hpp"
#include "tensorshard/text/hub/partial_blob.hpp"
#include "tensorshard/text/hub/refusal.hpp"
#include "tensorshard/text/hub/selection.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

class Repository {
 public:
  /// `cache_serves` tells whether the caller can do without the hub, which is then not waited for.
  Repository(const Environment& environment, std::string name, const HubOptions& options, const ModelCache& cache,
             Integrity& integrity, FunctionRef<bool()> cache_serves)
      : environment_(environment),
        name_(std::move(name)),
        options_(options),
        cache_(cache),
        integrity_(integrity),
        cache_serves_(cache_serves),
        http_(environment) {
    find_commit();
  }

  [[nodiscard]] const std::string& commit() const { return commit_; }

  /// Without a listing, each name costs a request.
  bool has(const std::string& file) {
    if (const auto known = files_.find(file); known != files_.end()) return known->second;
    if (listed_) return false;
    if (is_file(cache_.snapshot(commit_) / file)) return true;
    const Reply reply = head(commit_, file);
    if (!reply.ok() && reply.status != 404) give_up(reply, file);
    return files_[file] = reply.ok();
  }

  /// Sorted, and as far as a listing tells.
  [[nodiscard]] FileNames files() const {
    FileNames names;
    for (const auto& [name, exists] : files_) {
      if (exists && stays_inside(name)) names.push_back(name);
    }
    return names;
  }

  /// Completes the snapshot with these files, in order. All calls make up one job in the progress reports.
  void fetch(const FileNames& names) {
    const fs::path snapshot = cache_.snapshot(commit_);
    std::vector<RemoteFile> wanted;
    for (const std::string& name : names) {
      if (!has(name)) fail<FileError>(name_, " has no ", name, " at commit ", commit_);
      if (is_file(snapshot / name)) {
        if (integrity_.has_sound_file(snapshot / name)) continue;
        warn(concat(snapshot / name, " is not what the hub sent, so it is fetched again"));
      }
      wanted.push_back(describe(name));
    }
    progress_.files += wanted.size();
    for (const RemoteFile& file : wanted) progress_.bytes_total += file.size.value_or(0);
    for (const RemoteFile& file : wanted) {
      fetch_blob(file);
      cache_.link(file.etag, snapshot / file.name);
      const std::uint64_t size = size_of(cache_.blob(file.etag));
      progress_.bytes_total += size - file.size.value_or(0);
      progress_.bytes_done += size;
      report_progress(0);
    }
  }

 private:
  static constexpr unsigned most_retries = 7;        ///< In a row without progress: 24 seconds of pauses.
  static constexpr unsigned most_blind_retries = 2;  ///< Before any answer, when there may be no network at all.
  static constexpr double longest_pause = 600;       ///< The hub's rate limits have windows of five minutes.
  static constexpr std::uint64_t largest_plain_file = 50'000'000'000;  ///< The hub serves larger ones only by Xet.

  struct RemoteFile {
    std::string name;
    std::string etag;
    std::optional<std::uint64_t> size;  ///< A mirror may not tell.

    [[nodiscard]] std::uint64_t most_bytes() const { return size.value_or(std::numeric_limits<std::uint64_t>::max()); }
  };

  void warn(const std::string& message) const { report(options_.on_warning, message); }

  void report_progress(std::uint64_t of_this_file) {
    of_this_file_ = of_this_file;
    Progress now = progress_;
    now.bytes_done += of_this_file;
    now.bytes_total = std::max(now.bytes_total, now.bytes_done);
    report(options_.on_progress, now);
  }

  /// Returns false at once if another try is not worth it.
  bool wait_to_retry(const Reply& reply, unsigned failures, const std::string& subject) {
    const bool blind = commit_.empty() && reply.status == 0;
    const double pause = pause_after(reply, failures);
    if (!reply.worth_retrying() || failures > (blind ? most_blind_retries : most_retries)) return false;
    if (pause > longest_pause || ((commit_.empty() || pause >= 1) && cache_serves_())) return false;
    if (pause >= 1) warn(concat(explain(reply, environment_, subject), "; trying again in ", pause, " s"));
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(pause);
    while (std::chrono::steady_clock::now() < end) {
      report_progress(of_this_file_);  // The callback may cancel.
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    return true;
  }

  Reply with_retries(const std::string& subject, FunctionRef<Reply()> request) {
    for (unsigned failures = 1;; ++failures) {
      Reply reply = request();
      if (reply.ok() || !wait_to_retry(reply, failures, subject)) return reply;
    }
  }

  [[nodiscard]] std::string subject_of(const std::string& file) const { return concat(file, " of ", name_); }

  [[noreturn]] void give_up(const Reply& reply, const std::string& file) const {
    fail<CommunicationError>(explain(reply, environment_, subject_of(file)),
                             reply.worth_retrying() ? "; run again to resume" : "");
  }

  [[nodiscard]] std::string url_of(const std::string& revision, const std::string& file) const {
    std::string url = concat(environment_.endpoint, "/", name_, "/resolve/", http_.escape(revision));
    for (const fs::path& part : fs::path(file)) url += "/" + http_.escape(part);
    return url;
  }

  Reply head(const std::string& revision, const std::string& file) {
    return with_retries(subject_of(file),
                        [&] { return http_.head(url_of(revision, file), [](const Reply&, std::string_view) {}); });
  }

  void find_commit() {
    const std::string url =
        concat(environment_.endpoint, "/api/models/", name_, "/revision/", http_.escape(options_.revision));
    const std::string subject = concat(name_, " at revision ", options_.revision);
    std::string body;
    Reply reply = with_retries(subject, [&] {
      body.clear();
      return http_.get(url, 0, [&](const Reply&, std::string_view part) {
        if (body.append(part).size() > max_document_bytes) fail<CommunicationError>(url, " sends a reply without end");
      });
    });
    listed_ = reply.ok() && read_listing(url, body);
    if (listed_) return;
    if (!reply.worth_retrying() && !reply.headers.contains("x-error-code")) {  // Perhaps a mirror that has only files.
      reply = head(options_.revision, "config.json");
      commit_ = reply.header("x-repo-commit");
    }
    if (!reply.ok()) fail<CommunicationError>(explain(reply, environment_, subject));
    if (!is_hex(commit_, 40)) fail<CommunicationError>(url, " does not answer with a commit and its files");
  }

  bool read_listing(const std::string& url, const std::string& body) {
    try {
      const nlohmann::json listing = parse_json(body, url);
      if (!is_hex(listing.at("sha").get<std::string>(), 40)) return false;
      for (const nlohmann::json& file : listing.at("siblings")) files_[file.at("rfilename").get<std::string>()] = true;
      commit_ = listing.at("sha").get<std::string>();
      return true;
    } catch (const FileError&) {  // Such as the log-in page of a hotel's network.
      return false;
    } catch (const nlohmann::json::exception&) {
      return false;
    }
  }

  RemoteFile describe(const std::string& name) {
    const Reply reply = head(commit_, name);
    if (!reply.ok()) give_up(reply, name);
    const auto either = [&](const char* best, const char* other) {
      return reply.header(reply.headers.contains(best) ? best : other);
    };
    const std::string quoted = either("x-linked-etag", "etag");
    const std::string etag = trimmed(quoted.substr(quoted.starts_with("W/") ? 2 : 0), "\"");
    if (!is_plain_name(etag, 0))
      fail<CommunicationError>(environment_.endpoint, " gives no usable ETag for ", subject_of(name));
    const auto size = leading_number(either("x-linked-size", "content-length"));
    return {name, etag, size == 0U ? std::nullopt : size};  // Some servers give the length of their reply to HEAD.
  }

  void fetch_blob(const RemoteFile& file) {
    const fs::path blob = cache_.blob(file.etag);
    const auto arrived = [&] {
      return (!file.size || size_of(blob) == file.size) && integrity_.has_sound_blob(file.etag);
    };
    if (arrived()) return;
    const FileLock lock(cache_.lock(file.etag), [&] {
      const std::vector<Draft> drafts = drafts_of(blob);
      report_progress(drafts.empty() ? 0 : std::min(drafts[0].size, file.most_bytes()));
    });
    if (arrived()) return;
    PartialBlob partial(blob);
    try {
      receive(partial, file);
      if (!arrived()) {  // Replacing what another host has published would disturb its readers.
        partial.publish();
        integrity_.vouch_for(file.etag);
      }
    } catch (const FileError&) {
      if (!arrived()) throw;  // Else another host finished first, and took this draft for an abandoned one.
    }
    partial.discard();
  }

  void receive(PartialBlob& partial, const RemoteFile& file) {
    partial.resume(file.most_bytes(), [&] { report_progress(partial.size()); });
    for (int round = 0; round < 2; ++round) {  // What an earlier run left may have been the damaged part.
      complete(partial, file);
      if (!is_hash(file.etag)) return;
      if (has_hash(partial.path(), file.etag, [&](std::uint64_t) { report_progress(partial.size()); })) return;
      partial.restart();
    }
    fail<CommunicationError>(subject_of(file.name), " arrived twice with a hash other than ", file.etag,
                             "; try again later");
  }

  Reply get_rest(PartialBlob& partial, const RemoteFile& file) {
    bool started = false;
    return http_.get(url_of(commit_, file.name), partial.size(), [&](const Reply& reply, std::string_view part) {
      if (!part.empty() && !std::exchange(started, true) && reply.status != 206) partial.restart();
      if (part.size() > file.most_bytes() - partial.size()) {
        partial.restart();
        fail<CommunicationError>("the server sent more than the ", file.most_bytes(), " bytes of ", file.name,
                                 "; try again");
      }
      partial.append(part);
      report_progress(partial.size());
    });
  }

  void complete(PartialBlob& partial, const RemoteFile& file) {
    std::uint64_t furthest = partial.size();
    for (unsigned failures = 0; partial.size() != file.size;) {
      Reply reply = get_rest(partial, file);
      if (file.size ? partial.size() == file.size : reply.ok()) return;
      if (reply.status == 416) partial.restart();
      if (reply.status == 416 || reply.ok()) reply.failure = "the reply ended early";
      failures = partial.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, partial.size());
      if (wait_to_retry(reply, failures, subject_of(file.name))) continue;
      if (file.size <= largest_plain_file) give_up(reply, file.name);
      fail<CommunicationError>(explain(reply, environment_, subject_of(file.name)),
                               "; the hub serves a file above 50 GB only through Xet: `hf download ", name_,
                               "` brings it into the same cache");
    }
  }

  const Environment& environment_;
  std::string name_;
  const HubOptions& options_;
  const ModelCache& cache_;
  Integrity& integrity_;
  FunctionRef<bool()> cache_serves_;
  HttpClient http_;
  std::string commit_;
  bool listed_ = false;
  std::map<std::string, bool> files_;         ///< Whether each exists.
  Progress progress_{.task = "downloading"};  ///< Up to the start of the current file.
  std::uint64_t of_this_file_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
