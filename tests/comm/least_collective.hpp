// A user's own collective, with no more than the concept asks for.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "tensorshard/comm/shm.hpp"

namespace scenarios {

struct LeastCollective {
  using Parts = std::span<const tensorshard::Range>;

  tensorshard::comm::Shm& group;

  [[nodiscard]] std::size_t rank() const { return group.rank(); }
  [[nodiscard]] std::size_t size() const { return group.size(); }
  void all_reduce(std::span<float> values) { group.all_reduce(values); }
  void all_gather(std::span<std::byte> whole, Parts parts) { group.all_gather(whole, parts); }
  void broadcast(std::span<std::byte> bytes, std::size_t root) { group.broadcast(bytes, root); }
  void barrier() { group.barrier(); }
  void abort(std::string_view cause) noexcept { group.abort(cause); }
};

}  // namespace scenarios
