find_package(Eigen3 REQUIRED NO_MODULE)

tensorshard_test(train SOURCES gradients_test.cpp ranks_test.cpp checkpoint_test.cpp fine_tuning_test.cpp
                 LIBRARIES tensorshard_training)
include(../support/skip.cmake)
tensorshard_skippable_suite(train_mount train_test mount)

# The public headers by themselves. Linked with the compiled library, their unoptimised code would replace its own.
tensorshard_test(train_headers SOURCES kernels_test.cpp optimizers_test.cpp ../kernels/plain_vectors.cpp
                 LIBRARIES tensorshard::train Eigen3::Eigen)
target_include_directories(train_headers_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)  # For kernels/helpers.hpp.

if(TARGET tensorshard_cli)
  target_sources(train_test PRIVATE command_test.cpp instructions_test.cpp)
  target_compile_definitions(train_test PRIVATE TENSORSHARD_PROGRAM="$<TARGET_FILE:tensorshard_cli>"
                             TENSORSHARD_LAUNCHERS="${PROJECT_SOURCE_DIR}/tests/comm/")
  add_dependencies(train_test tensorshard_cli)
  if(TARGET tensorshard::mpi AND MPIEXEC_EXECUTABLE)
    add_test(NAME train_mpi COMMAND train_test --no-skip --test-suite=launched)
    set_tests_properties(train_mpi PROPERTIES LABELS mpi TIMEOUT 300 ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})
  endif()
endif()

tensorshard_test(compression SOURCES compression_test.cpp LIBRARIES tensorshard_training)
