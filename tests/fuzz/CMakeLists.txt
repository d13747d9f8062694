# run.sh builds these with clang's sanitizers. In any other build they are only listed, for clang-tidy.
option(TENSORSHARD_FUZZ "Link the fuzz targets with libFuzzer" OFF)
if(NOT TARGET tensorshard::text)
  return()
endif()

add_library(fuzz_driver OBJECT EXCLUDE_FROM_ALL driver.cpp)
target_link_libraries(fuzz_driver PUBLIC tensorshard_program)
target_include_directories(fuzz_driver PUBLIC ..)
target_compile_definitions(fuzz_driver PRIVATE TENSORSHARD_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
foreach(name IN ITEMS safetensors torch manifests configs tokenizers templates)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_driver)
  if(TENSORSHARD_FUZZ)
    target_compile_definitions(fuzz_${name} PRIVATE _GLIBCXX_ASSERTIONS)
    target_compile_options(fuzz_${name} PRIVATE ${sanitizers}
                           -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/not_ours.txt)
    target_link_options(fuzz_${name} PRIVATE ${sanitizers})
  endif()
endforeach()
target_link_libraries(fuzz_tokenizers PRIVATE tensorshard::text)
target_link_libraries(fuzz_templates PRIVATE tensorshard::text)
