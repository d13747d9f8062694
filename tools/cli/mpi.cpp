#include "cli/job.hpp"

#ifdef TENSORSHARD_WITH_MPI
#include "tensorshard/comm/hybrid.hpp"
#else
#include "tensorshard/comm/single.hpp"
#endif

namespace cli {

namespace ts = tensorshard;

#ifdef TENSORSHARD_WITH_MPI

std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name(text.data(), std::strcspn(text.data(), ",\n"));
  std::ranges::replace(name, '\t', ' ');
  return name;
}

bool with_mpi(Comm comm, ts::detail::FunctionRef<bool(Group&)> work) {
  {
    ts::comm::MpiSession session;
    MPI_Bcast(&comm, sizeof comm, MPI_BYTE, 0, MPI_COMM_WORLD);  // Processes that differed would hang.
    const auto run = [&](Group&& world) { return work(world); };
    const bool succeeded =
        comm == Comm::mpi ? run(ts::comm::Mpi(MPI_COMM_WORLD)) : run(ts::comm::Hybrid(MPI_COMM_WORLD));
    if (!succeeded) session.mark_failed();
  }
  return !ts::detail::mpi_is_running();
}

#else

std::string mpi_library() { return ""; }

bool with_mpi(Comm /*comm*/, ts::detail::FunctionRef<bool(Group&)> work) {
  ts::comm::Single alone;
  work(alone);
  return true;
}

#endif

}  // namespace cli
