# Sanitizers add initialisers of their own.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_test(NAME compiled_sealed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sealed_test.sh $<TARGET_FILE:tensorshard_archive>)
endif()
