if(TARGET tensorshard::text AND TARGET tensorshard::hub)
  tensorshard_test(text OPTIMIZE SOURCES tokenizer_test.cpp tokenizer_faults_test.cpp tokenizer_limits_test.cpp
                                         hub_test.cpp hub_trust_test.cpp published_test.cpp
                   LIBRARIES tensorshard::text tensorshard::hub)
  include(../support/skip.cmake)
  tensorshard_skippable_suite(text_published text_test published)
endif()
