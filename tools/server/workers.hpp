// Threads for what would hold up the connections: parsing, rendering, tokenising and compiling schemas.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace server {

class Workers {
 public:
  Workers(std::size_t threads, std::size_t most_waiting) : most_waiting_(most_waiting) {
    while (threads_.size() < threads) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// False if too many are waiting. The task must not throw.
  bool add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (tasks_.size() >= most_waiting_) return false;
    tasks_.push_back(std::move(task));
    added_.notify_one();
    return true;
  }

  /// Returns when all tasks are done.
  void join() { threads_.clear(); }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (added_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
  }

  std::size_t most_waiting_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace server
