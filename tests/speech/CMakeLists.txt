if(TARGET tensorshard::audio AND TARGET tensorshard::text AND TARGET tensorshard::hub)
  tensorshard_test(speech SOURCES audio_test.cpp whisper_test.cpp
                   LIBRARIES tensorshard_engine tensorshard::audio tensorshard::text tensorshard::hub)
  include(../support/skip.cmake)
  tensorshard_skippable_suite(speech_published speech_test published)
endif()
