if(TARGET tensorshard::text)
  tensorshard_test(generate SOURCES generate_test.cpp pipeline_test.cpp policies_test.cpp sampler_test.cpp
                   LIBRARIES tensorshard::text)
endif()
