// Messages between processes: through a segment to neighbours, and through MPI to the rest.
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
#include "tensorshard/comm/mpi_neighbours.hpp"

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
        neighbours_(std::make_unique<Neighbours>(host, rank_info.rank, share_memory, layout)),
        segment_(neighbours_->segment()),
        links_(std::make_unique<Links>(std::move(group), distant_ranks(), segment_, layout)) {}

  ~MpiTransport() override {
    if (!mpi_is_running() || part()) return;
    // MPI may still read and write their memory.
    std::ignore = links_.release();
    std::ignore = neighbours_.release();
  }

  std::byte* outbox(size_t lane) override {
    if (segment_.alarm().raised()) deliver({}, {}, {});  // Tells the other hosts, and throws.
    return segment_.outbox(lane);
  }

  void deliver(const Call& call, const Messages& messages, std::span<const std::byte*> inbox) override {
    const std::lock_guard lock(mpi_mutex_);
    caller_ = std::this_thread::get_id();
    try {
      segment_.alarm().check();
      links_->start_round(call, messages);
      segment_.post(call);
      await_round();
      links_->collect(call, rank_info.rank, inbox);
      for (size_t member = 0; member < neighbours_->size(); ++member) {
        const size_t peer = neighbours_->rank_of(member);
        if (peer != rank_info.rank)
          inbox[peer] = segment_.receive(member, messages.lane_for(rank_info.rank), call, rank_info.rank, peer);
      }
    } catch (const CommunicationError& error) {
      links_->say_farewell(error.what());
      throw;
    }
  }

  /// Only the thread that makes the collective calls may call MPI. From any other thread, the news reaches other hosts
  /// with that thread's present or next call.
  void abort(std::string_view message) noexcept override {
    segment_.abort(message);
    const std::unique_lock lock(mpi_mutex_, std::try_to_lock);
    if (!lock || caller_ != std::this_thread::get_id()) return;
    links_->say_farewell(segment_.alarm().message());
    links_->poll();
  }

 private:
  [[nodiscard]] std::vector<size_t> distant_ranks() const {
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < rank_info.size; ++rank) {
      if (!neighbours_->contains(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  void await_round() {
    size_t member = 0;
    bool links_done = false;
    const auto ready = [&] {
      links_done = links_->poll();
      while (member < neighbours_->size() && segment_.settled(member)) ++member;
      return member == neighbours_->size() && (links_done || segment_.alarm().raised());
    };
    poll_until(segment_.bell(), ready, [&] {
      links_->nudge();
      look_for_casualty();
      return false;
    });
    if (!links_done) segment_.alarm().check();
  }

  void look_for_casualty() {
    if (const auto rank = neighbours_->casualty()) segment_.abort(describe_failure(*rank, "its process has ended"));
  }

  /// Leaves the group, and tells whether the others did too, so that all could be freed.
  bool part() {
    if (std::uncaught_exceptions() > exceptions_at_start_) segment_.abort(thrown_out_);
    const Alarm& alarm = segment_.alarm();
    if (alarm.raised()) mpi_job_failed = true;
    links_->say_farewell(alarm.raised() ? alarm.message() : left_);
    segment_.leave();
    GracePeriod grace;
    const auto give_up = [&] {
      links_->nudge();
      return grace.over(alarm.raised() || neighbours_->casualty());
    };
    const bool drained = poll_until(segment_.bell(), [&] { return links_->drain(); }, give_up);
    if (!drained) neighbours_->veto();
    if (drained && neighbours_->free_together(give_up)) return true;
    mpi_job_failed = true;
    return false;
  }

  std::unique_ptr<Neighbours> neighbours_;
  Segment& segment_;
  std::unique_ptr<Links> links_;
  std::mutex mpi_mutex_;
  std::thread::id caller_ = std::this_thread::get_id();
  int exceptions_at_start_ = std::uncaught_exceptions();
  // Written in advance, because a destructor must not run out of memory.
  std::string left_ = describe_departure(rank_info.rank);
  std::string thrown_out_ = describe_failure(rank_info.rank, "it threw an exception");
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
