// Outboxes in memory that several ranks can read, be they threads or processes.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorshard/comm/transport.hpp"
#include "tensorshard/core/wait.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The first failure reported to a group. Plain memory, so it can be shared.
class alignas(cache_line_bytes) Alarm {
 public:
  static constexpr size_t longest_message = 1000;

  void raise(std::string_view message) noexcept {
    if (!claimed_.exchange(true)) {
      length_ = message.copy(text_.data(), text_.size());
      raised_ = true;
    }
    while (!raised()) sched_yield();
  }

  [[nodiscard]] bool raised() const { return raised_.load(); }
  [[nodiscard]] std::string_view message() const { return {text_.data(), length_}; }

  void check() const {
    if (raised()) fail<CommunicationError>(message());
  }

 private:
  std::atomic<bool> claimed_{false};
  std::atomic<bool> raised_{false};
  size_t length_ = 0;
  std::array<char, longest_message> text_{};
};

/// One member's view of a segment, which holds a common part and two outboxes for each member, used in turn. Two are
/// enough: whoever has posted round n has finished reading round n - 1, and nobody starts n + 1 before all have posted
/// n. The outboxes move on by one member after each use, because lines that a core has just read are the cheapest for
/// it to write.
class Segment {
 public:
  static size_t bytes_needed(size_t members, const OutboxLayout& layout) {
    return round_up(sizeof(Common), page_bytes) + members * 2 * round_up(layout.bytes, page_bytes);
  }

  /// `memory` is zeroed and aligned to a cache line. Zero is the initial state of all that lies in it.
  Segment(std::byte* memory, size_t member, size_t members, const OutboxLayout& layout)
      : memory_(memory),
        member_(member),
        members_(members),
        lane_pitch_(layout.lane_pitch),
        pitch_(round_up(layout.bytes, page_bytes)) {}

  /// The bytes that this member should be the first to touch, so that they lie on its NUMA node.
  [[nodiscard]] std::span<std::byte> own_share() const {
    return {member_ == 0 ? memory_ : box(member_, 0), box(member_, 1) + pitch_};
  }

  [[nodiscard]] Alarm& alarm() const { return common().alarm; }
  [[nodiscard]] Doorbell& bell() const { return common().bell; }

  [[nodiscard]] std::byte* outbox(size_t lane) const { return payload(member_, round_ + 1, lane); }

  void post(const Call& call) {
    call_before(outbox(0)) = call;
    ++round_;
    head(member_, round_).round = round_;
    bell().ring();
  }

  /// Whether `member` has posted the round that this one posted last, or never will.
  [[nodiscard]] bool settled(size_t member) const {
    return has_posted(member) || head(member, round_).left.load() || alarm().raised();
  }

  /// The message of a settled member. `rank` and `peer` are this member's and that one's ranks, for messages.
  [[nodiscard]] const std::byte* receive(size_t member, size_t lane, const Call& call, size_t rank, size_t peer) const {
    if (!has_posted(member)) fail_all(describe_departure(peer));
    const Call& peers = call_before(payload(member, round_, 0));
    if (peers != call) fail_all(describe_mismatch(rank, call, peer, peers));
    return payload(member, round_, lane);
  }

  /// Tells those who would wait for another round from this member that none will come.
  void leave() noexcept {
    head(member_, round_ + 1).left = true;
    bell().ring();
  }

  void abort(std::string_view message) const noexcept {
    alarm().raise(message);
    bell().ring();
  }

  /// Aborts, and throws the group's first failure.
  [[noreturn]] void fail_all(std::string_view message) const {
    abort(message);
    fail<CommunicationError>(alarm().message());
  }

 private:
  static constexpr size_t page_bytes = 4096;

  struct Common {
    Doorbell bell;
    Alarm alarm;
  };

  struct Head {
    std::atomic<std::uint64_t> round;
    std::atomic<bool> left;
  };
  static_assert(sizeof(Head) + sizeof(Call) <= OutboxLayout::head_bytes &&
                std::atomic<std::uint64_t>::is_always_lock_free);

  [[nodiscard]] bool has_posted(size_t member) const { return head(member, round_).round.load() == round_; }
  [[nodiscard]] Common& common() const { return *reinterpret_cast<Common*>(memory_); }
  [[nodiscard]] Head& head(size_t member, std::uint64_t round) const {
    return *reinterpret_cast<Head*>(box(member, round));
  }
  [[nodiscard]] std::byte* box(size_t member, std::uint64_t round) const {
    return memory_ + round_up(sizeof(Common), page_bytes) + ((2 * member + round) % (2 * members_)) * pitch_;
  }
  [[nodiscard]] std::byte* payload(size_t member, std::uint64_t round, size_t lane) const {
    return box(member, round) + lane * lane_pitch_ + OutboxLayout::head_bytes;
  }

  std::byte* memory_;
  size_t member_;
  size_t members_;
  size_t lane_pitch_;
  size_t pitch_;
  std::uint64_t round_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
