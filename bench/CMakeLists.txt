find_package(benchmark REQUIRED)

add_executable(microbenchmarks ceilings.cpp attention.cpp matmul.cpp model.cpp sampling.cpp tokenizer.cpp)
target_link_libraries(microbenchmarks PRIVATE tensorshard_engine tensorshard::text benchmark::benchmark_main)
target_compile_definitions(microbenchmarks PRIVATE TENSORSHARD_SOURCE="${PROJECT_SOURCE_DIR}")
set_target_properties(microbenchmarks PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(layouts layouts.cpp)
target_link_libraries(layouts PRIVATE tensorshard_engine)

add_executable(against_highway EXCLUDE_FROM_ALL against_highway.cpp)
target_link_libraries(against_highway PRIVATE tensorshard_engine)

if(TARGET tensorshard::mpi)
  add_executable(all_reduce all_reduce.cpp)
  target_link_libraries(all_reduce PRIVATE tensorshard_program tensorshard::mpi)
endif()

add_executable(scaling_inputs EXCLUDE_FROM_ALL scaling_inputs.cpp)
target_link_libraries(scaling_inputs PRIVATE tensorshard_program tensorshard::text)
target_include_directories(scaling_inputs PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(scaling_inputs PRIVATE TENSORSHARD_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")

add_executable(bench_constraints EXCLUDE_FROM_ALL constraints.cpp)
target_link_libraries(bench_constraints PRIVATE tensorshard_program tensorshard::compiled tensorshard::text)

if(TARGET tensorshard::opencl)
  add_executable(bench_device EXCLUDE_FROM_ALL device.cpp)
  target_link_libraries(bench_device PRIVATE tensorshard_program tensorshard::opencl)
endif()
