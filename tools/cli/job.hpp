// The processes that run one command: this one alone, or all that an MPI launcher started.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tensorshard/comm/group.hpp"

namespace cli {

using Group = tensorshard::detail::Group;
using Command = tensorshard::detail::FunctionRef<void()>;

enum class Comm : std::uint8_t { hybrid, mpi };

/// Ends the program with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs `command` on every process, reports a failure, and returns the exit status.
int run_job(Comm comm, Command command);

/// While a command runs: its processes, which are a group of one if no launcher started them.
Group& job();
/// Whether a launcher started them, which makes them the ranks of the model.
bool launched();
/// Throws if `option` asks for other `ranks` than the launcher's.
void check_ranks(const char* option, std::size_t ranks);
/// Throws under another MPI's launcher, where each process would run as a job of one rank.
void check_launcher(const Group& world);

// What mpi.cpp offers. It is the only file that depends on which MPI is used, if any.

/// Empty in a build without MPI.
std::string mpi_library();
/// Starts MPI, and ends it after `work`, which tells whether it succeeded. Returns whether all processes came to the
/// end.
bool with_mpi(Comm comm, tensorshard::detail::FunctionRef<bool(Group&)> work);

}  // namespace cli
