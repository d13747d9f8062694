if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/configure_test.sh)
endif()
