// The collective for ranks that are threads of one process.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/comm/collective.hpp"
#include "tensorshard/comm/group.hpp"
#include "tensorshard/comm/segment.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

class ThreadTransport final : public Transport {
 public:
  /// What the ranks of a group own together.
  struct Shared {
    explicit Shared(size_t ranks) : memory(Segment::bytes_needed(ranks, SendBufferLayout(ranks))) {}

    Buffer memory;
    std::shared_ptr<Buffer> published;
  };

  ThreadTransport(std::shared_ptr<Shared> shared, size_t rank, size_t size)
      : Transport({rank, size, rank, size}),
        shared_(std::move(shared)),
        segment_(shared_->memory.data(), rank, size, layout) {}
  ~ThreadTransport() override { segment_.leave(); }

  std::byte* send_buffer(size_t slot) override {
    segment_.abort_flag().check();
    return segment_.send_buffer(slot);
  }

  void send_receive(const Call& call, const MessageSizes& sizes, std::span<const std::byte*> received) override {
    segment_.abort_flag().check();
    if (rank_info.size == 1) return;
    segment_.post(call);
    for (size_t peer = 0; peer < rank_info.size; ++peer) {
      if (peer == rank_info.rank) continue;
      segment_.event().wait([&] { return segment_.settled(peer); });
      received[peer] = segment_.receive(peer, sizes.slot_for(rank_info.rank), call, rank_info.rank, peer);
    }
  }

  void abort(std::string_view message) noexcept override { segment_.abort(message); }

  std::shared_ptr<Buffer> share(size_t bytes) override {
    std::vector<const std::byte*> received(rank_info.size);
    const Call call{Operation::allocate, Element::bytes, bytes};
    if (rank_info.rank == 0) shared_->published = std::make_shared<Buffer>(bytes);
    send_receive(call, {}, received);
    std::shared_ptr<Buffer> buffer = shared_->published;
    send_receive(call, {}, received);
    if (rank_info.rank == 0) shared_->published = nullptr;
    return buffer;
  }

 private:
  std::shared_ptr<Shared> shared_;
  alignas(cache_line_bytes) Segment segment_;  // Written in every round, so kept off the other ranks' lines.
};

}  // namespace detail

namespace comm {

/// One end of a group of threads. Destroying it fails the calls that would otherwise wait for it for ever.
class Shm final : public detail::Group {
 public:
  /// The ends of a new group, by rank. Give each to one thread.
  static std::vector<Shm> create(size_t ranks) {
    if (ranks == 0) detail::fail<InvalidArgument>("a group needs at least one rank");
    const auto shared = std::make_shared<detail::ThreadTransport::Shared>(ranks);
    std::vector<Shm> ends;
    ends.reserve(ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      ends.push_back(Shm(std::make_unique<detail::ThreadTransport>(shared, rank, ranks)));
    }
    return ends;
  }

 private:
  using Group::Group;
};

}  // namespace comm
}}  // namespace tensorshard::TENSORSHARD_TARGET
