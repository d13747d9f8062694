// One model on the hub: listing its files and bringing them into the cache.
#pragma once

#include <chrono>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/text/hub/http.hpp"
#include "tensorshard/text/hub/partial_blob.hpp"
#include "tensorshard/text/hub/selection.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::hub {

class Repository {
 public:
  /// Asks the hub which commit `revision` is, and what files it has.
  Repository(const Environment& environment, std::string name, const std::string& revision, const ModelCache& cache,
             const ProgressCallback& on_progress)
      : environment_(environment),
        name_(std::move(name)),
        cache_(cache),
        on_progress_(on_progress),
        http_(environment) {
    std::string body;
    const std::string url = concat(environment.endpoint, "/api/models/", name_, "/revision/", http_.escape(revision));
    const Reply reply = http_.get(url, 0, [&](const Reply&, std::string_view part) {
      if (body.append(part).size() > max_document_bytes) fail<CommunicationError>(url, " sends a reply without end");
    });
    if (!reply.ok()) fail<CommunicationError>(explain(reply, concat(name_, " at revision ", revision)));
    read_listing(url, body);
  }

  [[nodiscard]] const std::string& commit() const { return commit_; }
  [[nodiscard]] bool has(const std::string& file) const { return files_.contains(file); }

  /// Completes the snapshot with these files, as one job in the progress reports.
  void fetch(const FileNames& names) {
    const fs::path snapshot = cache_.snapshot(commit_);
    std::vector<RemoteFile> wanted;
    for (const std::string& name : names) {
      if (!has(name)) fail<FileError>(name_, " has no ", name, " at commit ", commit_);
      if (!is_file(snapshot / name)) wanted.push_back(describe(name));
    }
    progress_ = {.task = "downloading", .files = wanted.size()};
    for (const RemoteFile& file : wanted) progress_.bytes_total += file.size;
    for (const RemoteFile& file : wanted) {
      fetch_blob(file);
      cache_.link(file.etag, snapshot / file.name);
      report_progress(file.size);
      progress_.bytes_done += file.size;
    }
  }

 private:
  static constexpr int attempts = 3;  ///< Consecutive requests without progress before giving up.

  static void pause_after(int failures) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100 * failures * failures));
  }

  void read_listing(const std::string& url, const std::string& body) {
    try {
      const nlohmann::json listing = parse_json(body, url);
      commit_ = listing.at("sha").get<std::string>();
      for (const nlohmann::json& file : listing.at("siblings")) files_.insert(file.at("rfilename").get<std::string>());
    } catch (const FileError&) {  // Such as the log-in page of a hotel's network.
      commit_.clear();
    } catch (const nlohmann::json::exception&) {
      commit_.clear();
    }
    if (!is_hex(commit_, 40)) fail<CommunicationError>(url, " does not answer with a commit and its files");
  }

  [[nodiscard]] std::string explain(const Reply& reply, const std::string& subject) const {
    if (!reply.failure.empty())
      return concat("cannot reach ", environment_.endpoint, " for ", subject, " (", reply.failure, ")");
    std::string answer = concat(environment_.endpoint, " answers HTTP ", reply.status, " for ", subject);
    if (reply.status != 401 && reply.status != 403 && reply.status != 404) return answer;
    return concat(answer, " (check the spelling; a private or gated model needs ",
                  environment_.token.empty() ? "a token in HF_TOKEN" : "an HF_TOKEN with access", ")");
  }

  [[noreturn]] void give_up(const Reply& reply, const std::string& file) const {
    fail<CommunicationError>(explain(reply, concat(file, " of ", name_)),
                             reply.worth_retrying() ? "; run again to resume" : "");
  }

  [[nodiscard]] std::string url_of(const std::string& file) const {
    std::string url = concat(environment_.endpoint, "/", name_, "/resolve/", commit_);
    for (const fs::path& part : fs::path(file)) url += "/" + http_.escape(part);
    return url;
  }

  void report_progress(std::uint64_t of_this_file) const {
    Progress now = progress_;
    now.bytes_done += of_this_file;
    report(on_progress_, now);
  }

  RemoteFile describe(const std::string& name) {
    Reply reply;
    for (int failures = 0; !(reply = http_.head(url_of(name), [](const Reply&, std::string_view) {})).ok();
         pause_after(failures)) {
      if (!reply.worth_retrying() || ++failures == attempts) give_up(reply, name);
    }
    const auto either = [&](const char* best, const char* other) {
      return reply.header(reply.headers.contains(best) ? best : other);
    };
    const std::string quoted = either("x-linked-etag", "etag");
    const std::string etag = trimmed(quoted.substr(quoted.starts_with("W/") ? 2 : 0), "\"");
    const auto size = leading_number(either("x-linked-size", "content-length"));
    if (!size || !is_plain_name(etag, 0)) {
      fail<CommunicationError>(environment_.endpoint, " gives no usable ETag and size for ", name, " of ", name_);
    }
    return {name, etag, *size};
  }

  void fetch_blob(const RemoteFile& file) {
    const fs::path blob = cache_.blob(file.etag);
    const fs::path shared_draft = concat(blob, ".incomplete");
    const auto size_of = [](const fs::path& path) {
      std::error_code ignored;
      return fs::file_size(path, ignored);  // The largest number if there is no such file.
    };
    if (size_of(blob) == file.size) return;
    const FileLock lock(cache_.lock(file.etag), [&] {
      const std::uint64_t theirs = size_of(shared_draft);
      report_progress(theirs <= file.size ? theirs : 0);
    });
    if (size_of(blob) == file.size) return;
    PartialBlob partial(lock.held() ? shared_draft : private_name(blob), file,
                        [&](std::uint64_t size) { report_progress(size); });
    for (int round = 0; round < 2; ++round) {  // What an earlier run left may have been the damaged part.
      complete(partial, file);
      if (partial.publish(blob)) return;
    }
    fail<CommunicationError>(file.name, " of ", name_, " arrived twice with a hash other than ", file.etag,
                             "; try again later");
  }

  void complete(PartialBlob& partial, const RemoteFile& file) {
    std::uint64_t furthest = partial.size();
    for (int failures = 0; partial.size() < file.size; pause_after(failures)) {
      bool started = false;
      Reply reply = http_.get(url_of(file.name), partial.size(), [&](const Reply& head, std::string_view part) {
        if (!part.empty() && !std::exchange(started, true) && head.status != 206) partial.restart();
        partial.append(part);
        report_progress(partial.size());
      });
      if (partial.size() == file.size) return;
      if (reply.ok()) reply.failure = "the reply ended early";
      failures = partial.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, partial.size());
      if (!reply.worth_retrying() || failures == attempts) give_up(reply, file.name);
    }
  }

  const Environment& environment_;
  std::string name_;
  const ModelCache& cache_;
  const ProgressCallback& on_progress_;
  HttpClient http_;
  std::string commit_;
  std::set<std::string> files_;
  Progress progress_;  ///< Up to the start of the current file.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::hub
