if(TARGET tensorshard::text)
  tensorshard_test(gguf SOURCES faults_test.cpp models_test.cpp text_test.cpp
                   LIBRARIES tensorshard_engine tensorshard::text)
endif()
