// The collectives, written once in rounds of messages. A message longer than a send buffer takes several rounds.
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

/// The array of a reduction, with its element type erased.
struct ReduceBuffer {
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

  /// An all-reduce takes one round if a rank receives no more than this.
  static constexpr size_t one_round_bytes = size_t{64} << 10U;

  explicit Algorithms(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)),
        rank_(transport_->rank_info.rank),
        size_(transport_->rank_info.size),
        received_(size_),
        slot_bytes_(size_) {}

  [[nodiscard]] Transport& transport() const { return *transport_; }

  void barrier(const Call& call) { transport_->send_receive(call, {}, received_); }

  /// Copies each rank's patch to the same patch on all others.
  void gather(const Call& call, PatchOf patch_of) {
    for_each_chunk(longest(patch_of), transport_->layout.capacity(), [&](Range chunk) {
      send_to_all(call, patch_of(rank_), chunk);
      for_each_peer([&](size_t peer) { unpack(received_[peer], chunk, patch_of(peer)); });
    });
  }

  /// Sums each rank's patch of `values` on that rank.
  void reduce_scatter(const Call& call, const ReduceBuffer& values, PatchOf patch_of) {
    for_each_chunk(longest(patch_of), transport_->layout.slot_capacity(), [&](Range chunk) {
      send_to_each(call, patch_of, chunk);
      add_received(values, patch_of(rank_), chunk);
    });
  }

  void all_reduce(const ReduceBuffer& values) {
    const Call call{Operation::all_reduce, values.element, values.count};
    const Patch all = values.patch({0, values.count});
    // Low latency: one round, in which every rank reads and adds everything.
    if (packed_bytes(all) * (size_ - 1) <= one_round_bytes) {
      const Range chunk{0, packed_bytes(all)};
      send_to_all(call, all, chunk);
      add_received(values, all, chunk);
      return;
    }
    // Bandwidth: each rank adds one slice and all-gathers it, chunk by chunk to stay in the cache.
    const Range slot{0, transport_->layout.slot_capacity()};
    for_each_chunk(values.count, size_ * slot.size() / values.element_bytes, [&](Range chunk) {
      const size_t count = std::min(chunk.last, values.count) - chunk.first;
      const auto slice = [&](size_t rank) { return values.patch(shifted(even_part(count, size_, rank), chunk.first)); };
      send_to_each(call, slice, slot);
      add_received(values, slice(rank_), slot, transport_->send_buffer(0));
      transport_->send_receive(call, {.bytes = packed_bytes(slice(rank_))}, received_);
      for_each_peer([&](size_t peer) { unpack(received_[peer], slot, slice(peer)); });
    });
  }

  /// Copies `outgoing(r)` on this rank to `incoming(this rank)` on rank r.
  void all_to_all(PatchOf outgoing, PatchOf incoming) {
    const Call call{Operation::all_to_all};
    const size_t most = agree_on_lengths(call, outgoing, incoming);
    const Patch kept = outgoing(rank_);
    pack(kept, {0, packed_bytes(kept)}, incoming(rank_).data);
    for_each_chunk(most, transport_->layout.slot_capacity(), [&](Range chunk) {
      send_to_each(call, outgoing, chunk);
      for_each_peer([&](size_t peer) { unpack(received_[peer], chunk, incoming(peer)); });
    });
  }

 private:
  /// Visits [0, length) in chunks of `step`. It visits at least one, so that even an empty call is compared with those
  /// of the other ranks.
  template <class Visit>
  static void for_each_chunk(size_t length, size_t step, const Visit& visit) {
    for (size_t first = 0; first == 0 || first < length; first += step) visit(Range{first, first + step});
  }

  template <class Visit>
  void for_each_peer(const Visit& visit) const {
    for (size_t peer = rank_ + 1; peer < size_; ++peer) visit(peer);
    for (size_t peer = 0; peer < rank_; ++peer) visit(peer);
  }

  static size_t bytes_inside(const Patch& patch, Range chunk) {
    return intersect(chunk, {0, packed_bytes(patch)}).size();
  }

  [[nodiscard]] size_t longest(PatchOf patch_of) const {
    size_t bytes = 0;
    for (size_t rank = 0; rank < size_; ++rank) bytes = std::max(bytes, packed_bytes(patch_of(rank)));
    return bytes;
  }

  void send_to_all(const Call& call, const Patch& patch, Range chunk) {
    if (size_ > 1) pack(patch, chunk, transport_->send_buffer(0));
    transport_->send_receive(call, {.bytes = bytes_inside(patch, chunk)}, received_);
  }

  void send_to_each(const Call& call, PatchOf patch_of, Range chunk) {
    for_each_peer([&](size_t peer) {
      const Patch patch = patch_of(peer);
      pack(patch, chunk, transport_->send_buffer(peer));
      slot_bytes_[peer] = bytes_inside(patch, chunk);
    });
    transport_->send_receive(call, {.slot_bytes = slot_bytes_}, received_);
  }

  void add_received(const ReduceBuffer& values, const Patch& own, Range chunk, std::byte* copy = nullptr) {
    const size_t bytes = bytes_inside(own, chunk);
    if (bytes == 0 || size_ == 1) return;
    received_[rank_] = own.data + chunk.first;
    values.add(received_, bytes / values.element_bytes, own.data + chunk.first, copy);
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
      std::memcpy(transport_->send_buffer(rank), &lengths, sizeof lengths);
      slot_bytes_[rank] = sizeof lengths;
    }
    received_[rank_] = transport_->send_buffer(rank_);
    transport_->send_receive(call, {.slot_bytes = slot_bytes_}, received_);
    for (size_t rank = 0; rank < size_; ++rank) {
      Lengths lengths{};
      std::memcpy(&lengths, received_[rank], sizeof lengths);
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
  std::vector<const std::byte*> received_;
  std::vector<size_t> slot_bytes_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
