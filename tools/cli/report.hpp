// Results as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/console.hpp"

namespace cli {

using Json = nlohmann::json;

inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

inline void print_json(const Json& value) { print(json_line(value)); }

}  // namespace cli
