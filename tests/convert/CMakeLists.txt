tensorshard_test(convert SOURCES merge_test.cpp shard_test.cpp LIBRARIES tensorshard_engine)
