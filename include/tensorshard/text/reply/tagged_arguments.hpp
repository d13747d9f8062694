// Arguments between tags, turned into JSON. Only the tool's schema tells whether 42 is a number or a string.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/reply/call_object.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

using OrderedJson = nlohmann::ordered_json;

/// Null if there is no such member, or `object` is no object.
inline const OrderedJson& member(const OrderedJson& object, const std::string& key) {
  static const OrderedJson none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

/// As within a JSON string. The text may end inside a character.
inline std::string escaped(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
      const std::string quoted = OrderedJson(std::string(1, byte)).dump();
      result.append(quoted, 1, quoted.size() - 2);
    } else {
      result += byte;
    }
  }
  return result;
}

/// Templates print these as Python does, and so the models learned them.
constexpr std::string_view python_as_json(std::string_view word) {
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

/// The types that a tool's parameter may have, as the first letters of their JSON values. Empty if it does not say.
inline std::string initials_of(const OrderedJson& parameters, const std::string& key) {
  constexpr std::pair<std::string_view, std::string_view> types[] = {
      {"string", "\""},          {"object", "{"},           {"array", "["}, {"boolean", "tf"}, {"null", "n"},
      {"number", "-0123456789"}, {"integer", "-0123456789"}};
  constexpr size_t most_schemas = 64;  // References may form a cycle.
  std::string initials;
  const auto add = [&](std::string_view name) {
    for (const auto& [type, letters] : types) initials += type == name ? letters : "";
  };
  std::vector<const OrderedJson*> schemas{&member(member(parameters, "properties"), key)};
  for (size_t index = 0; index < std::min(schemas.size(), most_schemas); ++index) {
    const OrderedJson& schema = *schemas[index];
    for (const OrderedJson& type : member(schema, "type")) add(type.is_string() ? type.get<std::string>() : "");
    for (const OrderedJson& value : member(schema, "enum")) add(value.type_name());
    if (schema.contains("const")) add(member(schema, "const").type_name());
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const OrderedJson& alternative : member(schema, keyword)) schemas.push_back(&alternative);
    }
    if (const OrderedJson& reference = member(schema, "$ref"); reference.is_string()) {
      const auto& path = reference.get_ref<const std::string&>();
      for (const char* keyword : {"$defs", "definitions"})
        schemas.push_back(&member(member(parameters, keyword), path.substr(path.rfind('/') + 1)));
    }
  }
  return initials;
}

/// Each member function returns the JSON text that is now certain.
class TaggedArguments {
 public:
  TaggedArguments() = default;
  /// The schema must outlive this.
  explicit TaggedArguments(const OrderedJson& parameters) : parameters_(&parameters) {}

  std::string begin_value(const std::string& key) {
    initials_ = initials_of(*parameters_, key);
    is_string_ = !initials_.empty() && initials_.find_first_not_of('"') == std::string::npos;
    return (std::exchange(begun_, true) ? ", \"" : "{\"") + escaped(key) + (is_string_ ? "\": \"" : "\": ");
  }

  std::string push(char byte) {
    if (is_string_) return escaped({&byte, 1});
    value_ += byte;
    return "";
  }

  std::string end_value() {
    if (is_string_) return "\"";
    const std::string value = std::exchange(value_, {});
    const std::string_view json = python_as_json(trimmed(value));
    const bool typed = !json.empty() && json[0] != '"' && OrderedJson::accept(std::string(json)) &&
                       (initials_.find('"') == std::string::npos || initials_.find(json[0]) != std::string::npos);
    return typed ? std::string(json) : '"' + escaped(value) + '"';
  }

  /// For a reply that ends within a value. The JSON is left unfinished, so that nobody takes it for whole.
  std::string break_off() { return std::exchange(value_, {}); }

  [[nodiscard]] bool is_begun() const { return begun_; }
  [[nodiscard]] std::string close() const { return begun_ ? "}" : "{}"; }

 private:
  const OrderedJson* parameters_ = nullptr;
  std::string initials_, value_;
  bool begun_ = false, is_string_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
