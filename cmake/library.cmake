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
  set(components text hub mpi eigen train)
  set(severity STATUS)
endif()
foreach(component IN LISTS components)
  _tensorshard_add_component(${component})
  if(missing)
    message(${severity} "tensorshard::${component} needs ${missing}")
  endif()
endforeach()
