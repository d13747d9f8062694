#include "tensorshard/text/hub_impl.hpp"
