tensorshard_test(simd OPTIMIZE SOURCES adapter_test.cpp)
