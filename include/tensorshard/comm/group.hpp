// The operations that `Single`, `Shm`, `Mpi` and `Hybrid` all offer.
#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <new>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorshard/comm/algorithms.hpp"
#include "tensorshard/core/scalar.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class Array>
using ItemOf = std::remove_reference_t<decltype(*std::data(std::declval<Array&>()))>;

/// A span, vector or array of plain values.
template <class Array>
concept PlainArray = std::ranges::contiguous_range<Array> && std::is_trivially_copyable_v<ItemOf<Array>>;

template <class Array>
concept WritableArray = PlainArray<Array> && !std::is_const_v<ItemOf<Array>>;

template <class Array>
concept SummableArray =
    PlainArray<Array> && (std::same_as<ItemOf<Array>, float> || std::same_as<ItemOf<Array>, BFloat16> ||
                          std::same_as<ItemOf<Array>, Float16>);

/// One rank's end of a group. All ranks make the same calls in the same order, each from one thread at a time; ranks
/// that differ get a `CommunicationError`. `parts` has a range of items for each rank, and any may be empty.
class Group {
 public:
  [[nodiscard]] size_t rank() const { return rank_info().rank; }
  [[nodiscard]] size_t size() const { return rank_info().size; }
  /// This rank's index among the ranks on its host, and their number.
  [[nodiscard]] size_t host_rank() const { return rank_info().host_rank; }
  [[nodiscard]] size_t host_size() const { return rank_info().host_size; }

  /// Sums `values` in place: in float32, in rank order, rounded once. Every rank gets the same bits.
  template <SummableArray Array>
  void all_reduce(Array&& values) {
    algorithms_.all_reduce(reduce_buffer(std::span(values)));
  }

  /// As `all_reduce`, but rank r gets only `parts[r]` of the sum. Its other values stay as they were.
  template <SummableArray Array>
  void reduce_scatter(Array&& values, std::span<const Range> parts) {
    const ReduceBuffer all = reduce_buffer(std::span(values));
    const Call call{Operation::reduce_scatter, all.element, all.count, check_parts(parts, all.count)};
    algorithms_.reduce_scatter(call, all, [&](size_t rank) { return all.patch(parts[rank]); });
  }

  /// Rank r has filled `parts[r]` of `whole`; afterwards every rank has all parts.
  template <WritableArray Array>
  void all_gather(Array&& whole, std::span<const Range> parts) {
    const std::span items(whole);
    const Call call{Operation::all_gather, Element::bytes, items.size_bytes(), check_parts(parts, items.size())};
    algorithms_.gather(call, [&](size_t rank) { return patch(items, parts[rank]); });
  }

  /// `send_parts[r]` of `send` goes to rank r, and what rank r sends here lands in `receive_parts[r]` of `receive`.
  /// The two arrays must not overlap.
  template <PlainArray Send, WritableArray Receive>
    requires std::same_as<const ItemOf<Send>, const ItemOf<Receive>>
  void all_to_all(const Send& send, std::span<const Range> send_parts, Receive&& receive,
                  std::span<const Range> receive_parts) {
    check_parts(send_parts, std::size(send));
    check_parts(receive_parts, std::size(receive));
    algorithms_.all_to_all([&](size_t rank) { return patch(std::span(send), send_parts[rank]); },
                           [&](size_t rank) { return patch(std::span(receive), receive_parts[rank]); });
  }

  template <WritableArray Array>
  void broadcast(Array&& values, size_t root) {
    if (root >= size()) reject(concat("cannot broadcast from rank ", root, " in a group of ", size()));
    const Patch all = as_patch(std::as_writable_bytes(std::span(values)));
    algorithms_.gather({Operation::broadcast, Element::bytes, all.columns, root},
                       [&](size_t rank) { return rank == root ? all : Patch{}; });
  }

  void barrier() { algorithms_.barrier({}); }

  /// Makes the present and future calls of all ranks throw `CommunicationError`, naming this rank and the cause.
  /// It is not collective, and any thread may call it.
  void abort(std::string_view cause) noexcept {
    try {
      algorithms_.transport().abort(describe_failure(rank(), cause));
    } catch (const std::bad_alloc&) {
      algorithms_.transport().abort(cause);
    }
  }

 protected:
  explicit Group(std::unique_ptr<Transport> transport) : algorithms_(std::move(transport)) {}

 private:
  friend class GroupExchange;

  template <class T, size_t Extent>
  static ReduceBuffer reduce_buffer(std::span<T, Extent> values) {
    constexpr Element element = std::same_as<T, float>      ? Element::f32
                                : std::same_as<T, BFloat16> ? Element::bf16
                                                            : Element::f16;
    return {reinterpret_cast<std::byte*>(values.data()), values.size(), element, sizeof(T), add_in_order<T>};
  }

  /// The patch of a constant array is only ever read.
  template <class T, size_t Extent>
  static Patch patch(std::span<T, Extent> items, Range part) {
    const auto bytes = std::as_bytes(items.subspan(part.first, part.size()));
    return as_patch(std::span(const_cast<std::byte*>(bytes.data()), bytes.size()));
  }

  [[nodiscard]] const RankInfo& rank_info() const { return algorithms_.transport().rank_info; }

  /// Checks that each rank has a part inside an array of `count` items, and returns a hash of the parts.
  std::uint64_t check_parts(std::span<const Range> parts, size_t count) {
    if (parts.size() != size()) reject(concat("a group of ", size(), " ranks needs as many parts, not ", parts.size()));
    std::uint64_t hash = 0;
    for (const Range part : parts) {
      if (part.first > part.last || part.last > count) {
        reject(concat("the part [", part.first, ", ", part.last, ") is not inside an array of ", count));
      }
      hash = mix(hash, part);
    }
    return hash;
  }

  /// Aborts the group before it throws, because the other ranks may already be waiting in the call.
  [[noreturn]] void reject(const std::string& reason) {
    abort(reason);
    fail<InvalidArgument>(reason);
  }

  Algorithms algorithms_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
