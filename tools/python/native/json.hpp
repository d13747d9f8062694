// Options come from Python as JSON, and results go back as JSON.
#pragma once

#include <string>

#include "cli/request_fields.hpp"

namespace python {

namespace ts = tensorshard;
using cli::Fields;
using std::size_t;
using ts::detail::concat;
using Json = nlohmann::ordered_json;

inline std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace python
