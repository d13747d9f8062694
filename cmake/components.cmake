# The library's targets. `tensorshard::tensorshard` is the core; each other component exists where its packages do.
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(PkgConfig QUIET)
# Static dispatch uses only Highway's headers, and its CMake package would add HWY_* macros to the user's code.
find_path(TENSORSHARD_HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)

add_library(tensorshard_core INTERFACE)
add_library(tensorshard::tensorshard ALIAS tensorshard_core)
target_compile_features(tensorshard_core INTERFACE cxx_std_20)
target_include_directories(tensorshard_core INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(tensorshard_core SYSTEM INTERFACE $<BUILD_INTERFACE:${TENSORSHARD_HIGHWAY_INCLUDE_DIR}>)
target_link_libraries(tensorshard_core INTERFACE Threads::Threads nlohmann_json::nlohmann_json)

function(tensorshard_component name)
  add_library(tensorshard_${name} INTERFACE)
  add_library(tensorshard::${name} ALIAS tensorshard_${name})
  target_link_libraries(tensorshard_${name} INTERFACE tensorshard_core ${ARGN})
endfunction()

# Training needs no package beyond the core's.
tensorshard_component(train)

if(PkgConfig_FOUND)
  pkg_check_modules(TENSORSHARD_TEXT QUIET IMPORTED_TARGET libpcre2-8>=10.40 libutf8proc sentencepiece)
endif()
if(TENSORSHARD_TEXT_FOUND)
  tensorshard_component(text PkgConfig::TENSORSHARD_TEXT)
endif()

find_package(CURL QUIET)
if(CURL_FOUND)
  tensorshard_component(hub CURL::libcurl)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/mpi.cmake)
