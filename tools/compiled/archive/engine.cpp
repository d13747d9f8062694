#include "tensorshard/runtime/model_impl.hpp"
