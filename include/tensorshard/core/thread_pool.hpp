// Threads that run parallel regions, together with the thread that asks for one.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tensorshard/core/barrier.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The CPUs on which a thread may run. Binding is best effort: where the system refuses, the thread stays as it was.
class Affinity {
 public:
  Affinity() = default;
  explicit Affinity(const std::vector<int>& cpus) : empty_(cpus.empty()) {
    for (const int cpu : cpus) CPU_SET_S(static_cast<size_t>(cpu), sizeof mask_, mask_.data());
  }

  /// Binds the calling thread, and returns the affinity that undoes it. An empty affinity does nothing.
  Affinity bind() const noexcept {  // NOLINT(modernize-use-nodiscard): a worker never undoes it.
    Affinity before;
    if (empty_ || sched_getaffinity(0, sizeof mask_, before.mask_.data()) != 0) return before;
    before.empty_ = sched_setaffinity(0, sizeof mask_, mask_.data()) != 0;
    return before;
  }

 private:
  std::array<cpu_set_t, 4> mask_{};  // 4096 CPUs.
  bool empty_ = true;
};

class ThreadPool {
 public:
  /// One worker for each list of CPUs. An empty list leaves its worker unpinned.
  explicit ThreadPool(const std::vector<std::vector<int>>& cpus_of_worker) {
    if (cpus_of_worker.empty()) fail<InvalidArgument>("a thread pool needs at least one worker");
    caller_affinity_ = Affinity(cpus_of_worker[0]);
    threads_.reserve(cpus_of_worker.size() - 1);
    try {
      for (size_t worker = 1; worker < cpus_of_worker.size(); ++worker) {
        threads_.emplace_back([this, worker, affinity = Affinity(cpus_of_worker[worker])] {
          affinity.bind();
          serve(worker);
        });
      }
    } catch (const std::exception& error) {
      stop();
      fail<OutOfMemory>("cannot start ", cpus_of_worker.size(), " threads (", error.what(), "): ask for fewer");
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  [[nodiscard]] size_t size() const { return threads_.size() + 1; }

  /// Calls `work(worker)` on every worker, the caller being worker 0, and waits for all. One region at a time.
  /// A worker that throws must first abort whatever the others may wait at. Of several exceptions, a cause is rethrown
  /// rather than a consequence (`BarrierAborted`, or else `CommunicationError`), and the first among equals.
  void run(FunctionRef<void(size_t worker)> work) {
    const Affinity before = caller_affinity_.bind();
    work_ = &work;
    unfinished_.store(threads_.size(), std::memory_order_relaxed);
    ++regions_;
    start_event_.notify_all();
    attempt(0);
    finish_event_.wait([&] { return unfinished_.load() == 0; });
    before.bind();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  enum class Blame : std::uint8_t { barrier, other_rank, cause };

  void serve(size_t worker) {
    for (std::uint64_t served = 0;; ++served) {
      start_event_.wait([&] { return regions_.load() != served; });
      if (work_ == nullptr) return;
      attempt(worker);
      if (--unfinished_ == 0) finish_event_.notify_all();
    }
  }

  void attempt(size_t worker) noexcept {
    try {
      (*work_)(worker);
    } catch (const BarrierAborted&) {
      keep_failure(Blame::barrier);
    } catch (const CommunicationError&) {
      keep_failure(Blame::other_rank);
    } catch (...) {
      keep_failure(Blame::cause);
    }
  }

  void keep_failure(Blame blame) {
    const std::lock_guard lock(failure_mutex_);
    if (failure_ && blame <= blame_) return;
    failure_ = std::current_exception();
    blame_ = blame;
  }

  void stop() noexcept {
    work_ = nullptr;
    ++regions_;
    start_event_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  EventCount start_event_;
  EventCount finish_event_;
  alignas(cache_line_bytes) std::atomic<std::uint64_t> regions_{0};
  const FunctionRef<void(size_t)>* work_ = nullptr;  // Null tells the workers to end.
  alignas(cache_line_bytes) std::atomic<size_t> unfinished_{0};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  Blame blame_ = Blame::barrier;
  Affinity caller_affinity_;
  std::vector<std::thread> threads_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
