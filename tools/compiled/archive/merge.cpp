#include "tensorshard/convert/merge_impl.hpp"
