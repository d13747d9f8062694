// The kernels of every dtype, by name, for the instruction set that was chosen at run time.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace compiled {

std::span<const tensorshard::detail::Kernels* const> all_kernels();

/// Throws `InvalidArgument` for an unknown name.
const tensorshard::detail::Kernels& kernels(std::string_view dtype);

/// Those that TENSORSHARD_INSTRUCTION_SET may name on this CPU, best first.
std::vector<std::string_view> usable_instruction_sets();

}  // namespace compiled
