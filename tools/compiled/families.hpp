// Every family, as data.
#pragma once

#include <vector>

#include "tensorshard/layers/architecture.hpp"

namespace compiled {

const std::vector<tensorshard::detail::Family>& families();

}  // namespace compiled
