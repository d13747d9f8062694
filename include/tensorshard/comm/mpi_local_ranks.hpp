// The ranks on this host that share a segment, and the MPI shared-memory window that holds it.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/comm/mpi_session.hpp"
#include "tensorshard/comm/segment.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class LocalRanks {
 public:
  /// Collective over `host`. Without `share_memory` this rank is the segment's only member.
  LocalRanks(const Communicator& host, size_t rank, bool share_memory, const SendBufferLayout& layout)
      : own_(identify(rank)),
        members_(share_memory ? host.size() : 1, own_),
        memory_(obtain(host, cache_line_bytes + Segment::bytes_needed(members_.size(), layout))),
        segment_(memory_ + cache_line_bytes, share_memory ? host.rank() : 0, members_.size(), layout) {
    if (members_.size() == 1) return;
    const std::span<std::byte> share = segment_.own_share();
    own_.has_memory = claim({host.rank() == 0 ? memory_ : share.data(), share.data() + share.size()}) ? 1 : 0;
    // Also the barrier after which the segment is ready.
    check_mpi(MPI_Allgather(&own_, sizeof own_, MPI_BYTE, members_.data(), sizeof own_, MPI_BYTE, host.handle()),
              "introduce the ranks of a host");
    if (std::ranges::find(members_, 0U, &Process::has_memory) == members_.end()) return;
    MPI_Win_free(&window_);
    fail<OutOfMemory>("the ranks of this host cannot share ", Segment::bytes_needed(size(), layout),
                      " bytes: enlarge /dev/shm, or use comm::Mpi");
  }

  [[nodiscard]] Segment& segment() { return segment_; }
  [[nodiscard]] size_t size() const { return members_.size(); }
  [[nodiscard]] size_t rank_of(size_t member) const { return members_[member].rank; }

  [[nodiscard]] bool contains(size_t rank) const {
    return std::ranges::find(members_, rank, &Process::rank) != members_.end();
  }

  /// The rank of a member whose process is gone. Most launchers end the job first, but not all.
  [[nodiscard]] std::optional<size_t> dead_rank() const {
    for (const Process& member : members_) {
      const bool visible = own_.id_namespace != 0 && member.id_namespace == own_.id_namespace;
      if (visible && kill(static_cast<pid_t>(member.id), 0) != 0 && errno == ESRCH) return member.rank;
    }
    return std::nullopt;
  }

  /// Freeing a window blocks until all members do, so they vote: either all free it, or one vetoes and none does.
  template <class GiveUp>
  bool free_collectively(const GiveUp& give_up) {
    ++votes();
    segment_.event().notify_all();
    poll_until(segment_.event(), [&] { return votes() >= size(); }, give_up);
    veto();
    if (votes() != size()) return false;
    if (window_ != MPI_WIN_NULL) MPI_Win_free(&window_);
    return true;
  }

  /// Has no effect once all have voted.
  void veto() {
    std::uint64_t count = votes();
    while (count < size() && !votes().compare_exchange_weak(count, size() + 1)) continue;
    segment_.event().notify_all();
  }

 private:
  struct Process {
    std::uint64_t rank;
    std::int64_t id;
    std::uint64_t id_namespace;
    std::uint64_t has_memory = 0;
  };

  /// Zeroes shared memory. Where /dev/shm is full, a write would raise SIGBUS, whereas asking for the pages only fails.
  static bool claim(std::span<std::byte> memory) {
#ifdef MADV_POPULATE_WRITE
    const size_t lead = reinterpret_cast<std::uintptr_t>(memory.data()) % static_cast<size_t>(getpagesize());
    if (madvise(memory.data() - lead, lead + memory.size(), MADV_POPULATE_WRITE) != 0 && errno == EFAULT) return false;
#endif
    std::ranges::fill(memory, std::byte{0});
    return true;
  }

  static Process identify(size_t rank) {
    struct stat status{};
    return {rank, getpid(), stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0};
  }

  /// MPI unlinks a window's file once all have mapped it, so no kind of exit leaves it behind.
  std::byte* obtain(const Communicator& host, size_t bytes) {
    if (members_.size() == 1) {
      private_memory_ = Buffer(bytes);
      return private_memory_.data();
    }
    auto size = static_cast<MPI_Aint>(host.rank() == 0 ? bytes + cache_line_bytes : 0);
    std::byte* start = nullptr;
    int unit = 1;
    const int status =
        MPI_Win_allocate_shared(size, unit, MPI_INFO_NULL, host.handle(), static_cast<void*>(&start), &window_);
    if (status != MPI_SUCCESS) {
      fail<CommunicationError>("MPI could not share ", bytes, " bytes between the ranks of a host (",
                               mpi_error_text(status),
                               "): enlarge /dev/shm, let Open MPI's osc setting include sm, or use comm::Mpi");
    }
    check_mpi(MPI_Win_shared_query(window_, 0, &size, &unit, static_cast<void*>(&start)), "find a shared window");
    // Mappings start on a page, so every process skips the same bytes.
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    return start + (round_up(address, cache_line_bytes) - address);
  }

  [[nodiscard]] std::atomic<std::uint64_t>& votes() const {
    return *reinterpret_cast<std::atomic<std::uint64_t>*>(memory_);
  }

  Process own_;
  std::vector<Process> members_;
  MPI_Win window_ = MPI_WIN_NULL;
  Buffer private_memory_;
  std::byte* memory_;  // A line for the votes, then the segment.
  Segment segment_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
