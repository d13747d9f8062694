find_package(doctest REQUIRED)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC tensorshard_program doctest::doctest)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           TENSORSHARD_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

target_compile_options(test_main PRIVATE -O0)

# One program, `<name>_test`, from the test files of one folder. They are compiled as a single unit, because the
# library's headers cost more than the tests do, and unoptimised unless OPTIMIZE says that they run long.
function(tensorshard_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "OPTIMIZE" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${TEST_SOURCES})
  target_link_libraries(${name}_test PRIVATE test_main ${TEST_LIBRARIES})
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name}_test PRIVATE $<IF:$<BOOL:${TEST_OPTIMIZE}>,-O1,-O0>)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
