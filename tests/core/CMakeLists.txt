tensorshard_test(core OPTIMIZE SOURCES basics_test.cpp placement_test.cpp scalar_test.cpp threads_test.cpp)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(core_test PRIVATE baseline_unit.cpp target_test.cpp)
  set_source_files_properties(baseline_unit.cpp PROPERTIES COMPILE_OPTIONS "-march=x86-64;-O0")
endif()
