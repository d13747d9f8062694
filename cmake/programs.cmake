# Flags for the project's own programs. None of them reaches a user of the library.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(TENSORSHARD_ARCH native CACHE STRING "The -march of the tests, examples and benchmarks")
option(TENSORSHARD_WERROR "Treat warnings in the project's own programs as errors" OFF)
# The kernels unroll their own loops, so -O3 would only lengthen the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(tensorshard_flags INTERFACE)
target_compile_options(tensorshard_flags INTERFACE -Wall -Wextra -Wpedantic $<$<BOOL:${TENSORSHARD_WERROR}>:-Werror>)
# Identical bits must survive a compiler that fuses every multiplication and addition that it can. That is the default
# of g++ for users, but not of clang++, so it is spelled out for the tests.
target_compile_options(tensorshard_flags INTERFACE -ffp-contract=fast)

# Everything but the command line, which runs on any CPU.
add_library(tensorshard_program INTERFACE)
target_link_libraries(tensorshard_program INTERFACE tensorshard::tensorshard tensorshard_flags)
target_compile_options(tensorshard_program INTERFACE -march=${TENSORSHARD_ARCH})

# Debian can install MPICH beside Open MPI, its default. The tests then use both.
if(TENSORSHARD_BUILD_TESTS AND TARGET tensorshard::mpi AND NOT MPI_CXX_LIB_NAMES MATCHES mpich)
  find_package(PkgConfig QUIET)
  find_program(TENSORSHARD_MPICH_EXEC mpiexec.mpich)
  if(PKG_CONFIG_FOUND AND TENSORSHARD_MPICH_EXEC)
    pkg_check_modules(TENSORSHARD_MPICH QUIET IMPORTED_TARGET mpich)
  endif()
endif()
