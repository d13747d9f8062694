// The collectives, written once in rounds of messages. A message longer than an outbox takes several rounds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/comm/pieces.hpp"
#include "tensorshard/comm/transport.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// An array to be summed, with its type erased.
struct Addends {
  std::byte* data;
  size_t count;
  Element element;
  size_t element_bytes;
  void (*add)(std::span<const std::byte* const> terms, size_t count, std::byte* result, std::byte* copy);

  [[nodiscard]] Patch patch(Range range) const {
    return as_patch(std::span(data + range.first * element_bytes, range.size() * element_bytes));
  }
};

/// Folds a range into a `Call::layout`.
constexpr std::uint64_t mix(std::uint64_t hash, Range range) {
  constexpr std::uint64_t odd = 0x9E37'79B9'7F4A'7C15;
  return ((hash + range.first) * odd + range.last) * odd;
}

class Algorithms {
 public:
  using PatchOf = FunctionRef<Patch(size_t rank)>;

  explicit Algorithms(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)),
        rank_(transport_->rank_info.rank),
        size_(transport_->rank_info.size),
        inbox_(size_),
        lane_bytes_(size_) {}

  [[nodiscard]] Transport& transport() const { return *transport_; }

  void barrier(const Call& call) { transport_->deliver(call, {}, inbox_); }

  /// Copies each rank's patch to the same patch on all others.
  void gather(const Call& call, PatchOf patch_of) {
    in_windows(longest(patch_of), transport_->layout.capacity(), [&](Range window) {
      send_to_all(call, patch_of(rank_), window);
      for_each_peer([&](size_t peer) { unpack(inbox_[peer], window, patch_of(peer)); });
    });
  }

  /// Sums each rank's patch of `values` on that rank.
  void reduce_scatter(const Call& call, const Addends& values, PatchOf patch_of) {
    in_windows(longest(patch_of), transport_->layout.lane_capacity(), [&](Range window) {
      send_to_each(call, patch_of, window);
      add_inbox(values, patch_of(rank_), window);
    });
  }

  void all_reduce(const Addends& values) {
    const Call call{Operation::all_reduce, values.element, values.count};
    const Patch all = values.patch({0, values.count});
    // Low latency: one round, in which every rank reads and adds everything.
    if (packed_bytes(all) * (size_ - 1) <= one_round_bytes) {
      const Range window{0, packed_bytes(all)};
      send_to_all(call, all, window);
      add_inbox(values, all, window);
      return;
    }
    // Bandwidth: each rank adds one slice and hands it round, a stretch at a time so that it is still in the cache.
    const Range lane{0, transport_->layout.lane_capacity()};
    in_windows(values.count, size_ * lane.size() / values.element_bytes, [&](Range window) {
      const size_t stretch = std::min(window.last, values.count) - window.first;
      const auto slice = [&](size_t rank) {
        return values.patch(shifted(even_part(stretch, size_, rank), window.first));
      };
      send_to_each(call, slice, lane);
      add_inbox(values, slice(rank_), lane, transport_->outbox(0));
      transport_->deliver(call, {.bytes = packed_bytes(slice(rank_))}, inbox_);
      for_each_peer([&](size_t peer) { unpack(inbox_[peer], lane, slice(peer)); });
    });
  }

  /// Copies `outgoing(r)` on this rank to `incoming(this rank)` on rank r.
  void all_to_all(PatchOf outgoing, PatchOf incoming) {
    const Call call{Operation::all_to_all};
    const size_t most = agree_on_lengths(call, outgoing, incoming);
    const Patch kept = outgoing(rank_);
    pack(kept, {0, packed_bytes(kept)}, incoming(rank_).data);
    in_windows(most, transport_->layout.lane_capacity(), [&](Range window) {
      send_to_each(call, outgoing, window);
      for_each_peer([&](size_t peer) { unpack(inbox_[peer], window, incoming(peer)); });
    });
  }

 private:
  static constexpr size_t one_round_bytes = size_t{64} << 10U;

  /// At least once, so that even an empty call is compared with those of the other ranks.
  template <class Visit>
  static void in_windows(size_t length, size_t step, const Visit& visit) {
    for (size_t first = 0; first == 0 || first < length; first += step) visit(Range{first, first + step});
  }

  template <class Visit>
  void for_each_peer(const Visit& visit) const {
    for (size_t peer = rank_ + 1; peer < size_; ++peer) visit(peer);
    for (size_t peer = 0; peer < rank_; ++peer) visit(peer);
  }

  static size_t bytes_inside(const Patch& patch, Range window) {
    return intersect(window, {0, packed_bytes(patch)}).size();
  }

  [[nodiscard]] size_t longest(PatchOf patch_of) const {
    size_t bytes = 0;
    for (size_t rank = 0; rank < size_; ++rank) bytes = std::max(bytes, packed_bytes(patch_of(rank)));
    return bytes;
  }

  void send_to_all(const Call& call, const Patch& patch, Range window) {
    if (size_ > 1) pack(patch, window, transport_->outbox(0));
    transport_->deliver(call, {.bytes = bytes_inside(patch, window)}, inbox_);
  }

  void send_to_each(const Call& call, PatchOf patch_of, Range window) {
    for_each_peer([&](size_t peer) {
      const Patch patch = patch_of(peer);
      pack(patch, window, transport_->outbox(peer));
      lane_bytes_[peer] = bytes_inside(patch, window);
    });
    transport_->deliver(call, {.lane_bytes = lane_bytes_}, inbox_);
  }

  void add_inbox(const Addends& values, const Patch& own, Range window, std::byte* copy = nullptr) {
    const size_t bytes = bytes_inside(own, window);
    if (bytes == 0 || size_ == 1) return;
    inbox_[rank_] = own.data + window.first;
    values.add(inbox_, bytes / values.element_bytes, own.data + window.first, copy);
  }

  /// Checks that what each rank sends is what its receiver expects, and returns the longest message of any rank.
  size_t agree_on_lengths(const Call& call, PatchOf outgoing, PatchOf incoming) {
    struct Lengths {
      size_t yours;
      size_t longest;
    };
    size_t most = longest(outgoing);
    for (size_t rank = 0; rank < size_; ++rank) {
      const Lengths lengths{packed_bytes(outgoing(rank)), most};
      std::memcpy(transport_->outbox(rank), &lengths, sizeof lengths);
      lane_bytes_[rank] = sizeof lengths;
    }
    inbox_[rank_] = transport_->outbox(rank_);
    transport_->deliver(call, {.lane_bytes = lane_bytes_}, inbox_);
    for (size_t rank = 0; rank < size_; ++rank) {
      Lengths lengths{};
      std::memcpy(&lengths, inbox_[rank], sizeof lengths);
      if (const size_t expected = packed_bytes(incoming(rank)); lengths.yours != expected) {
        const std::string message = concat("in all_to_all, rank ", rank, " sends ", lengths.yours, " bytes to rank ",
                                           rank_, ", which expects ", expected);
        transport_->abort(message);
        fail<CommunicationError>(message);
      }
      most = std::max(most, lengths.longest);
    }
    return most;
  }

  std::unique_ptr<Transport> transport_;
  size_t rank_;
  size_t size_;
  std::vector<const std::byte*> inbox_;
  std::vector<size_t> lane_bytes_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
