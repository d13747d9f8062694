// Generation for many threads at once: they submit prompts, and one thread runs the engine.
#pragma once

#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "tensorshard/generate/batcher.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// A completion has the same ids and logprobs whatever else runs, whatever is cached, and if it is preempted.
///
/// Every rank constructs one and calls `run`. The options of rank 0 hold, and it alone takes requests.
class Scheduler {
 public:
  /// The engine must outlive the scheduler.
  explicit Scheduler(Engine& engine, const SchedulerOptions& options = {}) : engine_(engine), options_(options) {
    statistics_.cache_positions = backend_of(engine).room().cache_positions;
  }

  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// `run` must have returned, if it was called. What was never run ends as cancelled.
  ~Scheduler() {
    for (detail::Job& job : inbox_) {
      job.finish_reason = FinishReason::cancelled;
      job.deliver();
    }
  }

  /// Queues `options.n` completions of a prompt. Any thread may call this, a callback too. Callbacks but `on_warning`
  /// run on the thread of `run`, and hold up all requests while they do; if one throws, the request's unfinished
  /// completions end with that error. `options.on_completion` is called once for each, however it ends.
  ///
  /// Throws `InvalidArgument` for a prompt or an option that cannot be used, `OutOfMemory` for a prompt that is longer
  /// than the whole cache, `Overloaded` if the queue is full, and `Cancelled` after `stop`.
  std::future<std::vector<Completion>> submit(std::span<const TokenId> prompt, GenerateOptions options = {},
                                              TokenCallback on_token = {}, detail::Detokenizers detokenizers = {}) {
    const ModelInfo& info = engine_.info();
    if (info.rank != 0) detail::fail<InvalidArgument>("only rank 0 takes requests, and this is rank ", info.rank);
    if (options.n > options_.max_waiting)
      detail::fail<InvalidArgument>("n is ", options.n, ", but the queue holds only ", options_.max_waiting);
    const auto request = std::make_shared<Submission>(std::move(options), std::move(on_token), std::move(detokenizers));
    request->client.start(info, 1);
    detail::Jobs jobs = make_jobs(backend_of(engine_), {request, &request->client}, 0, prompt, info.has_encoder);
    auto result = request->result.get_future();

    const std::lock_guard lock(mutex_);
    if (stopped_) detail::fail<Cancelled>("the scheduler has stopped");
    if (const size_t waiting = statistics_.waiting + inbox_.size(); waiting + jobs.size() > options_.max_waiting)
      detail::fail<Overloaded>("the queue is full, with ", waiting, " of ", options_.max_waiting, " places taken");
    inbox_.splice(inbox_.end(), jobs);
    wake_.notify_one();
    return result;
  }

  /// Serves until rank 0 is stopped, by `stop` or by its `token`. No other thread can use the engine meanwhile. If the
  /// engine fails, all requests end with its error, which is then thrown.
  void run(const std::stop_token& token = {}) {
    const auto claim = backend_of(engine_).claim();
    const std::stop_callback on_stop(token, [this] { stop(); });
    SchedulerOptions options = options_;
    backend_of(engine_).broadcast(std::span(&options, 1));
    detail::Batcher batcher(engine_, options);
    try {
      for (bool open = true; open; batcher.deliver()) {
        if (engine_.info().rank == 0) take_inbox(batcher);
        open = batcher.plan();
        publish(batcher);
        if (open) batcher.run();
        publish(batcher);
      }
    } catch (...) {
      backend_of(engine_).abandon(detail::current_cause());
      stop();
      take_inbox(batcher);
      batcher.fail_all();
      publish(batcher);
      batcher.deliver();
      throw;
    }
  }

  /// Cancels all requests, refuses new ones, and lets `run` return after its step. Any thread may call this.
  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    wake_.notify_one();
  }

  /// As of the latest step. Any thread may call this.
  [[nodiscard]] SchedulerStatistics statistics() const {
    const std::lock_guard lock(mutex_);
    SchedulerStatistics now = statistics_;
    now.waiting += inbox_.size();
    return now;
  }

 private:
  /// Its jobs own it, so the result is ready when the last of them is dropped.
  struct Submission {
    Submission(GenerateOptions own_options, TokenCallback callback, detail::Detokenizers text)
        : options(std::move(own_options)), on_token(std::move(callback)), detokenizers(std::move(text)) {}
    Submission(const Submission&) = delete;
    Submission& operator=(const Submission&) = delete;
    ~Submission() { result.set_value(std::move(client.completions)); }

    GenerateOptions options;
    TokenCallback on_token;
    detail::Detokenizers detokenizers;
    detail::Client client{options, on_token, detokenizers};
    std::promise<std::vector<Completion>> result;
  };

  /// Sleeps until there is work.
  void take_inbox(detail::Batcher& batcher) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopped_ || !inbox_.empty() || !batcher.idle(); });
    statistics_.waiting += inbox_.size();
    batcher.add(std::exchange(inbox_, {}));
    if (stopped_) batcher.close();
  }

  void publish(const detail::Batcher& batcher) {
    const SchedulerStatistics now = batcher.statistics();
    const std::lock_guard lock(mutex_);
    statistics_ = now;
  }

  Engine& engine_;
  SchedulerOptions options_;
  mutable std::mutex mutex_;  // For the rest.
  std::condition_variable wake_;
  detail::Jobs inbox_;
  SchedulerStatistics statistics_;
  bool stopped_ = false;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET
