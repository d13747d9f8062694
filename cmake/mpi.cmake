# `tensorshard::mpi`, for comm/mpi.hpp and comm/hybrid.hpp. Where several MPIs are installed, choose one with
# -DMPI_EXECUTABLE_SUFFIX=.mpich or -DMPI_CXX_COMPILER=PATH.
if(NOT DEFINED MPI_CXX_SKIP_MPICXX)
  set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out the C++ bindings that MPI 3 removed")
endif()
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  tensorshard_component(mpi MPI::MPI_CXX)
endif()

# Debian can install MPICH beside Open MPI, its default. The tests then use both.
if(TENSORSHARD_BUILD_TESTS AND MPI_CXX_FOUND AND PkgConfig_FOUND AND NOT MPI_CXX_LIBRARIES MATCHES mpich)
  find_program(TENSORSHARD_MPICH_EXEC mpiexec.mpich)
  if(TENSORSHARD_MPICH_EXEC)
    pkg_check_modules(TENSORSHARD_MPICH QUIET IMPORTED_TARGET mpich)
  endif()
endif()
