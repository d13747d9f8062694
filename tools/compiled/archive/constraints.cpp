#include "tensorshard/text/constraints_impl.hpp"
