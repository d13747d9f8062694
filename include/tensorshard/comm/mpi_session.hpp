// Starting and ending MPI, and calling it without spinning for ever. Needs the `tensorshard::mpi` component.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <string_view>
#include <thread>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/wait.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

inline std::string mpi_error_text(int status) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  return text.data();
}

inline void check_mpi(int status, std::string_view action) {
  if (status != MPI_SUCCESS) fail<CommunicationError>("MPI could not ", action, ": ", mpi_error_text(status));
}

inline bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// Set once a group of this process has failed, after which the other processes may never reach `MPI_Finalize`.
inline std::atomic<bool> mpi_job_failed{false};

/// MPI has no wait that sleeps, so this polls `ready`, between naps that grow with the time already waited. Notifying
/// `event` cuts a nap short. Returns false if `give_up`, which is asked before each nap, says so.
template <class Ready, class GiveUp>
bool poll_until(EventCount& event, const Ready& ready, const GiveUp& give_up) {
  if (ready() || AdaptiveSpin::of_this_thread().wait_awake(ready)) return true;
  constexpr long longest_nap = 10'000'000;
  for (timespec nap{0, 20'000}; !give_up(); nap.tv_nsec = std::min(nap.tv_nsec + nap.tv_nsec / 16, longest_nap)) {
    if (event.sleep(ready, &nap)) return true;
  }
  return false;
}

/// After a failure the other ranks get a moment to arrive, so that all can end in good order, but no more.
class GracePeriod {
 public:
  bool over(bool failed) {
    if (failed) end_ = std::min(end_, WaitClock::now() + std::chrono::seconds(1));
    return WaitClock::now() > end_;
  }

 private:
  WaitClock::time_point end_ = WaitClock::time_point::max();
};

/// A communicator of the library's own, on which errors are returned.
class Communicator {
 public:
  static Communicator duplicate(MPI_Comm original) {
    if (!mpi_is_running()) fail<InvalidArgument>("MPI is not running: call MPI_Init or make a comm::MpiSession first");
    if (original == MPI_COMM_NULL) fail<InvalidArgument>("a group cannot be made from MPI_COMM_NULL");
    MPI_Comm copy = MPI_COMM_NULL;
    check_mpi(MPI_Comm_dup(original, &copy), "duplicate a communicator");
    return Communicator(copy);
  }

  /// The ranks that can share memory with this one, in the same order.
  [[nodiscard]] Communicator on_this_host() const {
    MPI_Comm host = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), "group the ranks by host");
    return Communicator(host);
  }

  Communicator(Communicator&& other) noexcept : handle_(other.handle_) { other.handle_ = MPI_COMM_NULL; }
  Communicator& operator=(Communicator&&) = delete;
  ~Communicator() {
    if (handle_ != MPI_COMM_NULL && mpi_is_running()) MPI_Comm_free(&handle_);
  }

  [[nodiscard]] MPI_Comm handle() const { return handle_; }
  [[nodiscard]] size_t rank() const { return ask(MPI_Comm_rank); }
  [[nodiscard]] size_t size() const { return ask(MPI_Comm_size); }

 private:
  explicit Communicator(MPI_Comm handle) : handle_(handle) { MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN); }

  size_t ask(int (*question)(MPI_Comm, int*)) const {
    int answer = 0;
    question(handle_, &answer);
    return static_cast<size_t>(answer);
  }

  MPI_Comm handle_;
};

}  // namespace detail

namespace comm {

/// `MPI_Init` and `MPI_Finalize`, for a program that has none of its own. Where MPI runs already, it does nothing.
/// After a failure it finalises only if the other processes arrive within a second. Otherwise this process takes the
/// whole job with it when it exits.
class MpiSession {
 public:
  MpiSession() {
    int started = 0;
    MPI_Initialized(&started);
    if (started != 0) return;
    int granted = 0;
    detail::check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted), "start");
    detail::check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &everybody_), "duplicate a communicator");
  }
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;

  ~MpiSession() {
    if (everybody_ == MPI_COMM_NULL || !detail::mpi_is_running()) return;
    const bool failed = failed_ || detail::mpi_job_failed || std::uncaught_exceptions() > exceptions_at_start_;
    MPI_Request arrival = MPI_REQUEST_NULL;
    MPI_Ibarrier(everybody_, &arrival);
    const auto all_arrived = [&] {
      int done = 0;
      MPI_Test(&arrival, &done, MPI_STATUS_IGNORE);
      return done != 0;
    };
    detail::EventCount never_notified;
    detail::GracePeriod grace;
    if (!detail::poll_until(never_notified, all_arrived, [&] { return grace.over(failed); })) {
      std::atexit(end_job);
      return;
    }
    MPI_Comm_free(&everybody_);
#ifdef MPICH
    // Over UCX's TCP, MPICH 4.0 hangs here if one process starts to disconnect while another still polls for messages.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
#endif
    MPI_Finalize();
  }

  /// For an error that the program caught itself, and that the other processes may not know of.
  void mark_failed() noexcept { failed_ = true; }

 private:
  /// Merely exiting is not enough: MPICH's launcher then leaves the processes on other hosts running.
  static void end_job() {
    std::fflush(nullptr);
    if (detail::mpi_is_running()) MPI_Abort(MPI_COMM_WORLD, 1);
  }

  MPI_Comm everybody_ = MPI_COMM_NULL;
  int exceptions_at_start_ = std::uncaught_exceptions();
  bool failed_ = false;
};

}  // namespace comm
}}  // namespace tensorshard::TENSORSHARD_TARGET
