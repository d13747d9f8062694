# Beast and Asio are headers only.
find_package(Boost 1.74 CONFIG QUIET)
if(NOT Boost_FOUND)
  message(FATAL_ERROR "The command line needs Boost's headers, 1.74 or later (Debian: libboost-dev); ./run build installs them")
endif()

if(NOT TARGET tensorshard::audio)
  message(FATAL_ERROR "The command line needs libsndfile, libsoxr and Eigen (Debian: libsndfile1-dev libsoxr-dev libeigen3-dev); ./run build installs them")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/index.html page/chat.css page/chat.js)
file(READ page/index.html page_html)
file(READ page/chat.css page_css)
file(READ page/chat.js page_js)
configure_file(page.hpp.in include/server/page.hpp @ONLY)

# Two units: http.cpp has Boost, and the others share the library's headers.
add_library(tensorshard_server STATIC http.cpp access.cpp chat_completions.cpp completions.cpp failure.cpp job.cpp json.cpp
            embeddings.cpp encoder_queue.cpp messages.cpp metrics.cpp responses.cpp router.cpp serve.cpp service.cpp tokens.cpp
            multipart.cpp transcriptions.cpp)
target_include_directories(tensorshard_server PRIVATE ${PROJECT_SOURCE_DIR}/tools ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(tensorshard_server PRIVATE tensorshard_catalog tensorshard::text tensorshard::audio Boost::headers)
target_compile_options(tensorshard_server PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_target_properties(tensorshard_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 POSITION_INDEPENDENT_CODE ON)
set_source_files_properties(http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
