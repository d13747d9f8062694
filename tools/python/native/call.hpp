// Work that runs on threads which never touch Python, and the events by which Python follows it.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace python {

/// An exception as Python raises it. `kind` is the name of its class.
struct Failure : std::exception {
  Failure(std::string kind, std::string message) : kind(std::move(kind)), message(std::move(message)) {}
  /// From the exception that is being handled.
  static Failure current();

  [[nodiscard]] const char* what() const noexcept override { return message.c_str(); }

  std::string kind, message;
};

/// The process that made an object. A forked child has none of its threads, and may have its locks held for ever.
class Owner {
 public:
  [[nodiscard]] bool is_this_process() const { return getpid() == process_; }
  void check() const;

 private:
  pid_t process_ = getpid();
};

/// A file descriptor that becomes readable when it is rung, so that `poll` and asyncio can wait for it.
class Bell {
 public:
  Bell();
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell() { close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void ring() const;
  void clear() const;

 private:
  int descriptor_;
};

struct Outcome {
  std::string json = "null";
  std::vector<float> values{};  ///< For an array, whose shape is in `json`.
};

/// Any thread may use it. An event is a JSON array that starts with its kind, and the last is "result" or "error".
class Call {
 public:
  explicit Call(bool paced = false) : paced_(paced) {}

  void post(std::string_view event);
  /// Posts "print". A paced call then waits until that is acknowledged, or until it is cancelled.
  void print(std::string_view text);
  void acknowledge();
  /// Each message is posted once.
  void warn(std::string_view message);
  void progress(std::string_view task, std::uint64_t done, std::uint64_t total, std::string_view unit,
                std::string_view remark = "");
  /// Only the first of these two counts.
  void finish(Outcome outcome);
  void fail(const Failure& failure);

  void cancel();
  [[nodiscard]] std::stop_token cancelled() const { return stop_.get_token(); }

  /// The events since the last time, with commas between them.
  std::string take();
  /// Once, as soon as there are events to take or it has ended.
  void ring(const std::shared_ptr<Bell>& bell);
  [[nodiscard]] bool has_events() const;
  /// Whether the last event has been posted. So it has, as far as a forked child can tell.
  [[nodiscard]] bool ended() const;
  std::vector<float> take_values();

 private:
  void post(std::string_view event, bool last, std::vector<float> values);

  Owner owner_;
  bool paced_;
  std::stop_source stop_;
  mutable std::mutex mutex_;  // For the rest.
  std::string events_;
  std::vector<float> values_;
  std::set<std::string, std::less<>> warnings_;
  std::weak_ptr<Bell> bell_;
  bool ended_ = false;
  std::uint64_t prints_ = 0, acknowledgements_ = 0;
  std::condition_variable_any acknowledged_;
};

using SharedCall = std::shared_ptr<Call>;

}  // namespace python
