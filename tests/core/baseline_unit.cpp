// Compiled for the plainest x86-64, and linked with files that are not.
#include "tensorshard/core/error.hpp"

const char* const* baseline_target_name() { return &tensorshard::detail::target_name; }

void fail_in_baseline() { tensorshard::detail::fail<tensorshard::FileError>("thrown by baseline code"); }
