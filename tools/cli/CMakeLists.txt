find_package(CLI11 REQUIRED)
foreach(component IN ITEMS text hub)
  if(NOT TARGET tensorshard::${component})
    message(FATAL_ERROR "The command line needs PCRE2, utf8proc, SentencePiece and libcurl; ./run build installs them")
  endif()
endforeach()
if(NOT TARGET tensorshard::eigen)
  message(FATAL_ERROR "The command line needs Eigen (Debian: libeigen3-dev); ./run build installs it")
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(TENSORSHARD_CLI_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(TENSORSHARD_LIBEDIT QUIET IMPORTED_TARGET libedit)
if(NOT TENSORSHARD_LIBEDIT_FOUND)
  message(FATAL_ERROR "The command line needs libedit (Debian: libedit-dev); ./run build installs it")
endif()
find_path(TENSORSHARD_CSV_INCLUDE_DIR csv.h)
find_library(TENSORSHARD_CSV_LIBRARY csv)
if(NOT TENSORSHARD_CSV_INCLUDE_DIR OR NOT TENSORSHARD_CSV_LIBRARY)
  message(FATAL_ERROR "The command line needs libcsv (Debian: libcsv-dev); ./run build installs it")
endif()

# The readers of users' files. Their sources join the unit of the commands, and that of their own test.
add_library(tensorshard_readers INTERFACE)
target_sources(tensorshard_readers INTERFACE classes.cpp columns.cpp dataset.cpp input.cpp instructions.cpp rows.cpp)
target_include_directories(tensorshard_readers INTERFACE ${PROJECT_SOURCE_DIR}/tools)
target_include_directories(tensorshard_readers SYSTEM INTERFACE ${TENSORSHARD_CSV_INCLUDE_DIR})
target_link_libraries(tensorshard_readers INTERFACE PkgConfig::TENSORSHARD_CLI_UTF8PROC ${TENSORSHARD_CSV_LIBRARY})

# The commands share the library's headers, so they are compiled as one unit. program.cpp has CLI11 instead.
add_library(tensorshard_commands OBJECT program.cpp bench.cpp console.cpp download.cpp generate.cpp info.cpp job.cpp launcher.cpp
            logits.cpp models.cpp perplexity.cpp merge.cpp plan.cpp shard.cpp signals.cpp tokenize.cpp train.cpp)
target_link_libraries(tensorshard_commands PUBLIC tensorshard_devices tensorshard::text tensorshard::hub CLI11::CLI11)
target_sources(tensorshard_commands PRIVATE answers.cpp chat.cpp conversation.cpp data.cpp generate_rows.cpp line_editor.cpp
               encoding.cpp estimate.cpp gauge.cpp passages.cpp prompter.cpp request_fields.cpp transcribe.cpp
               example_encoder.cpp training_data.cpp)
target_link_libraries(tensorshard_commands PRIVATE tensorshard_readers PkgConfig::TENSORSHARD_LIBEDIT tensorshard::eigen
                      tensorshard::audio)
target_compile_definitions(tensorshard_commands PRIVATE TENSORSHARD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorshard_commands PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 POSITION_INDEPENDENT_CODE ON)
set_source_files_properties(program.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
# It has Eigen and training's operations, which the others need not wait for.
set_source_files_properties(shard.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)

# tensorshard_command_line(TARGET [MPI_LIBRARY]): the program, at the cost of two small files and a link.
function(tensorshard_command_line target)
  add_executable(${target} ${PROJECT_SOURCE_DIR}/tools/cli/entry.cpp ${PROJECT_SOURCE_DIR}/tools/cli/mpi.cpp)
  target_link_libraries(${target} PRIVATE tensorshard_commands tensorshard_server ${ARGN})
  if(ARGN)
    target_compile_definitions(${target} PRIVATE TENSORSHARD_WITH_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  endif()
endfunction()

if(TARGET tensorshard::mpi)
  tensorshard_command_line(tensorshard_cli tensorshard::mpi)
else()
  tensorshard_command_line(tensorshard_cli)
endif()
set_target_properties(tensorshard_cli PROPERTIES OUTPUT_NAME tensorshard RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TENSORSHARD_INSTALL)
  # An MPI outside the loader's path must still be found.
  set_target_properties(tensorshard_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tensorshard_cli)
endif()
