# The library's targets in a source tree, whether it is the top-level project or part of another.
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)

set(TENSORSHARD_SIMD "" CACHE STRING "highway or xsimd; if empty, Highway where it is present")
if(PROJECT_IS_TOP_LEVEL)
  set(_tensorshard_route top-level)
  set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out the C++ bindings that MPI 3 removed")
else()
  set(_tensorshard_route subproject)
endif()

_tensorshard_add_core(${PROJECT_SOURCE_DIR}/include)
if(missing)
  message(FATAL_ERROR "tensorshard needs ${missing}")
endif()

# TENSORSHARD_COMPONENTS lists the components that are required, and no other is looked for. If it is not set, each
# component exists where its packages do.
if(DEFINED TENSORSHARD_COMPONENTS)
  set(components ${TENSORSHARD_COMPONENTS})
  set(severity FATAL_ERROR)
else()
  set(components text hub audio mpi eigen opencl train compiled)
  set(severity STATUS)
endif()

# tools/compiled makes tensorshard::compiled. It is built if something links it, or if it is to be installed.
set(with_compiled FALSE)
set(install_compiled FALSE)
if("compiled" IN_LIST components OR TENSORSHARD_BUILD_TOOLS OR TENSORSHARD_BUILD_TESTS)
  set(with_compiled TRUE)
endif()
if(TENSORSHARD_INSTALL AND ("compiled" IN_LIST TENSORSHARD_COMPONENTS OR TENSORSHARD_BUILD_TOOLS))
  set(install_compiled TRUE)
endif()
list(REMOVE_ITEM components compiled)

foreach(component IN LISTS components)
  _tensorshard_add_component(${component})
  if(missing)
    message(${severity} "tensorshard::${component} needs ${missing}")
  endif()
endforeach()
