// Chooses the instruction set.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "compiled/archive/instruction_set.hpp"
#include "tensorshard/core/error.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

// Each is kernels.cpp, compiled for one set. The build lists them, best first.
extern "C" const InstructionSet TENSORSHARD_SET_SYMBOLS;

namespace {

constexpr auto built_sets = [](const auto&... sets) { return std::array{&sets...}; }(TENSORSHARD_SET_SYMBOLS);

const InstructionSet& choose_instruction_set() {
  const std::vector<std::string_view> usable = usable_instruction_sets();
  if (usable.empty()) {
    fail<Unsupported>("this program's kernels need a CPU with ", built_sets.back()->missing(),
                      ", which this one lacks: build it with more sets in TENSORSHARD_INSTRUCTION_SETS");
  }
  const char* variable = std::getenv("TENSORSHARD_INSTRUCTION_SET");
  const std::string_view wanted = variable != nullptr && *variable != '\0' ? variable : usable.front();
  const char* missing = nullptr;
  for (const InstructionSet* set : built_sets) {
    if (set->name != wanted) continue;
    missing = set->missing();
    if (missing == nullptr) return *set;
  }

  std::string remedy = ": unset it, or choose from";
  for (const std::string_view name : usable) remedy += concat(name == usable.front() ? " " : ", ", name);
  if (missing != nullptr) {
    fail<Unsupported>("TENSORSHARD_INSTRUCTION_SET is ", wanted, ", but this CPU lacks ", missing, remedy);
  }
  fail<InvalidArgument>("TENSORSHARD_INSTRUCTION_SET is \"", wanted, "\", for which this program has no kernels",
                        remedy);
}

}  // namespace

std::vector<std::string_view> usable_instruction_sets() {
  std::vector<std::string_view> names;
  for (const InstructionSet* set : built_sets) {
    // The native set may have the name of another.
    if (set->missing() == nullptr && std::ranges::count(names, set->name) == 0) names.push_back(set->name);
  }
  return names;
}

const InstructionSet& chosen_instruction_set() {
  static const InstructionSet& chosen = choose_instruction_set();
  return chosen;
}

const Kernels& dispatched_kernels(std::string_view dtype) {
  for (const Kernels* kernels : chosen_instruction_set().dtypes) {
    if (kernels->dtype == dtype) return *kernels;
  }
  if (const Kernels* stored = chosen_instruction_set().stored; stored->dtype == dtype) return *stored;
  fail<InvalidArgument>("there is no dtype \"", dtype, "\": use f32, bf16, f16, int8, int4 or stored");
}

const AttentionKernel& dispatched_int8_attention() { return *chosen_instruction_set().int8_attention; }

const training::Kernels& training::dispatched_kernels() { return *chosen_instruction_set().training; }

const calibration::RoundingKernel& calibration::dispatched_rounding() { return *chosen_instruction_set().rounding; }

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
