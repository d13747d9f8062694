tensorshard_test(convert SOURCES merge_test.cpp shard_test.cpp kept_test.cpp published_test.cpp
                 LIBRARIES tensorshard_engine)
include(../support/skip.cmake)
tensorshard_skippable_suite(convert_mount convert_test mount)
