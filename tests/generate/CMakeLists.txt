if(TARGET tensorshard::text)
  tensorshard_test(generate SOURCES generate_test.cpp pipeline_test.cpp policies_test.cpp sampler_test.cpp
                   LIBRARIES tensorshard::text)
  # This unit instantiates the whole library, for models that are tiny.
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/generate_test.dir/Unity/unity_0_cxx.cxx
               APPEND PROPERTY COMPILE_OPTIONS -O0)
endif()
