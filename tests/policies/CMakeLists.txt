set(folders $<TARGET_PROPERTY:tensorshard_program,INTERFACE_INCLUDE_DIRECTORIES>)
add_test(NAME wrong_policies COMMAND_EXPAND_LISTS
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect_errors.sh ${CMAKE_CURRENT_SOURCE_DIR}/wrong_policies.cc
                 ${CMAKE_CXX_COMPILER} -std=c++20 "-I$<JOIN:${folders},;-I>")
