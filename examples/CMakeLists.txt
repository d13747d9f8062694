function(tensorshard_example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE tensorshard_program ${ARGN})
endfunction()

tensorshard_example(stream_text tensorshard::text tensorshard::hub)
tensorshard_example(fork_sequences)
tensorshard_example(own_family)
