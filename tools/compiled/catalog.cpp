#include "compiled/catalog.hpp"

#include "compiled/archive/instruction_set.hpp"
#include "tensorshard/kernels/dtypes.hpp"

namespace compiled {

namespace ts = tensorshard;

std::span<const ts::detail::Kernels* const> all_kernels() { return ts::detail::chosen_instruction_set().dtypes; }

const ts::detail::Kernels& kernels(std::string_view dtype) { return ts::detail::dispatched_kernels(dtype); }

std::vector<std::string_view> usable_instruction_sets() { return ts::detail::usable_instruction_sets(); }

}  // namespace compiled
