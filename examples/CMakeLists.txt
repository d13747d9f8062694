set(TENSORSHARD_EXAMPLE_FLAGS -O0 CACHE STRING "Flags for the examples; -O2 to run them at full speed")

# The remaining arguments are components. An example is left out where one of them is missing. Each also builds
# from the headers alone, but then compiles the whole library.
function(tensorshard_example name)
  foreach(component IN LISTS ARGN)
    if(NOT TARGET ${component})
      return()
    endif()
  endforeach()
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE tensorshard_program ${ARGN} $<TARGET_NAME_IF_EXISTS:tensorshard::compiled>)
  target_compile_options(${name} PRIVATE ${TENSORSHARD_EXAMPLE_FLAGS})
endfunction()

tensorshard_example(stream_text tensorshard::text tensorshard::hub)
tensorshard_example(fork_sequences)
tensorshard_example(own_family)
tensorshard_example(own_mixer)
add_test(NAME own_mixer COMMAND own_mixer ${CMAKE_CURRENT_SOURCE_DIR}/own_mixer.json)
tensorshard_example(own_training_loop tensorshard::train)
