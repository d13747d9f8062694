# Programs written against each release, built from the headers alone. Never edit them: see CONTRIBUTING.md.
# The order matters: the first two files show what their headers give before any other is included.
tensorshard_test(compatibility
                 SOURCES 0.1.0/own_families.cpp 0.1.0/engine_users.cpp 0.1.0/config.cpp 0.1.0/families.cpp
                         0.1.0/structs.cpp 0.1.0/engine.cpp 0.1.0/collectives.cpp 0.1.0/convert.cpp 0.1.0/simd.cpp
                         0.1.0/training.cpp
                 LIBRARIES tensorshard::train)

foreach(component IN ITEMS eigen text hub mpi)
  if(TARGET tensorshard::${component})
    target_sources(compatibility_test PRIVATE 0.1.0/${component}.cpp)
    target_link_libraries(compatibility_test PRIVATE tensorshard::${component})
  endif()
endforeach()

if(TARGET tensorshard::mpi AND MPIEXEC_EXECUTABLE)
  add_test(NAME compatibility_mpi COMMAND ${PROJECT_SOURCE_DIR}/tests/comm/one_host.sh ${MPIEXEC_EXECUTABLE} 2
                                          $<TARGET_FILE:compatibility_test> --no-skip --test-suite=launched)
  set_tests_properties(compatibility_mpi PROPERTIES LABELS mpi TIMEOUT 300 FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endif()
