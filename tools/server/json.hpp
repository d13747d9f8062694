// JSON as it comes from clients and goes to them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/request_fields.hpp"

namespace server {

namespace ts = tensorshard;
using cli::FieldError;
using cli::Fields;
using std::size_t;
using ts::detail::concat;
using Json = nlohmann::ordered_json;
using Ids = std::vector<ts::TokenId>;

/// Throws `FieldError` unless `text` is a JSON object within the limits.
Json parse_object(std::string_view text);

/// Bytes that form no character become U+FFFD.
std::string dump(const Json& value);

/// A server-sent event.
std::string event(const Json& data);
/// One that is named by its "type", which is put before the other members.
std::string named_event(std::string_view type, const Json& members);

/// The elements of an array of objects, which may be absent. `path` names `holder` in messages.
std::vector<Fields> objects_in(const Fields& holder, std::string_view name, std::string_view path = "");
std::string required_text(const Fields& holder, std::string_view name);

}  // namespace server
