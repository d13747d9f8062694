// The collective that sends everything through MPI. Needs the `tensorshard::mpi` component.
#pragma once

#include "tensorshard/comm/collective.hpp"
#include "tensorshard/comm/group.hpp"
#include "tensorshard/comm/mpi_transport.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace comm {

/// This process's end of a group with the ranks of `communicator`. Making and destroying it are collective, and must
/// happen while MPI runs. It works on a duplicate of the communicator, so the program's own messages are safe.
class Mpi final : public detail::Group {
 public:
  explicit Mpi(MPI_Comm communicator) : Group(detail::MpiTransport::create(communicator, /*share_memory=*/false)) {}
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::comm
