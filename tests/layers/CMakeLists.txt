find_package(Eigen3 REQUIRED NO_MODULE)
tensorshard_test(layers SOURCES hybrid_test.cpp mixer_test.cpp LIBRARIES tensorshard_training Eigen3::Eigen)
target_compile_definitions(layers_test PRIVATE EIGEN_DONT_VECTORIZE)
