#include "server/json.hpp"

namespace server {
namespace {

/// Copying and printing JSON recurse, and an object that keeps its order compares each new key with all before it.
void check_shape(std::string_view text) {
  constexpr size_t most_levels = 64, most_values = size_t{1} << 21U, most_members = 10'000;
  std::vector<size_t> members;  // Of each level that is open.
  size_t values = 0, comparisons = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quoted || letter == '"') {
      if (letter == '\\') ++at;
      quoted = quoted != (letter == '"');
      continue;
    }
    if (letter == '[' || letter == '{') members.push_back(0);
    if ((letter == ']' || letter == '}') && !members.empty()) members.pop_back();
    if (letter == ':' && !members.empty()) comparisons += members.back()++;
    if (letter == ',' || letter == '[' || letter == '{') ++values;

    if (letter == '\0') throw FieldError("", "the body is not valid JSON: it has a NUL byte");
    if (members.size() > most_levels) throw FieldError("", concat("the body has more than ", most_levels, " levels"));
    if (values > most_values) throw FieldError("", concat("the body has more than ", most_values, " values"));
    if (comparisons > most_members * most_members / 2)
      throw FieldError("", concat("the body's objects are too large: one alone may have ", most_members, " members"));
  }
}

}  // namespace

Json parse_object(std::string_view text) {
  check_shape(text);
  try {
    Json value = Json::parse(text);
    if (!value.is_object()) throw FieldError("", "the body must be a JSON object");
    return value;
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.parse_error.101] parse error at line 1, ..."
    throw FieldError("",
                     "the body is not valid JSON: " + ts::detail::printable(reason.substr(reason.find(' ') + 1, 300)));
  }
}

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string event(const Json& data) { return concat("data: ", dump(data), "\n\n"); }

std::string named_event(std::string_view type, const Json& members) {
  Json data{{"type", type}};
  data.update(members);
  return concat("event: ", type, "\n", event(data));
}

std::vector<Fields> objects_in(const Fields& holder, std::string_view name, std::string_view path) {
  std::vector<Fields> objects;
  const Json* array = holder.find(name);
  if (array == nullptr) return objects;
  if (!array->is_array()) holder.refuse(name, "must be an array");
  for (const Json& object : *array)
    objects.emplace_back(object, concat(path, path.empty() ? "" : ".", name, "[", objects.size(), "]"));
  return objects;
}

std::string required_text(const Fields& holder, std::string_view name) {
  std::optional<std::string> text = holder.text(name);
  if (!text) holder.refuse(name, "is required");
  return std::move(*text);
}

}  // namespace server
