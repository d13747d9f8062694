find_package(Eigen3 REQUIRED NO_MODULE)

add_library(plain_kernels OBJECT plain_amx.cpp plain_builds.cpp plain_vectors.cpp)
target_link_libraries(plain_kernels PRIVATE tensorshard_kernels)
target_include_directories(plain_kernels PRIVATE ..)
set_source_files_properties(plain_builds.cpp PROPERTIES COMPILE_OPTIONS -O0)

tensorshard_test(kernels OPTIMIZE SOURCES attention_test.cpp coded_test.cpp matmul_test.cpp matrix_unit_test.cpp quantize_test.cpp
                 packed_test.cpp recurrence_test.cpp rows_test.cpp
                 LIBRARIES tensorshard_kernels plain_kernels Eigen3::Eigen)
include(../support/skip.cmake)
tensorshard_skippable_suite(kernels_matrix_unit kernels_test "matrix unit")
# The packed tiles have no plain builds, so they run on the older instruction sets themselves.
foreach(set IN ITEMS avx2 baseline)
  add_test(NAME kernels_packed_${set} COMMAND kernels_test --test-suite=packed)
  set_tests_properties(kernels_packed_${set} PROPERTIES ENVIRONMENT TENSORSHARD_INSTRUCTION_SET=${set}
                       SKIP_REGULAR_EXPRESSION "TENSORSHARD_INSTRUCTION_SET is")
endforeach()
# The twins are meant to be plain, and g++ 12 warns falsely about Eigen's AVX-512 code.
target_compile_definitions(kernels_test PRIVATE EIGEN_DONT_VECTORIZE)
