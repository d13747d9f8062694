// Messages between processes: through a segment to local ranks, and through MPI to the rest.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/comm/mpi_links.hpp"
#include "tensorshard/comm/mpi_local_ranks.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class MpiTransport final : public Transport {
 public:
  static std::unique_ptr<Transport> create(MPI_Comm communicator, bool share_memory) {
    Communicator group = Communicator::duplicate(communicator);
    const Communicator host = group.on_this_host();
    return std::make_unique<MpiTransport>(std::move(group), host, share_memory);
  }

  MpiTransport(Communicator group, const Communicator& host, bool share_memory)
      : Transport({group.rank(), group.size(), host.rank(), host.size()}),
        local_ranks_(std::make_unique<LocalRanks>(host, rank_info.rank, share_memory, layout)),
        segment_(local_ranks_->segment()),
        links_(std::make_unique<Links>(std::move(group), remote_ranks(), segment_, layout)) {}

  ~MpiTransport() override {
    if (!mpi_is_running() || disconnect()) return;
    // MPI may still read and write their memory.
    std::ignore = links_.release();
    std::ignore = local_ranks_.release();
  }

  std::byte* send_buffer(size_t slot) override {
    if (segment_.abort_flag().is_set()) send_receive({}, {}, {});  // Tells the other hosts, and throws.
    return segment_.send_buffer(slot);
  }

  void send_receive(const Call& call, const MessageSizes& sizes, std::span<const std::byte*> received) override {
    const std::lock_guard lock(mpi_mutex_);
    caller_ = std::this_thread::get_id();
    try {
      segment_.abort_flag().check();
      links_->start_round(call, sizes);
      segment_.post(call);
      await_round();
      links_->collect(call, rank_info.rank, received);
      for (size_t member = 0; member < local_ranks_->size(); ++member) {
        const size_t peer = local_ranks_->rank_of(member);
        if (peer != rank_info.rank)
          received[peer] = segment_.receive(member, sizes.slot_for(rank_info.rank), call, rank_info.rank, peer);
      }
    } catch (const CommunicationError& error) {
      links_->send_close(error.what());
      throw;
    }
  }

  /// Only the thread that makes the collective calls may call MPI. From any other thread, the abort reaches other hosts
  /// with that thread's present or next call.
  void abort(std::string_view message) noexcept override {
    segment_.abort(message);
    const std::unique_lock lock(mpi_mutex_, std::try_to_lock);
    if (!lock || caller_ != std::this_thread::get_id()) return;
    links_->send_close(segment_.abort_flag().message());
    links_->poll();
  }

 private:
  [[nodiscard]] std::vector<size_t> remote_ranks() const {
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < rank_info.size; ++rank) {
      if (!local_ranks_->contains(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  void await_round() {
    size_t member = 0;
    bool links_done = false;
    const auto ready = [&] {
      links_done = links_->poll();
      while (member < local_ranks_->size() && segment_.settled(member)) ++member;
      return member == local_ranks_->size() && (links_done || segment_.abort_flag().is_set());
    };
    poll_until(segment_.event(), ready, [&] {
      links_->progress();
      check_for_dead_rank();
      return false;
    });
    if (!links_done) segment_.abort_flag().check();
  }

  void check_for_dead_rank() {
    if (const auto rank = local_ranks_->dead_rank()) segment_.abort(describe_failure(*rank, "its process has ended"));
  }

  /// Leaves the group, and tells whether the others did too, so that all could be freed.
  bool disconnect() {
    if (std::uncaught_exceptions() > exceptions_at_start_) segment_.abort(exception_message_);
    const AbortFlag& abort_flag = segment_.abort_flag();
    if (abort_flag.is_set()) mpi_job_failed = true;
    links_->send_close(abort_flag.is_set() ? abort_flag.message() : departure_message_);
    segment_.leave();
    GracePeriod grace;
    const auto give_up = [&] {
      links_->progress();
      return grace.over(abort_flag.is_set() || local_ranks_->dead_rank());
    };
    const bool drained = poll_until(segment_.event(), [&] { return links_->drain(); }, give_up);
    if (!drained) local_ranks_->veto();
    if (drained && local_ranks_->free_collectively(give_up)) return true;
    mpi_job_failed = true;
    return false;
  }

  std::unique_ptr<LocalRanks> local_ranks_;
  Segment& segment_;
  std::unique_ptr<Links> links_;
  std::mutex mpi_mutex_;
  std::thread::id caller_ = std::this_thread::get_id();
  int exceptions_at_start_ = std::uncaught_exceptions();
  // Written in advance, because a destructor must not run out of memory.
  std::string departure_message_ = describe_departure(rank_info.rank);
  std::string exception_message_ = describe_failure(rank_info.rank, "it threw an exception");
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
