find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)

if(TARGET tensorshard_cli)
  set(check Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_commands.py $<TARGET_FILE:tensorshard_cli>
            ${PROJECT_SOURCE_DIR}/run)
  add_test(NAME docs_commands COMMAND ${check} ${pages})
  add_test(NAME docs_wrong_commands COMMAND ${check} ${CMAKE_CURRENT_SOURCE_DIR}/wrong_page.md)
  set_tests_properties(docs_wrong_commands PROPERTIES PASS_REGULAR_EXPRESSION
      "int3 not in.*not expected.*not a command.*--output is required.*no job absent.*--gone is no.*of train: --adapter, --batch")
endif()

# Compiles every C++ block of the manual. If one uses a name that it does not declare, add that to context.hpp.
set(components tensorshard::text tensorshard::hub tensorshard::audio tensorshard::mpi tensorshard::eigen tensorshard::opencl
               tensorshard::train)
foreach(component IN LISTS components)
  if(NOT TARGET ${component})
    message(STATUS "There is no ${component}, so the manual's code is not compiled")
    return()
  endif()
endforeach()

add_custom_command(OUTPUT snippets.cpp DEPENDS extract_snippets.py ${pages} VERBATIM
                   COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/extract_snippets.py snippets.cpp ${pages})

add_library(doc_snippets OBJECT snippets.cpp)
target_link_libraries(doc_snippets PRIVATE tensorshard_program ${components} $<TARGET_NAME_IF_EXISTS:tensorshard::compiled>)
target_include_directories(doc_snippets PRIVATE ..)
# A block shows results without using them, and its main() is now an ordinary function.
# As options of the source, these follow -Wall, which for clang++ would turn them on again.
set_source_files_properties(snippets.cpp PROPERTIES COMPILE_OPTIONS "-O0;-Wno-unused;-Wno-return-type")
# Keeps the generated file from clang-tidy.
set_target_properties(doc_snippets PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
