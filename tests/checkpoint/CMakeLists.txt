tensorshard_test(checkpoint SOURCES config_test.cpp deepspeed_test.cpp limits_test.cpp names_test.cpp open_test.cpp
                                    output_test.cpp pattern_test.cpp rearranged_test.cpp tensor_test.cpp
                                    torch_test.cpp)
include(../support/skip.cmake)
tensorshard_skippable_suite(checkpoint_mount checkpoint_test mount)
