// How ranks talk, in inference and in training: a collective with its type erased, and typed messages on top.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One rank's end. One thread of every rank makes the same calls in the same order; `abort` alone is not collective.
/// The operations mean what they do for `comm::Shm`, and parts count items.
class Exchange {
 public:
  using PartOf = FunctionRef<Range(size_t rank)>;
  using Parts = std::span<const Range>;

  Exchange(size_t own_rank, size_t ranks) : rank_(own_rank), outgoing_(ranks), incoming_(ranks) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] size_t size() const { return incoming_.size(); }

  /// This rank's index among the ranks on its host, and their number.
  [[nodiscard]] virtual size_t host_rank() const = 0;
  [[nodiscard]] virtual size_t host_size() const = 0;

  /// The payload that this rank has sent to others so far, without broadcasts and gathered matrices.
  [[nodiscard]] std::uint64_t bytes_sent() const { return sent_; }

  /// Zeroed memory for a matrix that will be gathered. Ranks of one process all get the same buffer.
  virtual std::shared_ptr<Buffer> allocate(size_t bytes) = 0;

  /// Rank r has written `parts[r]` of `whole`, which lies in a buffer from `allocate`; afterwards every rank sees all
  /// parts. Where the buffer is shared this is only a barrier, so a rank may write to `whole` again only after a later
  /// collective call.
  virtual void gather_matrix(MatrixView<float> whole, std::span<const Block> parts) = 0;

  /// Sums private `values` in place, in rank order, with the same result on every rank.
  void all_reduce(std::span<float> values) {
    sent_ += values.size_bytes() * (size() - 1);
    sum(values);
  }

  /// Each rank gets its part of the sum, in place. The rest of `values` is then of no use.
  void reduce_scatter(std::span<float> values, PartOf part) {
    for (size_t peer = 0; peer < size(); ++peer) {
      incoming_[peer] = in_units(part(peer), 1);
      if (peer != rank_) sent_ += incoming_[peer].size() * sizeof(float);
    }
    sum_parts(values, incoming_);
  }

  template <class T>
  void all_gather(std::span<T> whole, PartOf part) {
    for (size_t peer = 0; peer < size(); ++peer) incoming_[peer] = in_units(part(peer), sizeof(T));
    sent_ += incoming_[rank_].size() * (size() - 1);
    gather_bytes(bytes_of(whole), incoming_);
  }

  /// The `value` of every rank.
  template <class T>
  std::vector<T> all_values(const T& value) {
    std::vector<T> values(size(), value);
    all_gather(std::span(values), [](size_t peer) { return Range{peer, peer + 1}; });
    return values;
  }

  /// The regions that are sent and received must not overlap.
  template <class T>
  void all_to_all(std::span<const T> send, PartOf to, std::span<T> receive, PartOf from) {
    for (size_t peer = 0; peer < size(); ++peer) {
      outgoing_[peer] = in_units(to(peer), sizeof(T));
      incoming_[peer] = in_units(from(peer), sizeof(T));
      if (peer != rank_) sent_ += outgoing_[peer].size();
    }
    swap_bytes(std::as_bytes(send), outgoing_, bytes_of(receive), incoming_);
  }

  template <class T>
  void broadcast(std::span<T> values, size_t root = 0) {
    broadcast_bytes(bytes_of(values), root);
  }

  /// Gives every rank the value of rank 0.
  template <class T>
  void broadcast_value(T& value) {
    broadcast(std::span<T>(&value, 1));
  }

  virtual void barrier() = 0;

  /// Makes the present and future calls of all ranks throw `CommunicationError`, naming this rank and the cause.
  virtual void abort(std::string_view cause) noexcept = 0;

 private:
  virtual void sum(std::span<float> values) = 0;
  virtual void sum_parts(std::span<float> values, Parts parts) = 0;
  virtual void gather_bytes(std::span<std::byte> whole, Parts parts) = 0;
  virtual void swap_bytes(std::span<const std::byte> send, Parts to, std::span<std::byte> receive, Parts from) = 0;
  virtual void broadcast_bytes(std::span<std::byte> bytes, size_t root) = 0;

  template <class T>
  static std::span<std::byte> bytes_of(std::span<T> values) {
    static_assert(std::is_trivially_copyable_v<T>, "a message is plain data");
    return std::as_writable_bytes(values);
  }

  /// An empty part may lie anywhere, even outside its array.
  static Range in_units(Range items, size_t unit) { return items.empty() ? Range{} : scaled(items, unit); }

  size_t rank_;
  std::vector<Range> outgoing_;
  std::vector<Range> incoming_;
  std::uint64_t sent_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
