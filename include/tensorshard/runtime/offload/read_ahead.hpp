// A thread that reads chunks into a ring of slots before they are asked for.
#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/runtime/offload/chunks.hpp"
#include "tensorshard/runtime/offload/scratch_file.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// It expects each chunk to be followed by the one that followed it last time, so it needs to know nothing of layers,
/// and reads on into the next step. A wrong guess costs only time.
class ReadAhead {
 public:
  ReadAhead(const ScratchFile& file, std::span<const Chunk> chunks, size_t slot_bytes)
      : file_(file),
        chunks_(chunks),
        slot_bytes_(slot_bytes),
        slots_(read_ahead_chunks * slot_bytes),
        successor_(chunks.size(), no_chunk),
        reader_([this] { serve(); }) {}
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  ~ReadAhead() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    reader_.join();
  }

  /// Drops all that was read, and starts on `order`, after whose last chunk comes `then`.
  void expect(std::span<const size_t> order, size_t then) {
    const std::lock_guard lock(mutex_);
    for (size_t index = 0; index < order.size(); ++index) {
      successor_[order[index]] = index + 1 < order.size() ? order[index + 1] : then;
    }
    oldest_ = started_;
    next_ = order.empty() ? no_chunk : order.front();
    taken_ = no_chunk;
    changed_.notify_all();
  }

  /// Waits for a chunk, whose bytes then last until the next call.
  const std::byte* take(size_t chunk) {
    std::unique_lock lock(mutex_);
    if (taken_ != no_chunk && taken_ != chunk) successor_[taken_] = chunk;
    taken_ = chunk;
    while (oldest_ < started_ && held_[oldest_ % read_ahead_chunks] != chunk) ++oldest_;
    if (oldest_ == started_) next_ = chunk;
    changed_.notify_all();
    changed_.wait(lock, [&] { return finished_ > oldest_ || failure_; });
    if (failure_) std::rethrow_exception(failure_);
    return slot(oldest_);
  }

 private:
  [[nodiscard]] std::byte* slot(size_t turn) const { return slots_.data() + turn % read_ahead_chunks * slot_bytes_; }

  void serve() noexcept {
    std::unique_lock lock(mutex_);
    while (!failure_) {
      changed_.wait(lock, [&] { return stopping_ || (next_ != no_chunk && started_ - oldest_ < read_ahead_chunks); });
      if (stopping_) return;
      const size_t turn = started_++;
      const size_t chunk = held_[turn % read_ahead_chunks] = std::exchange(next_, successor_[next_]);
      lock.unlock();
      std::exception_ptr failure;
      try {
        file_.read(chunks_[chunk].offset, {slot(turn), chunks_[chunk].bytes()});
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      failure_ = failure;
      finished_ = started_;
      changed_.notify_all();
    }
  }

  const ScratchFile& file_;
  std::span<const Chunk> chunks_;
  size_t slot_bytes_;
  Buffer slots_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<size_t> successor_;
  std::array<size_t, read_ahead_chunks> held_{};  // The chunk in each slot.
  // Reads are numbered in turn. Those from `oldest_` to `started_` hold a slot.
  size_t oldest_ = 0;
  size_t started_ = 0;
  size_t finished_ = 0;
  size_t next_ = no_chunk;
  size_t taken_ = no_chunk;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::thread reader_;
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail
