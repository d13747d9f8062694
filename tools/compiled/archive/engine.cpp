#include "tensorshard/generate/generate_impl.hpp"
#include "tensorshard/runtime/model_impl.hpp"
