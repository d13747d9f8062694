// Collectives among all ranks, or among those that hold the same experts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/train/link.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The ranks that hold a parameter. All ranks make each call at once, each within its own replicas.
struct ProcessGroup {
  Range ranks;        ///< Empty where this rank has nothing in that place, and only keeps in step.
  size_t widest = 1;  ///< The size of the largest of those circles.
};

class Peers {
 public:
  using PartOf = FunctionRef<Range(size_t rank)>;

  explicit Peers(Link& link)
      : rank(link.basics->rank()), size(link.basics->size()), link_(link), outgoing_(size), incoming_(size) {}

  [[nodiscard]] ProcessGroup everyone() const { return {{0, size}, size}; }

  /// The payload that this rank has sent to others so far.
  [[nodiscard]] std::uint64_t bytes_sent() const { return sent_; }

  /// For a few numbers.
  void all_reduce(std::span<float> values) {
    sent_ += values.size_bytes() * (size - 1);
    link_.basics->all_reduce(values);
  }

  template <class Plain>
  void follow_leader(Plain& value) {
    link_.basics->broadcast(std::as_writable_bytes(std::span(&value, 1)), 0);
  }

  /// Parts count items, here and below. The regions that are sent and received must not overlap.
  template <class T>
  void all_to_all(std::span<const T> send, PartOf to, std::span<T> receive, PartOf from) {
    for (size_t peer = 0; peer < size; ++peer) {
      outgoing_[peer] = in_bytes<T>(to(peer));
      incoming_[peer] = in_bytes<T>(from(peer));
      if (peer != rank) sent_ += outgoing_[peer].size();
    }
    link_.all_to_all(std::as_bytes(send), outgoing_, std::as_writable_bytes(receive), incoming_);
  }

  template <class T>
  void all_gather(std::span<T> whole, const ProcessGroup& replicas, PartOf part) {
    if (replicas.widest == 1) return;
    if (replicas.widest < size) {
      const auto is_partner = [&](size_t peer) { return peer != rank && replicas.ranks.contains(peer); };
      return all_to_all<T>(
          whole, [&](size_t peer) { return is_partner(peer) ? part(rank) : Range{}; }, whole,
          [&](size_t peer) { return is_partner(peer) ? part(peer) : Range{}; });
    }
    for (size_t peer = 0; peer < size; ++peer) incoming_[peer] = in_bytes<T>(part(peer));
    sent_ += incoming_[rank].size() * (size - 1);
    link_.all_gather(std::as_writable_bytes(whole), incoming_);
  }

  /// Each rank gets its part of the sum, in place. The rest of `values` is then of no use.
  void reduce_scatter(std::span<float> values, const ProcessGroup& replicas, PartOf part) {
    if (replicas.widest == 1) return;
    if (replicas.widest < size) {
      for (size_t shift = 1; shift < replicas.widest; ++shift) add_from_partner(values, replicas.ranks, shift, part);
      return;
    }
    for (size_t peer = 0; peer < size; ++peer) {
      incoming_[peer] = in_bytes<std::byte>(part(peer));
      if (peer != rank) sent_ += incoming_[peer].size() * sizeof(float);
    }
    link_.reduce_scatter(values, incoming_);
  }

  const size_t rank;
  const size_t size;

 private:
  /// An empty part may lie anywhere, even outside its array.
  template <class T>
  static Range in_bytes(Range items) {
    return items.empty() ? Range{} : scaled(items, sizeof(T));
  }

  /// Each rank of a replicas sends to the one `shift` places on.
  void add_from_partner(std::span<float> values, Range ranks, size_t shift, PartOf part) {
    const bool takes_part = shift < ranks.size();
    const auto follows = [&](size_t later, size_t earlier) {
      return takes_part && ranks.contains(later) && ranks.contains(earlier) &&
             (later + ranks.size() - earlier) % ranks.size() == shift;
    };
    const Range own = takes_part ? part(rank) : Range{};
    addend_.resize(own.size());
    all_to_all<float>(
        values, [&](size_t peer) { return follows(peer, rank) ? part(peer) : Range{}; }, addend_,
        [&](size_t peer) { return Range{0, follows(rank, peer) ? own.size() : 0}; });
    for (const size_t index : indices(own)) values[index] += addend_[index - own.first];
  }

  Link& link_;
  std::vector<Range> outgoing_;
  std::vector<Range> incoming_;
  std::vector<float> addend_;
  std::uint64_t sent_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
