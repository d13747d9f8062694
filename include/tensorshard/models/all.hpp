// The list of all families.
#pragma once

#include "tensorshard/models/gpt2.hpp"
#include "tensorshard/models/llama.hpp"
#include "tensorshard/models/mistral.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::models {

using All = AnyOf<Llama, Mistral, Mixtral, Gpt2>;

}  // namespace tensorshard::inline TENSORSHARD_TARGET::models
