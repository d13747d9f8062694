if(TARGET tensorshard::text)
  tensorshard_test(generate SOURCES config_test.cpp generate_test.cpp pipeline_test.cpp policies_test.cpp sampler_test.cpp
                   threads_test.cpp
                   LIBRARIES tensorshard::text)
endif()
