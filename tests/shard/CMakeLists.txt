tensorshard_test(shard SOURCES partition_test.cpp)
