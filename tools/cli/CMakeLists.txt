find_package(CLI11 REQUIRED)
foreach(component IN ITEMS text hub)
  if(NOT TARGET tensorshard::${component})
    message(FATAL_ERROR "The command line needs PCRE2, utf8proc, SentencePiece and libcurl; ./run build installs them")
  endif()
endforeach()

# The commands share the library's headers, so they are compiled as one unit. main.cpp has CLI11 instead.
add_executable(tensorshard_cli main.cpp bench.cpp console.cpp generate.cpp info.cpp logits.cpp models.cpp perplexity.cpp
               merge.cpp plan.cpp tokenize.cpp)
target_link_libraries(tensorshard_cli PRIVATE tensorshard_engine tensorshard::text tensorshard::hub CLI11::CLI11)
target_compile_definitions(tensorshard_cli PRIVATE TENSORSHARD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorshard_cli PROPERTIES OUTPUT_NAME tensorshard RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
