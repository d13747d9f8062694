tensorshard_test(comm OPTIMIZE SOURCES shm_test.cpp)

# For `./run races`.
add_executable(races_test EXCLUDE_FROM_ALL ../support/main.cpp ../core/threads_test.cpp shm_test.cpp
               ../runtime/read_ahead_test.cpp)
target_link_libraries(races_test PRIVATE tensorshard_program doctest::doctest)
target_include_directories(races_test PRIVATE ..)
target_compile_definitions(races_test PRIVATE $<TARGET_PROPERTY:test_main,INTERFACE_COMPILE_DEFINITIONS>)
target_compile_options(races_test PRIVATE -fsanitize=thread -g1)
target_link_options(races_test PRIVATE -fsanitize=thread)
set_target_properties(races_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

function(tensorshard_mpi_tests name mpiexec library)
  add_executable(${name}_test mpi_test.cpp)
  target_link_libraries(${name}_test PRIVATE tensorshard_program doctest::doctest ${library})
  target_include_directories(${name}_test PRIVATE ..)
  target_compile_definitions(${name}_test PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_source_files_properties(mpi_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

  set(program $<TARGET_FILE:${name}_test>)
  set(here ${CMAKE_CURRENT_SOURCE_DIR})
  add_test(NAME ${name}_2 COMMAND ${here}/one_host.sh ${mpiexec} 2 ${program} --no-skip "-tce=two hosts*")
  add_test(NAME ${name}_16 COMMAND ${here}/one_host.sh ${mpiexec} 16 ${program} "-tc=many*")
  add_test(NAME ${name}_faults COMMAND ${here}/mpi_faults.sh ${mpiexec} ${program})
  add_test(NAME ${name}_two_hosts COMMAND ${here}/two_hosts.sh ${mpiexec} ${program} --no-skip "-tce=large*")
  add_test(NAME ${name}_two_hosts_faults COMMAND ${here}/mpi_faults.sh ${mpiexec} ${program} two-hosts)
  set_tests_properties(${name}_2 ${name}_16 ${name}_faults ${name}_two_hosts ${name}_two_hosts_faults
                       PROPERTIES LABELS mpi SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

if(NOT TARGET tensorshard::mpi OR NOT MPIEXEC_EXECUTABLE)
  message(STATUS "MPI was not found, so its tests are left out")
  return()
endif()
tensorshard_mpi_tests(mpi ${MPIEXEC_EXECUTABLE} tensorshard::mpi)

if(TARGET PkgConfig::TENSORSHARD_MPICH)
  tensorshard_mpi_tests(mpich ${TENSORSHARD_MPICH_EXEC} PkgConfig::TENSORSHARD_MPICH)
endif()
