// Tests that this machine may be unable to run. Put them in a suite with `doctest::skip()`, and give the suite its own
// ctest entry with `tensorshard_skippable_suite` from skip.cmake.
#pragma once

#include <doctest/doctest.h>

#include <string>

namespace support {

constexpr int skip_status = 77;
inline bool skipped = false;

/// The program will end with `skip_status`, unless something fails.
inline void skip(const std::string& reason) {
  skipped = true;
  MESSAGE("skipped: ", reason);
}

}  // namespace support
