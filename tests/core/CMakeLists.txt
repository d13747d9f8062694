find_package(Eigen3 REQUIRED NO_MODULE)
tensorshard_test(core OPTIMIZE SOURCES basics_test.cpp eigen_test.cpp placement_test.cpp printable_test.cpp scalar_test.cpp
                                       threads_test.cpp
                 LIBRARIES Eigen3::Eigen)
target_compile_definitions(core_test PRIVATE EIGEN_DONT_VECTORIZE)  # g++ 12 warns falsely about its AVX-512 code.

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(core_test PRIVATE baseline_unit.cpp target_test.cpp)
  set_source_files_properties(baseline_unit.cpp PROPERTIES COMPILE_OPTIONS "-march=x86-64;-O0")

  # No CPU has both extensions.
  add_executable(wrong_cpu wrong_cpu.cpp)
  target_link_libraries(wrong_cpu PRIVATE tensorshard_program)
  target_compile_options(wrong_cpu PRIVATE -mavx512f -mfma4)
  add_test(NAME wrong_cpu COMMAND wrong_cpu)
  set_tests_properties(wrong_cpu PROPERTIES PASS_REGULAR_EXPRESSION "^error: .* CPU with (fma4|avx512f), ")

  # A build for an AMD CPU, on an Intel one that has everything else.
  add_executable(amd_only wrong_cpu.cpp)
  target_link_libraries(amd_only PRIVATE tensorshard::tensorshard)
  target_compile_options(amd_only PRIVATE -march=x86-64-v3 -msse4a)
  add_test(NAME amd_only COMMAND sh -c "command -v qemu-x86_64 || exit 77; qemu-x86_64 -cpu Haswell $0 2>&1 | grep sse4a,"
           $<TARGET_FILE:amd_only>)
  set_tests_properties(amd_only PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The same for the build's own instruction set. tests/portability starts it on an older CPU.
add_executable(require_cpu EXCLUDE_FROM_ALL wrong_cpu.cpp)
target_link_libraries(require_cpu PRIVATE tensorshard_program)
