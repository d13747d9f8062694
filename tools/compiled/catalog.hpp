// The kernels of every dtype, by name.
#pragma once

#include <span>
#include <string_view>

#include "tensorshard/kernels/kernels.hpp"

namespace compiled {

std::span<const tensorshard::detail::Kernels* const> all_kernels();

/// Throws `InvalidArgument` for an unknown name.
const tensorshard::detail::Kernels& kernels(std::string_view dtype);

}  // namespace compiled
