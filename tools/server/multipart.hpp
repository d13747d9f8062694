// Bodies of the type multipart/form-data.
#pragma once

#include "server/http.hpp"
#include "server/json.hpp"

namespace server {

/// An object of strings, which may hold any bytes. A name that ends in "[]" has an array of them. Throws `Failure`
/// unless the request is such a form, of a few dozen fields at most.
Json parse_form(const http::Request& request);

}  // namespace server
