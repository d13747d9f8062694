tensorshard_test(models OPTIMIZE SOURCES reference_test.cpp sharding_test.cpp spellings_test.cpp refusals_test.cpp table_test.cpp formats_test.cpp
                                         folders_test.cpp sizes_test.cpp encoders_test.cpp quantised_test.cpp
                 LIBRARIES tensorshard_engine)
if(TARGET tensorshard::text AND TARGET tensorshard::hub)
  tensorshard_test(published_models SOURCES published_test.cpp
                   LIBRARIES tensorshard_engine tensorshard::text tensorshard::hub)
  set_tests_properties(published_models PROPERTIES SKIP_RETURN_CODE 77)
endif()
