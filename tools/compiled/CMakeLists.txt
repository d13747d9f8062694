# The library's templates, compiled once for the command line, the tests and the benchmarks. A source file for each
# dtype keeps every compilation small.
add_library(tensorshard_kernels STATIC catalog.cpp)
target_link_libraries(tensorshard_kernels PUBLIC tensorshard_program)
target_include_directories(tensorshard_kernels PUBLIC ${PROJECT_SOURCE_DIR}/tools)
foreach(dtype IN ITEMS f32 bf16 f16 int8 int4)
  add_library(tensorshard_${dtype} OBJECT dtype.cpp)
  target_link_libraries(tensorshard_${dtype} PRIVATE tensorshard_program)
  target_compile_definitions(tensorshard_${dtype} PRIVATE DTYPE=${dtype})
  target_sources(tensorshard_kernels PRIVATE $<TARGET_OBJECTS:tensorshard_${dtype}>)
endforeach()

add_library(tensorshard_engine STATIC engine.cpp families.cpp)
target_link_libraries(tensorshard_engine PUBLIC tensorshard_kernels)

add_library(tensorshard_training STATIC training.cpp training_kernels.cpp)
target_link_libraries(tensorshard_training PUBLIC tensorshard_engine tensorshard::train)
# Only the kernels gain from more, and the rest compiles in much less time.
set_source_files_properties(training.cpp PROPERTIES COMPILE_OPTIONS -O1)
