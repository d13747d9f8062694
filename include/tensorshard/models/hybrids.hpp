// The families with layers that keep a state.
#pragma once

#include "tensorshard/models/granite_hybrid.hpp"
#include "tensorshard/models/lfm2.hpp"
#include "tensorshard/models/nemotron_h.hpp"
#include "tensorshard/models/qwen3_next.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

using Hybrids = AnyOf<GraniteHybrid, Lfm2, Lfm2Moe, NemotronH, Qwen3Next, Qwen35, Qwen35Moe>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models
