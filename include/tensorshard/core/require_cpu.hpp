// Include this in one source file, and the program ends with a message, before any other code of it runs, on a CPU
// that lacks instructions it was built for. It is the only part of the library that prints or exits.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "tensorshard/core/cpu.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

[[gnu::constructor(101)]] TENSORSHARD_ANY_CPU static void require_cpu() {
  const char* missing = missing_instructions();
  if (missing == nullptr) return;
  // Not fprintf, whose fortified form is inline.
  std::fputs("error: this program was built for a CPU with ", stderr);
  std::fputs(missing, stderr);
  std::fputs(", which this one lacks: build it here, or for the oldest CPU in use\n", stderr);
  std::_Exit(1);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
