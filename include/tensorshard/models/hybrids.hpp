// The families with layers that keep a state.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

using Hybrids = AnyOf<>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
