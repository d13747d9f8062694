// A schema as JSON: its size, its references, and the paths in its errors.
#pragma once

#include <charconv>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "tensorshard/text/grammar/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Json = nlohmann::ordered_json;

/// Before anything recurses into it.
inline void check_schema_shape(const Json& value, size_t depth = 0) {
  if (!value.is_structured()) return;
  if (depth == max_schema_depth) fail<InvalidArgument>("the schema nests more than ", max_schema_depth, " levels");
  if (value.is_object() && value.size() > max_schema_members)
    fail<InvalidArgument>("the schema has an object of more than ", max_schema_members, " members");
  for (const Json& each : value) check_schema_shape(each, depth + 1);
}

inline std::string text_of_schema(const Json& schema) {
  check_schema_shape(schema);
  std::string text;
  try {
    text = schema.dump();
  } catch (const Json::type_error&) {
    fail<InvalidArgument>("the schema has a string that is not valid UTF-8");
  }
  if (text.size() > max_schema_bytes) fail<InvalidArgument>("the schema has more than ", max_schema_bytes, " bytes");
  return text;
}

class SchemaDocument {
 public:
  explicit SchemaDocument(const std::string& text) : root_(Json::parse(text)) {}

  [[nodiscard]] const Json& root() const { return root_; }

  /// Null unless `reference` is a JSON pointer into this document, as a URI's fragment.
  [[nodiscard]] const Json* find(std::string_view reference) const {
    if (!reference.starts_with('#')) return nullptr;
    std::string pointer;
    for (size_t at = 1; at < reference.size(); ++at) {
      unsigned char byte = 0;
      const char* digits = reference.data() + at + 1;
      const bool escaped = reference[at] == '%' && at + 2 < reference.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      pointer += escaped ? static_cast<char>(byte) : reference[at];
      at += escaped ? 2 : 0;
    }
    try {
      return &root_.at(Json::json_pointer(pointer));
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  /// By a search, since only errors need it.
  [[nodiscard]] std::string path_of(const Json& part) const {
    Json::json_pointer path;
    locate(root_, part, path);
    return "#" + path.to_string();
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Json& schema, std::string_view keyword, const Parts&... reason) const {
    fail<InvalidArgument>("the schema's \"", keyword, "\" at ", path_of(schema), " ", reason...);
  }

  [[noreturn]] void refuse_combinators(const Json& schema) const {
    fail<InvalidArgument>("the schema at ", path_of(schema), " is in a chain of more than ", max_combinator_depth,
                          " uses of $ref, allOf, anyOf and oneOf");
  }

 private:
  static bool locate(const Json& within, const Json& part, Json::json_pointer& path) {
    if (&within == &part || !within.is_structured()) return &within == &part;
    for (const auto& member : within.items()) {
      path.push_back(member.key());
      if (locate(member.value(), part, path)) return true;
      path.pop_back();
    }
    return false;
  }

  Json root_;
};

/// One member of a schema. Each way to read its value refuses a value of another kind.
struct Keyword {
  const SchemaDocument& document;
  const Json& schema;
  std::string_view name;
  const Json& value;

  [[nodiscard]] bool is(std::string_view other) const { return name == other; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    document.refuse(schema, name, reason...);
  }

  [[nodiscard]] const Json* sibling(const std::string& other) const {
    const auto found = schema.find(other);
    return found == schema.end() ? nullptr : &*found;
  }

  [[nodiscard]] const Json& list() const {
    if (!value.is_array()) refuse("must be a list");
    return value;
  }

  [[nodiscard]] const Json& number() const {
    if (!value.is_number()) refuse("must be a number");
    return value;
  }

  [[nodiscard]] const std::string& text() const {
    if (!value.is_string()) refuse("must be a string");
    return value.get_ref<const std::string&>();
  }

  [[nodiscard]] const Json& target() const {
    const Json* found = document.find(text());
    if (found == nullptr) refuse("has \"", text(), "\", which is not a part of this schema");
    return *found;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
