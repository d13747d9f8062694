// Whether a kernel uses the CPU's matrix unit: the switch, and what to tell the user.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Starts the unit for both formats of `kernels`, unless TENSORSHARD_MATRIX_UNIT turns it off.
[[gnu::cold]] inline UnitStatus start_matrix_unit(const Kernels& kernels) {
  const char* variable = std::getenv("TENSORSHARD_MATRIX_UNIT");
  const std::string_view choice = variable != nullptr && *variable != '\0' ? variable : "auto";
  if (choice != "auto" && choice != "off") {
    fail<InvalidArgument>("TENSORSHARD_MATRIX_UNIT is \"", choice, "\": unset it, or choose from auto, off");
  }
  const UnitStatus linear = kernels.linear.start_unit(choice == "auto");
  if (&kernels.vocabulary == &kernels.linear) return linear;
  const UnitStatus vocabulary = kernels.vocabulary.start_unit(linear.state == UnitState::on);
  if (vocabulary.state != UnitState::wrong) return linear;
  kernels.linear.start_unit(false);
  return vocabulary;
}

/// Empty, unless a unit that was wanted cannot be used.
[[gnu::cold]] inline std::string unit_warning(const UnitStatus& unit) {
  if (unit.state != UnitState::refused && unit.state != UnitState::wrong) return {};
  return concat(
      "the matrix unit (", unit.name, ") is not used, because ",
      unit.state == UnitState::refused ? "Linux refused this process the permission" : "it got a test product wrong",
      "; results are unaffected, and TENSORSHARD_MATRIX_UNIT=off silences this");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
