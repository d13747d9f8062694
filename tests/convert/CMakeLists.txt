tensorshard_test(convert SOURCES merge_test.cpp)
