// The kernels that were compiled for one instruction set, and the choice among the sets.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "tensorshard/calibrate/kernel.hpp"
#include "tensorshard/kernels/kernels.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Constant data, so that reading it runs none of the set's instructions.
struct InstructionSet {
  std::string_view name;
  const char* (*missing)();  ///< An extension that this CPU lacks, or null. It runs on any CPU.
  std::array<const Kernels*, 5> dtypes;
  const Kernels* stored;
  const AttentionKernel* int8_attention;
  const training::Kernels* training;
  const calibration::RoundingKernel* rounding;
};

/// The names of those that were built and that this CPU has, best first.
std::vector<std::string_view> usable_instruction_sets();

/// The one that TENSORSHARD_INSTRUCTION_SET names, or else the best. Once chosen, it stays.
const InstructionSet& chosen_instruction_set();

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
