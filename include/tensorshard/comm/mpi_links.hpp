// Point-to-point MPI messages, for the ranks with which no memory is shared.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/comm/mpi_session.hpp"
#include "tensorshard/comm/segment.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A link carries one message a round, and ends with a close message that says why no more will come. No message is
/// longer than a send buffer, so MPI's 32-bit counts set no limit. Trouble goes to the segment's abort flag; nothing
/// here throws.
class Links {
 public:
  Links(Communicator group, const std::vector<size_t>& peers, const Segment& segment, const SendBufferLayout& layout)
      : group_(std::move(group)),
        segment_(segment),
        requests_(peers.size() * kinds, MPI_REQUEST_NULL),
        finished_(requests_.size()),
        statuses_(requests_.size()) {
    for (const size_t peer : peers) links_.push_back({peer, Buffer(layout.bytes)});
  }

  /// Starts to send the segment's next send buffer, and to receive.
  void start_round(const Call& call, const MessageSizes& sizes) {
    for (size_t link = 0; link < links_.size(); ++link) receive(link);
    for (const Link& link : links_) header_of(segment_.send_buffer(sizes.slot_for(link.peer))) = call;
    for (size_t link = 0; link < links_.size(); ++link) {
      const size_t peer = links_[link].peer;
      send(link, Kind::message, &header_of(segment_.send_buffer(sizes.slot_for(peer))),
           sizeof(Call) + sizes.bytes_for(peer));
    }
  }

  /// Lets MPI make progress, and tells whether all that was started has finished.
  bool poll() {
    if (pending_ == 0) return true;
    int count = 0;
    const int status =
        MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, finished_.data(), statuses_.data());
    if (status != MPI_SUCCESS && status != MPI_ERR_IN_STATUS) {
      segment_.abort(concat("MPI failed on rank ", group_.rank(), ": ", mpi_error_text(status)));
      return false;
    }
    for (size_t i = 0; static_cast<int>(i) < count; ++i) {
      const auto request = static_cast<size_t>(finished_[i]);
      Link& link = links_[request / kinds];
      --pending_;
      if (status != MPI_SUCCESS && !succeeded(link, statuses_[i].MPI_ERROR)) continue;
      if (request % kinds != Kind::incoming || statuses_[i].MPI_TAG != Kind::close) continue;
      link.closed = true;
      if (!draining_) segment_.abort(reinterpret_cast<const char*>(&header_of(link.message())));
    }
    return pending_ == 0;
  }

  /// Drives MPI's progress engine, so that the program's own messages move while this rank waits.
  void progress() const {
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, group_.handle(), &found, MPI_STATUS_IGNORE);
  }

  /// Hands out the messages of a finished round.
  void collect(const Call& call, size_t rank, std::span<const std::byte*> received) const {
    for (const Link& link : links_) {
      const Call& peer_call = header_of(link.message());
      if (link.closed) segment_.fail_all(describe_departure(link.peer));
      if (peer_call != call) segment_.fail_all(describe_mismatch(rank, call, link.peer, peer_call));
      received[link.peer] = link.message();
    }
  }

  /// Tells every peer why no more messages will come. Only the first call has an effect.
  void send_close(std::string_view reason) {
    if (close_reason_[0] != '\0') return;
    const size_t length = reason.copy(close_reason_.data(), close_reason_.size() - 1);
    for (size_t link = 0; link < links_.size(); ++link) send(link, Kind::close, close_reason_.data(), length + 1);
  }

  /// Discards messages, and tells whether all close messages are sent and received, so that no request is pending.
  bool drain() {
    draining_ = true;
    for (size_t link = 0; link < links_.size(); ++link) {
      if (!links_[link].closed && requests_[link * kinds + Kind::incoming] == MPI_REQUEST_NULL) receive(link);
    }
    return poll() && std::ranges::all_of(links_, &Link::closed);
  }

 private:
  /// A link's requests. The last two are also the tags of their messages.
  enum Kind : std::uint8_t { incoming, message, close, kinds };

  struct Link {
    size_t peer;
    Buffer received;
    bool closed = false;

    [[nodiscard]] std::byte* message() const { return received.data() + SendBufferLayout::head_bytes; }
  };

  void receive(size_t index) {
    Link& link = links_[index];
    const auto room = static_cast<int>(link.received.size() - SendBufferLayout::head_bytes + sizeof(Call));
    const int status = MPI_Irecv(&header_of(link.message()), room, MPI_BYTE, static_cast<int>(link.peer), MPI_ANY_TAG,
                                 group_.handle(), &requests_[index * kinds + Kind::incoming]);
    if (succeeded(link, status)) ++pending_;
  }

  void send(size_t index, Kind kind, const void* message, size_t bytes) {
    Link& link = links_[index];
    const int status = MPI_Isend(message, static_cast<int>(bytes), MPI_BYTE, static_cast<int>(link.peer), kind,
                                 group_.handle(), &requests_[index * kinds + kind]);
    if (succeeded(link, status)) ++pending_;
  }

  bool succeeded(Link& link, int status) const {
    if (status == MPI_SUCCESS) return true;
    link.closed = true;
    segment_.abort(concat("rank ", group_.rank(), " lost contact with rank ", link.peer, ": ", mpi_error_text(status)));
    return false;
  }

  Communicator group_;
  const Segment& segment_;
  std::vector<Link> links_;
  std::vector<MPI_Request> requests_;
  std::vector<int> finished_;
  std::vector<MPI_Status> statuses_;
  std::array<char, AbortFlag::longest_message + 1> close_reason_{};
  size_t pending_ = 0;
  bool draining_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
