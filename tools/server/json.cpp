#include "server/json.hpp"

#include "tensorshard/text/ordered_json.hpp"

namespace server {

Json parse_object(std::string_view text) {
  Json value = ts::detail::parse_ordered_json(text, "the body");
  if (!value.is_object()) throw FieldError("", "the body must be a JSON object");
  return value;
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
