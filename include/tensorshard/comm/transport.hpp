// The one step from which every collective is built: each rank leaves a message for each other, and waits for theirs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tensorshard/core/memory.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

enum class Operation : std::uint8_t {
  barrier,
  broadcast,
  all_gather,
  all_to_all,
  all_reduce,
  reduce_scatter,
  allocate,
};

enum class Element : std::uint8_t { bytes, f32, bf16, f16 };

/// The header of each message: which collective its sender is in. Ranks compare it to detect mismatched calls.
struct Call {
  Operation operation = Operation::barrier;
  Element element = Element::bytes;
  std::uint64_t count = 0;
  std::uint64_t layout = 0;  ///< The root, or a hash of the parts.

  friend bool operator==(const Call&, const Call&) = default;
};

inline std::string describe(const Call& call) {
  static constexpr std::array operations{"barrier",    "broadcast",      "all_gather", "all_to_all",
                                         "all_reduce", "reduce_scatter", "allocate"};
  static constexpr std::array elements{" bytes", " f32 values", " bf16 values", " f16 values"};
  const char* name = operations[static_cast<size_t>(call.operation)];
  if (call.count == 0) return name;
  return concat(name, " of ", call.count, elements[static_cast<size_t>(call.element)]);
}

inline std::string describe_mismatch(size_t rank, const Call& call, size_t peer, const Call& peer_call) {
  const std::string what = describe(call);
  const std::string other = describe(peer_call);
  return concat("rank ", peer, " called ", other, what == other ? " with other parts or another root," : "",
                " while rank ", rank, " called ", what, ": all ranks must make the same calls in the same order");
}

inline std::string describe_failure(size_t rank, std::string_view cause) {
  return concat("rank ", rank, " failed: ", cause);
}

inline std::string describe_departure(size_t rank) {
  return concat("rank ", rank, " left the group while others still needed it");
}

/// A message's call lies just before it, so that the two can be sent as one message.
inline Call& header_of(std::byte* message) { return *reinterpret_cast<Call*>(message - sizeof(Call)); }

/// A rank's index and the number of ranks, in its group and on its host.
struct RankInfo {
  size_t rank = 0;
  size_t size = 1;
  size_t host_rank = 0;
  size_t host_size = 1;
};

/// A send buffer holds one message for everybody, or is cut into a slot for each rank. A message starts with a cache
/// line that is reserved for the transport.
struct SendBufferLayout {
  static constexpr size_t head_bytes = cache_line_bytes;

  size_t slot_pitch;
  size_t bytes;

  explicit SendBufferLayout(size_t ranks)
      : slot_pitch(head_bytes + std::max<size_t>(4096, round_down(preferred_bytes(ranks) / ranks, cache_line_bytes))),
        bytes(slot_pitch * ranks) {}

  /// A message that has left its writer's level 2 cache is quicker to read, but all must fit a container's /dev/shm.
  static size_t preferred_bytes(size_t ranks) {
    return std::max((size_t{2} << 20U) / std::max<size_t>(ranks, 2), size_t{256} << 10U);
  }

  [[nodiscard]] size_t slot_capacity() const { return slot_pitch - head_bytes; }
  [[nodiscard]] size_t capacity() const { return bytes / slot_pitch * slot_capacity(); }
};

/// The lengths of the messages in a send buffer: `bytes` for everybody in slot 0 and beyond, or, if given,
/// `slot_bytes[r]` for rank r in slot r.
struct MessageSizes {
  size_t bytes = 0;
  std::span<const size_t> slot_bytes{};

  [[nodiscard]] size_t slot_for(size_t rank) const { return slot_bytes.empty() ? 0 : rank; }
  [[nodiscard]] size_t bytes_for(size_t rank) const { return slot_bytes.empty() ? bytes : slot_bytes[rank]; }
};

class Transport {
 public:
  explicit Transport(RankInfo info) : rank_info(info), layout(info.size) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Where to write the next round's message. The messages of the last round stay readable meanwhile.
  /// Throws after a failure, when a slow rank may still be reading what lies there.
  [[nodiscard]] virtual std::byte* send_buffer(size_t slot) = 0;

  /// Sends the send buffer and waits for all ranks. `received[r]` is then rank r's message, for every other rank.
  virtual void send_receive(const Call& call, const MessageSizes& sizes, std::span<const std::byte*> received) = 0;

  /// Makes `send_receive` throw `message` on all ranks. Any thread may call it.
  virtual void abort(std::string_view message) noexcept = 0;

  /// The same buffer on all ranks if they share an address space, or else null.
  virtual std::shared_ptr<Buffer> share(size_t /*bytes*/) { return nullptr; }

  const RankInfo rank_info;
  const SendBufferLayout layout;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
