// Results as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/console.hpp"

namespace cli {

using Json = nlohmann::json;

inline void print_json(const Json& value) { print(value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"); }

}  // namespace cli
