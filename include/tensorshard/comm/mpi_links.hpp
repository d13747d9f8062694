// Messages as MPI messages, for the ranks with which no memory is shared.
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

/// A link carries one message a round, and ends with a farewell that says why no more will come. No message is longer
/// than an outbox, so MPI's 32-bit counts set no limit. Trouble goes to the segment's alarm; nothing here throws.
class Links {
 public:
  Links(Communicator group, const std::vector<size_t>& peers, const Segment& segment, const OutboxLayout& layout)
      : group_(std::move(group)),
        segment_(segment),
        requests_(peers.size() * kinds, MPI_REQUEST_NULL),
        finished_(requests_.size()),
        statuses_(requests_.size()) {
    for (const size_t peer : peers) links_.push_back({peer, Buffer(layout.bytes)});
  }

  /// Starts to send the segment's next outbox, and to receive.
  void start_round(const Call& call, const Messages& messages) {
    for (size_t link = 0; link < links_.size(); ++link) receive(link);
    for (const Link& link : links_) call_before(segment_.outbox(messages.lane_for(link.peer))) = call;
    for (size_t link = 0; link < links_.size(); ++link) {
      const size_t peer = links_[link].peer;
      send(link, Kind::message, &call_before(segment_.outbox(messages.lane_for(peer))),
           sizeof(Call) + messages.bytes_for(peer));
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
      if (request % kinds != Kind::incoming || statuses_[i].MPI_TAG != Kind::farewell) continue;
      link.closed = true;
      if (!draining_) segment_.abort(reinterpret_cast<const char*>(&call_before(link.message())));
    }
    return pending_ == 0;
  }

  /// MPI moves the program's own messages only while it is being called.
  void nudge() const {
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, group_.handle(), &found, MPI_STATUS_IGNORE);
  }

  /// Hands out the messages of a finished round.
  void collect(const Call& call, size_t rank, std::span<const std::byte*> inbox) const {
    for (const Link& link : links_) {
      const Call& peers = call_before(link.message());
      if (link.closed) segment_.fail_all(describe_departure(link.peer));
      if (peers != call) segment_.fail_all(describe_mismatch(rank, call, link.peer, peers));
      inbox[link.peer] = link.message();
    }
  }

  /// Only the first farewell is sent.
  void say_farewell(std::string_view reason) {
    if (farewell_[0] != '\0') return;
    const size_t length = reason.copy(farewell_.data(), farewell_.size() - 1);
    for (size_t link = 0; link < links_.size(); ++link) send(link, Kind::farewell, farewell_.data(), length + 1);
  }

  /// Discards messages, and tells whether every farewell has come and gone, so that MPI holds nothing of ours.
  bool drain() {
    draining_ = true;
    for (size_t link = 0; link < links_.size(); ++link) {
      if (!links_[link].closed && requests_[link * kinds + Kind::incoming] == MPI_REQUEST_NULL) receive(link);
    }
    return poll() && std::ranges::all_of(links_, &Link::closed);
  }

 private:
  /// A link's requests. The last two are also the tags of their messages.
  enum Kind : std::uint8_t { incoming, message, farewell, kinds };

  struct Link {
    size_t peer;
    Buffer inbox;
    bool closed = false;

    [[nodiscard]] std::byte* message() const { return inbox.data() + OutboxLayout::head_bytes; }
  };

  void receive(size_t index) {
    Link& link = links_[index];
    const auto room = static_cast<int>(link.inbox.size() - OutboxLayout::head_bytes + sizeof(Call));
    const int status = MPI_Irecv(&call_before(link.message()), room, MPI_BYTE, static_cast<int>(link.peer), MPI_ANY_TAG,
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
  std::array<char, Alarm::longest_message + 1> farewell_{};
  size_t pending_ = 0;
  bool draining_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
