if(NOT TARGET tensorshard::opencl)
  add_test(NAME device COMMAND sh -c "echo skipped: OpenCL has no headers here; exit 77")
  set_tests_properties(device PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

tensorshard_test(device SOURCES kernels_test.cpp models_test.cpp placement_test.cpp steps_test.cpp ../runtime/meters.cpp
                 LIBRARIES tensorshard_engine tensorshard::opencl)
set_source_files_properties(../runtime/meters.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(device_test PRIVATE LINKER:--wrap=malloc,--wrap=mmap,--wrap=pread)
# The driver's allocations are its own, so it must not find the operators that count ours.
target_link_options(device_test PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hidden.map)

include(../support/skip.cmake)
tensorshard_skippable_suite(device_opencl device_test kernels,models)
set_tests_properties(device_opencl PROPERTIES COST 100)
add_test(NAME device_oclgrind COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/oclgrind.sh $<TARGET_FILE:device_test> kernels)
set_tests_properties(device_oclgrind PROPERTIES SKIP_RETURN_CODE 77)

# With those operators hidden, AddressSanitizer sees the standard library's `new` meet our `free`. PoCL leaks a little.
set(environment XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache
                ASAN_OPTIONS=allocator_may_return_null=1:alloc_dealloc_mismatch=0
                LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp)
set_tests_properties(device device_opencl device_oclgrind PROPERTIES ENVIRONMENT "${environment}")
