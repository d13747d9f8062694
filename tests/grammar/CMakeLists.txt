if(TARGET tensorshard::text)
  tensorshard_test(grammar SOURCES expression_test.cpp refusal_test.cpp schema_test.cpp
                   LIBRARIES tensorshard::compiled tensorshard::text)
endif()
