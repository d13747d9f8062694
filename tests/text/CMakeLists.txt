if(TARGET tensorshard::text AND TARGET tensorshard::hub)
  tensorshard_test(text OPTIMIZE SOURCES dialect_test.cpp tokenizer_test.cpp tokenizer_faults_test.cpp tokenizer_limits_test.cpp
                                         hub_test.cpp hub_faults_test.cpp hub_gguf_test.cpp hub_trust_test.cpp published_test.cpp
                                         translation_test.cpp
                   LIBRARIES tensorshard::text tensorshard::hub)
  tensorshard_test(templates SOURCES template_test.cpp template_limits_test.cpp
                   LIBRARIES tensorshard::compiled tensorshard::text)
  include(../support/skip.cmake)
  tensorshard_skippable_suite(text_published text_test published)
endif()
