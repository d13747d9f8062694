if(NOT TARGET tensorshard_cli)
  return()
endif()
tensorshard_test(readers SOURCES dataset_test.cpp LIBRARIES tensorshard_readers)

tensorshard_test(cli SOURCES commands_test.cpp instruction_sets_test.cpp launched_test.cpp usage_test.cpp)
target_sources(cli_test PRIVATE outputs_test.cpp outside_test.cpp terminal_test.cpp)
target_link_libraries(cli_test PRIVATE tensorshard::hub)
target_compile_definitions(cli_test PRIVATE TENSORSHARD_PROGRAM="$<TARGET_FILE:tensorshard_cli>"
                           TENSORSHARD_LAUNCHERS="${PROJECT_SOURCE_DIR}/tests/comm/")
target_sources(cli_test PRIVATE chat_test.cpp conversation_test.cpp data_test.cpp encoding_test.cpp)
add_dependencies(cli_test tensorshard_cli)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT TENSORSHARD_INSTRUCTION_SETS AND NOT CMAKE_CXX_FLAGS MATCHES "-march|-fsan")
  add_test(NAME cli_older_cpus COMMAND sh -c "command -v qemu-x86_64 || exit 77; exec \"$@\"" sh
           $<TARGET_FILE:cli_test> --no-skip --test-suite=emulated)
  set_tests_properties(cli_older_cpus PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(NOT TARGET tensorshard::mpi OR NOT MPIEXEC_EXECUTABLE)
  return()
endif()

# The remaining arguments are programs that must refuse `mpiexec`.
function(tensorshard_launched_tests name mpiexec program)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_FILE:\\0>")
  list(JOIN ARGN ":" strangers)
  add_test(NAME cli_${name} COMMAND cli_test --no-skip --test-suite=launched)
  set_tests_properties(cli_${name} PROPERTIES LABELS mpi TIMEOUT 300
                       ENVIRONMENT "MPIEXEC=${mpiexec};PROGRAM=$<TARGET_FILE:${program}>;STRANGERS=${strangers}")
endfunction()

tensorshard_command_line(tensorshard_without_mpi)
if(TARGET PkgConfig::TENSORSHARD_MPICH)
  tensorshard_command_line(tensorshard_mpich PkgConfig::TENSORSHARD_MPICH)
  tensorshard_launched_tests(mpi ${MPIEXEC_EXECUTABLE} tensorshard_cli tensorshard_without_mpi tensorshard_mpich)
  tensorshard_launched_tests(mpich ${TENSORSHARD_MPICH_EXEC} tensorshard_mpich tensorshard_cli)
else()
  tensorshard_launched_tests(mpi ${MPIEXEC_EXECUTABLE} tensorshard_cli tensorshard_without_mpi)
endif()
