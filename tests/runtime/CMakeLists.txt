tensorshard_test(runtime SOURCES adapter_test.cpp batch_test.cpp cache_test.cpp load_test.cpp offload_test.cpp read_ahead_test.cpp
                 choices_test.cpp draft_policy_test.cpp draft_test.cpp estimate_test.cpp scheduler_test.cpp step_test.cpp
                 beam_test.cpp state_test.cpp window_test.cpp
                 LIBRARIES tensorshard_engine)
target_sources(runtime_test PRIVATE meters.cpp)
set_source_files_properties(meters.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(runtime_test PRIVATE LINKER:--wrap=malloc,--wrap=mmap,--wrap=pread)

if(TARGET tensorshard::text AND TARGET tensorshard::hub)
  target_sources(runtime_test PRIVATE trained_test.cpp)
  target_link_libraries(runtime_test PRIVATE tensorshard::text tensorshard::hub)
  include(../support/skip.cmake)
  tensorshard_skippable_suite(runtime_gpt2 runtime_test gpt2)
  tensorshard_skippable_suite(runtime_smollm2 runtime_test smollm2)
endif()
