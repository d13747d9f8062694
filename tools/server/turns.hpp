// Work for the engine's thread, with a model that no scheduler runs.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <utility>

#include "server/failure.hpp"

namespace server {

class Turns {
 public:
  explicit Turns(size_t most_waiting) : most_waiting_(most_waiting) {}

  /// Throws a `Failure` if too many are waiting, or after `stop`. A task that throws ends the server. One that is
  /// `cancelled` may be dropped.
  void add(std::function<void()> task, std::stop_token cancelled = {}) {
    const std::scoped_lock lock(mutex_);
    if (stopped_) throw shutting_down();
    std::erase_if(tasks_, [](const Task& each) { return each.cancelled.stop_requested(); });
    if (tasks_.size() >= most_waiting_) throw Failure(429, "too many requests are waiting", "", "queue_full");
    tasks_.push_back({std::move(task), std::move(cancelled)});
    changed_.notify_one();
  }

  /// Returns after `stop`, once every task has had its turn. A task should then refuse its request.
  void run() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      const std::function<void()> task = std::move(tasks_.front().work);
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  void stop() {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_one();
  }

  [[nodiscard]] size_t waiting() const {
    const std::scoped_lock lock(mutex_);
    return tasks_.size();
  }

  [[nodiscard]] bool stopped() const {
    const std::scoped_lock lock(mutex_);
    return stopped_;
  }

 private:
  struct Task {
    std::function<void()> work;
    std::stop_token cancelled;
  };

  size_t most_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
};

}  // namespace server
