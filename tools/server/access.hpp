// Who may use the server.
#pragma once

#include <optional>
#include <string>

#include "server/failure.hpp"

namespace server {

struct Access {
  std::string key;  ///< Empty for none.
  bool on_loopback = true;

  /// `needs_key` is false for the routes that tell nothing.
  [[nodiscard]] std::optional<Failure> check(const http::Request& request, bool needs_key) const;
};

}  // namespace server
