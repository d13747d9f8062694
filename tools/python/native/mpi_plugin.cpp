#include <algorithm>

#include "python/native/mpi.hpp"
#include "tensorshard/comm/hybrid.hpp"

namespace python { namespace {

namespace ts = tensorshard;

/// Never destroyed by the process's exit, for that may be a forked child's.
ts::comm::MpiSession* session = nullptr;

/// Each model calls MPI from a thread of its own. The package's command needs no more than it asks for.
int least_thread_level = MPI_THREAD_SINGLE;

void require_same_mpi() {
#ifdef OPEN_MPI
  constexpr bool built_for_open_mpi = true;
#else
  constexpr bool built_for_open_mpi = false;
#endif
  if (ts::detail::mpi_is_running() && cli::mpi_library().starts_with("Open MPI") == built_for_open_mpi) return;
  throw ts::Unsupported("mpi4py has not started the MPI that tensorshard was built for: build both with the same one");
}

void start_session(bool borrowed) {
  if (borrowed) require_same_mpi();
  least_thread_level = MPI_THREAD_MULTIPLE;
  if (session == nullptr) session = new ts::comm::MpiSession;
  if (!ts::detail::mpi_is_running()) throw ts::InvalidArgument("MPI has been finalised");
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE)
    throw ts::Unsupported(
        "models call MPI from threads of their own, which needs MPI_THREAD_MULTIPLE: "
        "with mpi4py, set mpi4py.rc.thread_level to \"multiple\"");
}

void end_session(bool failed) {
  const std::unique_ptr<ts::comm::MpiSession> ending(std::exchange(session, nullptr));
  if (ending && failed) ending->mark_failed();
}

std::shared_ptr<cli::Group> join_group(std::optional<int> communicator) {
  return std::make_shared<ts::comm::Hybrid>(communicator ? MPI_Comm_f2c(*communicator) : MPI_COMM_WORLD);
}

}}  // namespace python

/// The linker sends this library's calls of `MPI_Init_thread` here, and so that of `MpiSession`.
int init_mpi(int* count, char*** arguments, int wanted, int* granted) __asm__("__wrap_MPI_Init_thread");
int init_mpi(int* count, char*** arguments, int wanted, int* granted) {
  return PMPI_Init_thread(count, arguments, std::max(wanted, python::least_thread_level), granted);
}

extern "C" [[gnu::visibility("default")]] const python::MpiPlugin tensorshard_mpi_plugin{
    cli::mpi_library, cli::with_mpi, python::start_session, python::end_session, python::join_group};
