// Work for the engine's thread, with a model that no scheduler runs.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#include "server/failure.hpp"

namespace server {

class Turns {
 public:
  explicit Turns(size_t most_waiting) : most_waiting_(most_waiting) {}

  /// Throws a `Failure` if too many are waiting, or after `stop`. A task that throws ends the server.
  void add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (stopped_) throw shutting_down();
    if (tasks_.size() >= most_waiting_) throw Failure(429, "too many requests are waiting", "", "queue_full");
    tasks_.push_back(std::move(task));
    changed_.notify_one();
  }

  /// Returns after `stop`, once every task has had its turn. A task should then refuse its request.
  void run() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      const std::function<void()> task = std::move(tasks_.front());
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

  [[nodiscard]] bool stopped() const {
    const std::scoped_lock lock(mutex_);
    return stopped_;
  }

 private:
  size_t most_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
};

}  // namespace server
