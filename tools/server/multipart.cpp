#include "server/multipart.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "server/failure.hpp"

namespace server {
namespace {

constexpr size_t most_form_fields = 64;

bool starts_with_in_any_case(std::string_view text, std::string_view start) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(text.substr(0, start.size()), start, {}, lower, lower);
}

/// Of a header such as `form-data; name="file"`. `key` ends with its equals sign. Empty if there is none.
std::string_view header_parameter(std::string_view header, std::string_view key) {
  bool quoted = false;
  for (size_t at = 0; at < header.size(); ++at) {
    if (header[at] == '"') quoted = !quoted;
    if (quoted || header[at] != ';') continue;
    std::string_view rest = header.substr(std::min(header.find_first_not_of(" \t", at + 1), header.size()));
    if (!starts_with_in_any_case(rest, key)) continue;
    rest.remove_prefix(key.size());
    return rest.starts_with('"') ? rest.substr(1, rest.find('"', 1) - 1) : rest.substr(0, rest.find_first_of("; \t"));
  }
  return {};
}

/// Moves `text` past the next `mark`, and returns what came before it.
std::string_view take_until(std::string_view& text, std::string_view mark) {
  // Unlike std::string_view::find, it takes linear time on any text.
  const void* found = memmem(text.data(), text.size(), mark.data(), mark.size());
  if (found == nullptr) throw Failure(400, "the form ends before its last boundary");
  const std::string_view before(text.begin(), static_cast<const char*>(found));
  text.remove_prefix(before.size() + mark.size());
  return before;
}

}  // namespace

Json parse_form(const http::Request& request) {
  const std::string_view type = request.header("content-type"), boundary = header_parameter(type, "boundary=");
  if (!starts_with_in_any_case(type, "multipart/form-data") || boundary.empty())
    throw Failure(400, "the Content-Type must be multipart/form-data, with a boundary");
  const std::string delimiter = concat("\r\n--", boundary);
  std::string_view rest = request.body;
  take_until(rest, std::string_view(delimiter).substr(2));

  Json form = Json::object();
  for (size_t fields = 0; !rest.starts_with("--"); ++fields) {
    if (fields == most_form_fields) throw Failure(400, concat("a form may have ", most_form_fields, " fields"));
    take_until(rest, "\r\n");
    std::string name;
    for (std::string_view line = take_until(rest, "\r\n"); !line.empty(); line = take_until(rest, "\r\n")) {
      if (starts_with_in_any_case(line, "content-disposition:")) name = header_parameter(line, "name=");
    }
    if (name.empty()) throw Failure(400, "a part of the form has no name");
    const bool listed = name.ends_with("[]");
    if (!listed && form.contains(name)) throw FieldError(name, concat(name, " is given twice"));
    (listed ? form[name].emplace_back() : form[name]) = std::string(take_until(rest, delimiter));
  }
  return form;
}

}  // namespace server
