# The Python package: one module that holds the library and the command line. See docs/python.md.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_folder)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
set(nanobind_DIR ${nanobind_folder})
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # nanobind's sources are not ours to check.
find_package(nanobind CONFIG REQUIRED)

# These do not know Python, and share the library's headers, so they are compiled as one unit.
add_library(tensorshard_python_native OBJECT native/call.cpp native/commands.cpp native/encoding.cpp
            native/generation.cpp native/hosted.cpp native/model.cpp native/options.cpp native/sequences.cpp
            native/speech.cpp)
target_link_libraries(tensorshard_python_native PRIVATE tensorshard_catalog tensorshard::text tensorshard::audio)
target_compile_options(tensorshard_python_native PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_target_properties(tensorshard_python_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      POSITION_INDEPENDENT_CODE ON EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS ON)

nanobind_add_module(tensorshard_python_module STABLE_ABI NB_SUPPRESS_WARNINGS native/module.cpp native/mpi_loader.cpp)
target_link_libraries(tensorshard_python_module PRIVATE tensorshard_commands tensorshard_python_native tensorshard_server
                      ${CMAKE_DL_LIBS})
target_compile_definitions(tensorshard_python_module PRIVATE TENSORSHARD_VERSION="${PROJECT_VERSION}")
target_link_options(tensorshard_python_module PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
set_target_properties(tensorshard_python_module PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/lib
                      EXPORT_COMPILE_COMMANDS ON)
set(on_demand "")

if(TARGET tensorshard::mpi)
  add_library(tensorshard_python_mpi MODULE native/mpi_plugin.cpp ../cli/mpi.cpp)
  target_link_libraries(tensorshard_python_mpi PRIVATE tensorshard::mpi tensorshard_flags)
  target_link_options(tensorshard_python_mpi PRIVATE LINKER:--wrap=MPI_Init_thread)
  target_include_directories(tensorshard_python_mpi PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_compile_definitions(tensorshard_python_mpi PRIVATE TENSORSHARD_COMPILED TENSORSHARD_WITH_MPI OMPI_SKIP_MPICXX
                             MPICH_SKIP_MPICXX)
  set_target_properties(tensorshard_python_mpi PROPERTIES OUTPUT_NAME tensorshard_mpi CXX_VISIBILITY_PRESET hidden
                        UNITY_BUILD ON EXPORT_COMPILE_COMMANDS ON)
  list(APPEND on_demand tensorshard_python_mpi)
endif()

# Downloads load libcrypto by name, and try libcrypto.so last. A wheel's own copy has another name, so this empty
# library stands in and leads to it.
find_library(TENSORSHARD_LIBCRYPTO NAMES libcrypto.so.3 libcrypto.so.4 libcrypto.so.1.1)
if(SKBUILD AND TENSORSHARD_LIBCRYPTO)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(tensorshard_python_crypto MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(tensorshard_python_crypto PRIVATE -Wl,--no-as-needed ${TENSORSHARD_LIBCRYPTO})
  set_target_properties(tensorshard_python_crypto PROPERTIES OUTPUT_NAME crypto)
  list(APPEND on_demand tensorshard_python_crypto)
endif()

add_custom_target(tensorshard_python DEPENDS tensorshard_python_module ${on_demand})
set_target_properties(tensorshard_python_module ${on_demand} PROPERTIES
                      EXCLUDE_FROM_ALL ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tensorshard_python_module LIBRARY DESTINATION tensorshard COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS ${on_demand} LIBRARY DESTINATION tensorshard/lib COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY tensorshard DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
