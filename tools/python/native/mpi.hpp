// MPI lies in a library of its own, so that the package works where there is none.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/job.hpp"

namespace python {

/// What that library exports, as `tensorshard_mpi_plugin`.
struct MpiPlugin {
  decltype(&cli::mpi_library) library;
  decltype(&cli::with_mpi) with_mpi;
  /// With `borrowed`, it only checks the MPI that mpi4py has started.
  void (*start)(bool borrowed);
  void (*end)(bool failed);
  /// Collective. It takes a communicator's Fortran handle, or none for all processes.
  std::shared_ptr<cli::Group> (*join)(std::optional<int> communicator);
};

/// Null unless there is a communicator or a launcher.
const MpiPlugin* start_mpi(bool has_communicator);
/// Ends the MPI that this process has started, if any.
void end_mpi(bool failed);

}  // namespace python
