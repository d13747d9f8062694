# Flags for the project's own programs. None of them reaches a user of the library.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(TENSORSHARD_ARCH native CACHE STRING "The -march of the project's own programs")
option(TENSORSHARD_WERROR "Treat warnings in the project's own programs as errors" OFF)
# The kernels unroll their own loops, so -O3 would only lengthen the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(tensorshard_program INTERFACE)
target_link_libraries(tensorshard_program INTERFACE tensorshard::tensorshard)
target_compile_options(tensorshard_program INTERFACE -march=${TENSORSHARD_ARCH} -Wall -Wextra -Wpedantic
                       -Wno-missing-field-initializers $<$<BOOL:${TENSORSHARD_WERROR}>:-Werror>)
