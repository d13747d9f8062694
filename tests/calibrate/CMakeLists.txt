find_package(Eigen3 REQUIRED NO_MODULE)

tensorshard_test(calibrate SOURCES feedback_test.cpp model_test.cpp LIBRARIES tensorshard_engine Eigen3::Eigen)
