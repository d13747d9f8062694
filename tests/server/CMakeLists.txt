if(NOT TARGET tensorshard_cli)
  return()
endif()
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

function(tensorshard_server_test name)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
                       ENVIRONMENT "PROGRAM=$<TARGET_FILE:tensorshard_cli>;MPIEXEC=${MPIEXEC_EXECUTABLE}")
endfunction()

tensorshard_server_test(server -m unittest openai_test dialects_test harmony_test transport_test adapters_test encoders_test
                        speech_test.Routes speech_test.Command)
tensorshard_server_test(server_page page_test.py)
if(TARGET tensorshard::mpi AND MPIEXEC_EXECUTABLE)
  tensorshard_server_test(server_mpi -m unittest launched_test speech_test.Launched)
  set_tests_properties(server_mpi PROPERTIES LABELS mpi)
endif()
