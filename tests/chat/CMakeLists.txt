if(TARGET tensorshard::text)
  tensorshard_test(chat SOURCES parser_test.cpp text_encoder_test.cpp turn_test.cpp LIBRARIES tensorshard_engine tensorshard::text)
endif()
