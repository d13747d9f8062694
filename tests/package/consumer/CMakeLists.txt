# A user's project. ROUTE says how it gets tensorshard, and COMPONENTS what it asks for.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A project that brings its own dependencies, as targets of these names.
foreach(dependency IN LISTS OWN_TARGETS)
  string(MAKE_C_IDENTIFIER ${dependency} name)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/own/${name})
  add_library(${dependency} INTERFACE IMPORTED)
  target_include_directories(${dependency} INTERFACE ${PROJECT_BINARY_DIR}/own/${name})
endforeach()
if(TARGET hwy)
  target_compile_definitions(hwy INTERFACE HWY_STATIC_DEFINE)
endif()

if(ROUTE STREQUAL "find_package")
  find_package(tensorshard ${VERSION} REQUIRED COMPONENTS ${COMPONENTS} OPTIONAL_COMPONENTS ${OPTIONAL_COMPONENTS})
  foreach(component IN LISTS OPTIONAL_COMPONENTS)
    message(STATUS "${component} found: ${tensorshard_${component}_FOUND}")
  endforeach()
  # A second search, as another dependency of the project might make, must do no harm.
  find_package(tensorshard REQUIRED)
else()
  if(DEFINED COMPONENTS)
    set(TENSORSHARD_COMPONENTS "${COMPONENTS}")
  endif()
  if(ROUTE STREQUAL "FetchContent")
    include(FetchContent)
    FetchContent_Declare(tensorshard GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
    FetchContent_MakeAvailable(tensorshard)
  else()
    add_subdirectory(${SOURCE} tensorshard)
  endif()
endif()

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE tensorshard::tensorshard)

if(WITH_COMPILED)
  add_executable(generate_compiled generate.cpp)
  target_link_libraries(generate_compiled PRIVATE tensorshard::compiled)

  # As a Python module would be. The archive comes last, after the libraries that it needs.
  add_library(everything MODULE everything.cpp)
  target_link_libraries(everything PRIVATE tensorshard::text tensorshard::hub tensorshard::compiled)
  target_link_options(everything PRIVATE LINKER:--as-needed,--no-undefined)
  add_executable(everything_program everything.cpp)
  target_link_libraries(everything_program PRIVATE tensorshard::text tensorshard::hub tensorshard::compiled)
endif()

if(LINKED_COMPONENTS)
  list(TRANSFORM LINKED_COMPONENTS PREPEND tensorshard::)
  add_executable(components components.cpp)
  target_link_libraries(components PRIVATE ${LINKED_COMPONENTS})
endif()

# A library that passes tensorshard on to its own users can be exported.
add_library(wrapper INTERFACE)
target_link_libraries(wrapper INTERFACE tensorshard::tensorshard $<$<BOOL:${WITH_COMPILED}>:tensorshard::compiled>)
install(TARGETS wrapper EXPORT wrapper)
install(EXPORT wrapper DESTINATION wrapper)
