// The collective that uses shared memory inside a host and MPI between hosts. Needs the `tensorshard::mpi` component.
#pragma once

#include "tensorshard/comm/mpi.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace comm {

/// As `Mpi`, but ranks that MPI reports as sharing memory meet in a window of 4 MiB, or half a MiB for each if that is
/// more.
class Hybrid final : public detail::Group {
 public:
  explicit Hybrid(MPI_Comm communicator) : Group(detail::MpiTransport::create(communicator, /*share_memory=*/true)) {}
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::comm
