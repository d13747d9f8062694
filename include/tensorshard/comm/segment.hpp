// Send buffers in memory that several ranks can read, be they threads or processes.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorshard/comm/transport.hpp"
#include "tensorshard/core/wait.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A group's abort flag, with the message of the first failure. It holds no pointer, so processes can share it.
class alignas(cache_line_bytes) AbortFlag {
 public:
  static constexpr size_t longest_message = 1000;

  void set(std::string_view message) noexcept {
    if (!claimed_.exchange(true)) {
      length_ = message.copy(text_.data(), text_.size());
      set_ = true;
    }
    while (!is_set()) sched_yield();
  }

  [[nodiscard]] bool is_set() const { return set_.load(); }
  [[nodiscard]] std::string_view message() const { return {text_.data(), length_}; }

  void check() const {
    if (is_set()) fail<CommunicationError>(message());
  }

 private:
  std::atomic<bool> claimed_{false};
  std::atomic<bool> set_{false};
  size_t length_ = 0;
  std::array<char, longest_message> text_{};
};

/// One member's view of a segment, which holds a common part and two send buffers for each member, used in turn. Two
/// are enough: whoever has posted round n has finished reading round n - 1, and nobody starts n + 1 before all have
/// posted n. The send buffers move on by one member after each use, because lines that a core has just read are the
/// cheapest for it to write.
class Segment {
 public:
  static size_t bytes_needed(size_t members, const SendBufferLayout& layout) {
    return round_up(sizeof(Common), page_bytes) + members * 2 * round_up(layout.bytes, page_bytes);
  }

  /// `memory` is zeroed and aligned to a cache line. Zero is the initial state of all that lies in it.
  Segment(std::byte* memory, size_t member, size_t members, const SendBufferLayout& layout)
      : memory_(memory),
        member_(member),
        members_(members),
        slot_pitch_(layout.slot_pitch),
        pitch_(round_up(layout.bytes, page_bytes)) {}

  /// The bytes that this member should be the first to touch, so that they lie on its NUMA node.
  [[nodiscard]] std::span<std::byte> own_share() const {
    return {member_ == 0 ? memory_ : buffer_of(member_, 0), buffer_of(member_, 1) + pitch_};
  }

  [[nodiscard]] AbortFlag& abort_flag() const { return common().abort_flag; }
  [[nodiscard]] EventCount& event() const { return common().event; }

  [[nodiscard]] std::byte* send_buffer(size_t slot) const { return payload(member_, round_ + 1, slot); }

  void post(const Call& call) {
    header_of(send_buffer(0)) = call;
    ++round_;
    head(member_, round_).round = round_;
    event().notify_all();
  }

  /// Whether `member` has posted the round that this one posted last, or never will.
  [[nodiscard]] bool settled(size_t member) const {
    return has_posted(member) || head(member, round_).left.load() || abort_flag().is_set();
  }

  /// The message of a settled member. `rank` and `peer` name this member and that one in errors.
  [[nodiscard]] const std::byte* receive(size_t member, size_t slot, const Call& call, size_t rank, size_t peer) const {
    if (!has_posted(member)) fail_all(describe_departure(peer));
    const Call& peer_call = header_of(payload(member, round_, 0));
    if (peer_call != call) fail_all(describe_mismatch(rank, call, peer, peer_call));
    return payload(member, round_, slot);
  }

  /// Tells those who would wait for another round from this member that none will come.
  void leave() noexcept {
    head(member_, round_ + 1).left = true;
    event().notify_all();
  }

  void abort(std::string_view message) const noexcept {
    abort_flag().set(message);
    event().notify_all();
  }

  /// Aborts, and throws the group's first failure.
  [[noreturn]] void fail_all(std::string_view message) const {
    abort(message);
    fail<CommunicationError>(abort_flag().message());
  }

 private:
  static constexpr size_t page_bytes = 4096;

  struct Common {
    EventCount event;
    AbortFlag abort_flag;
  };

  struct Head {
    std::atomic<std::uint64_t> round;
    std::atomic<bool> left;
  };
  static_assert(sizeof(Head) + sizeof(Call) <= SendBufferLayout::head_bytes &&
                std::atomic<std::uint64_t>::is_always_lock_free);

  [[nodiscard]] bool has_posted(size_t member) const { return head(member, round_).round.load() == round_; }
  [[nodiscard]] Common& common() const { return *reinterpret_cast<Common*>(memory_); }
  [[nodiscard]] Head& head(size_t member, std::uint64_t round) const {
    return *reinterpret_cast<Head*>(buffer_of(member, round));
  }
  [[nodiscard]] std::byte* buffer_of(size_t member, std::uint64_t round) const {
    return memory_ + round_up(sizeof(Common), page_bytes) + ((2 * member + round) % (2 * members_)) * pitch_;
  }
  [[nodiscard]] std::byte* payload(size_t member, std::uint64_t round, size_t slot) const {
    return buffer_of(member, round) + slot * slot_pitch_ + SendBufferLayout::head_bytes;
  }

  std::byte* memory_;
  size_t member_;
  size_t members_;
  size_t slot_pitch_;
  size_t pitch_;
  std::uint64_t round_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
