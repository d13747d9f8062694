// The output of `generate --input`.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cli/answers.hpp"
#include "cli/report.hpp"

namespace cli {

/// Of the rows that are read but not printed. They bound the memory, however long the file is.
inline constexpr size_t most_open_completions = 1024;

struct OpenRow {
  size_t line = 0;
  std::uint64_t bytes_read = 0;  // Up to its end.
  Json id{};
  std::optional<ts::Turn> turn{};
  std::vector<ts::Completion> completions{};
  std::string error{};
  size_t weight = 1, unfinished = 1;  // In completions.
};

/// Prints rows in the order in which they were opened. Any thread may use it.
class RowPrinter {
 public:
  /// `file_bytes` is 0 for a pipe.
  RowPrinter(const ts::Tokenizer* tokenizer, std::uint64_t file_bytes)
      : tokenizer_(tokenizer), file_bytes_(file_bytes) {}

  /// Waits for room. The row stays where it is until it is printed.
  OpenRow& open(OpenRow row) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return failure_ || open_completions_ + row.weight <= most_open_completions; });
    if (failure_) std::rethrow_exception(failure_);
    open_completions_ += row.weight;
    return rows_.emplace_back(std::move(row));
  }

  void complete(OpenRow& row, const ts::Completion& completion) {
    const std::lock_guard lock(mutex_);
    row.completions[completion.choice] = completion;
    if (!completion.error.empty()) row.error = completion.error;
    --row.unfinished;
    print_finished();
  }

  void refuse(OpenRow& row, const std::string& error) {
    const std::lock_guard lock(mutex_);
    row.completions.clear();
    row.error = error;
    row.unfinished = 0;
    print_finished();
  }

  void warn_once(std::string_view message) {
    const std::lock_guard lock(mutex_);
    constexpr size_t most_warnings = 100;
    if (warnings_.size() < most_warnings && warnings_.emplace(message).second) warn(message);
  }

  /// Waits until all is printed. Throws `unreadable`, if reading ended with that, or else if a row failed.
  void close(const std::exception_ptr& unreadable) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return failure_ || rows_.empty(); });
    hide_bar();
    if (failure_) std::rethrow_exception(failure_);
    if (unreadable) std::rethrow_exception(unreadable);
    if (failed_ > 0) ts::detail::fail<ts::Error>(failed_, " of ", printed_, " rows failed; first, ", first_error_);
  }

 private:
  void print_finished() {
    try {
      for (; !failure_ && !rows_.empty() && rows_.front().unfinished == 0; rows_.pop_front()) print_row(rows_.front());
    } catch (...) {
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }

  void print_row(const OpenRow& row) {
    Json result = Json::object();
    if (!row.id.is_null()) result["id"] = row.id;
    if (!row.completions.empty())
      result.update(result_json(row.completions, row.turn ? &*row.turn : nullptr, tokenizer_));
    if (!row.error.empty()) {
      const std::string error = ts::detail::concat("line ", row.line, ": ", row.error);
      result["error"] = error;
      if (failed_++ == 0) first_error_ = error;
    }
    hide_bar();
    print(json_line(result));
    open_completions_ -= row.weight;
    const double done = file_bytes_ > 0 ? static_cast<double>(row.bytes_read) / static_cast<double>(file_bytes_) : 0;
    show_bar("generating", std::min(done, 1.0), ts::detail::concat(++printed_, " rows"));
  }

  const ts::Tokenizer* tokenizer_;
  std::uint64_t file_bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<OpenRow> rows_;
  size_t open_completions_ = 0, printed_ = 0, failed_ = 0;
  std::string first_error_;
  std::set<std::string, std::less<>> warnings_;
  std::exception_ptr failure_;  // Of the output.
};

}  // namespace cli
