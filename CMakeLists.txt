cmake_minimum_required(VERSION 3.21)
project(tensorshard VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Tensor-parallel transformer inference on CPUs")

option(TENSORSHARD_BUILD_TOOLS "Build the command line" ${PROJECT_IS_TOP_LEVEL})
option(TENSORSHARD_BUILD_TESTS "Build the tests, examples and microbenchmarks" ${PROJECT_IS_TOP_LEVEL})

include(cmake/components.cmake)

if(TENSORSHARD_BUILD_TOOLS OR TENSORSHARD_BUILD_TESTS)
  include(cmake/programs.cmake)
  add_subdirectory(tools/compiled)
endif()
if(TENSORSHARD_BUILD_TOOLS)
  add_subdirectory(tools/cli)
endif()
if(TENSORSHARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
