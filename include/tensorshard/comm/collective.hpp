// What a model asks of its collective policy.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace comm {

/// The operations mean what they do for `Shm`. A collective whose ranks may share a host should also have
/// `host_rank()` and `host_size()`; without them, each rank sizes its threads as if it had the host to itself.
template <class C>
concept Collective = requires(C& group, std::span<float> values, std::span<std::byte> bytes,
                              std::span<const Range> parts, size_t root, std::string_view cause) {
  { group.rank() } -> std::convertible_to<size_t>;
  { group.size() } -> std::convertible_to<size_t>;
  group.all_reduce(values);
  group.all_gather(bytes, parts);
  group.broadcast(bytes, root);
  group.barrier();
  { group.abort(cause) } noexcept;
};

}  // namespace comm

namespace detail {

/// For `static_assert(check_collective<C>())`, which says in a sentence what a failed constraint says in a page.
template <class C>
consteval bool check_collective() {
  static_assert(comm::Collective<C>,
                "a collective needs rank(), size(), all_reduce(span<float>), all_gather(span<byte>, span<const "
                "Range>), broadcast(span<byte>, root), barrier() and a noexcept abort(string_view)");
  return true;
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
