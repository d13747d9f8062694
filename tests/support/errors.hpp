// Checking what an exception says.
#pragma once

#include <doctest/doctest.h>

#include <initializer_list>
#include <string>
#include <string_view>

namespace support {

/// `action` must throw a `Kind` whose message contains each of `mentions`.
template <class Kind, class Action>
void check_fails(const Action& action, std::initializer_list<std::string_view> mentions) {
  try {
    action();
    FAIL_CHECK("nothing was thrown");
  } catch (const Kind& error) {
    const std::string message = error.what();
    for (const std::string_view mention : mentions) {
      CHECK_MESSAGE(message.find(mention) != std::string::npos, "\"", std::string(mention), "\" is not in: ", message);
    }
  }
}

}  // namespace support
