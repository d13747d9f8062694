// A ring of slots into which chunks are read before they are asked for.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/runtime/offload/chunks.hpp"
#include "tensorshard/runtime/offload/scratch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Memory for one chunk, and a thread that fills it. With a thread for each slot, the disk always has a queue.
class ReadSlot {
 public:
  ReadSlot(const ScratchFile& file, std::byte* memory)
      : file_(file), memory_(memory), reader_([this](const std::stop_token& stop) { serve(stop); }) {}

  void request(const Chunk& chunk) {
    const std::lock_guard lock(mutex_);
    wanted_ = &chunk;
    ++requests_;
    changed_.notify_all();
  }

  /// For the last chunk requested.
  const std::byte* wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return served_ == requests_; });
    if (failure_) std::rethrow_exception(failure_);
    return memory_;
  }

 private:
  void serve(const std::stop_token& stop) noexcept {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return served_ != requests_; })) {
      const Chunk* chunk = wanted_;
      const size_t request = requests_;
      lock.unlock();
      std::exception_ptr failure;
      try {
        file_.read(chunk->offset, {memory_, chunk->bytes()});
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      served_ = request;
      failure_ = failure;
      changed_.notify_all();
    }
  }

  const ScratchFile& file_;
  std::byte* memory_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  const Chunk* wanted_ = nullptr;
  size_t requests_ = 0;
  size_t served_ = 0;
  std::exception_ptr failure_;
  std::jthread reader_;
};

/// It expects each chunk to be followed by the one that followed it last time, so it needs to know nothing of layers,
/// and reads on into the next step. A wrong guess costs only time. One thread at a time may use it.
class ReadAhead {
 public:
  ReadAhead(const ScratchFile& file, std::span<const Chunk> chunks, size_t slot_bytes)
      : chunks_(chunks), memory_(read_ahead_chunks * slot_bytes), successor_(chunks.size(), no_chunk) {
    for (size_t at = 0; at < memory_.size(); at += slot_bytes) slots_.emplace_back(file, memory_.data() + at);
  }

  /// Drops all that was read, and starts on `order`, after whose last chunk comes `then`.
  void expect(std::span<const size_t> order, size_t then) {
    for (size_t index = 0; index < order.size(); ++index) {
      successor_[order[index]] = index + 1 < order.size() ? order[index + 1] : then;
    }
    oldest_ = started_;
    next_ = order.empty() ? no_chunk : order.front();
    taken_ = no_chunk;
    fill();
  }

  /// Waits for a chunk, whose bytes then last until the next call.
  const std::byte* take(size_t chunk) {
    if (taken_ != no_chunk && taken_ != chunk) successor_[taken_] = chunk;
    taken_ = chunk;
    while (oldest_ < started_ && requested_[oldest_ % read_ahead_chunks] != chunk) ++oldest_;
    if (oldest_ == started_) next_ = chunk;
    fill();
    return slots_[oldest_ % read_ahead_chunks].wait();
  }

 private:
  void fill() {
    while (next_ != no_chunk && started_ - oldest_ < read_ahead_chunks) {
      const size_t slot = started_++ % read_ahead_chunks;
      requested_[slot] = std::exchange(next_, successor_[next_]);
      slots_[slot].request(chunks_[requested_[slot]]);
    }
  }

  std::span<const Chunk> chunks_;
  Buffer memory_;
  std::deque<ReadSlot> slots_;
  std::array<size_t, read_ahead_chunks> requested_{};
  std::vector<size_t> successor_;
  // Reads are numbered in turn. Those from `oldest_` to `started_` hold a slot.
  size_t oldest_ = 0;
  size_t started_ = 0;
  size_t next_ = no_chunk;
  size_t taken_ = no_chunk;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
