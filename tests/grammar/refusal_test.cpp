// Schemas that cannot be enforced, and the limits on compiling and matching.
#include <doctest/doctest.h>

#include "grammar/matching.hpp"
#include "support/errors.hpp"

namespace grammar_test { namespace {

void check_refused(const Json& schema, std::initializer_list<std::string_view> mentions) {
  support::check_fails<ts::InvalidArgument>([&] { return byte_level().constraints.schema(schema); }, mentions);
}

/// As a required property, so that the error must give a path.
void check_part_refused(const std::string& part, std::string_view keyword, std::string_view reason) {
  INFO(part);
  check_refused({{"type", "object"}, {"required", {"a/b"}}, {"properties", {{"a/b", Json::parse(part)}}}},
                {keyword, "#/properties/a~1b", reason});
}

TEST_CASE("a keyword that is not enforced is refused by name and path") {
  for (const std::string keyword : {"not", "if", "contains", "patternProperties", "dependencies", "dependentRequired",
                                    "dependentSchemas", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef"})
    check_part_refused("{\"" + keyword + R"(": {"type": "null"}})", keyword, "not supported");
  check_part_refused(R"({"uniqueItems": true})", "uniqueItems", "not supported");
  check_part_refused(R"({"multipleOf": 0.1})", "multipleOf", "integers");
  check_part_refused(R"({"format": "isbn"})", "format", "isbn");
  check_part_refused(R"({"minProperties": 2})", "minProperties", "unlisted");
  check_part_refused(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "oneOf", "together");
  check_part_refused(R"({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})", "oneOf", "together");
  check_part_refused(R"({"enum": [[1]], "maxItems": 0})", "enum", "not supported");
}

TEST_CASE("a malformed keyword is refused") {
  check_part_refused(R"({"type": ["null", "text"]})", "type", "\"text\"");
  check_part_refused(R"({"maxLength": -1})", "maxLength", "negative");
  check_part_refused(R"({"minimum": "1"})", "minimum", "number");
  check_part_refused(R"({"required": true})", "required", "list");
  check_part_refused(R"({"properties": []})", "properties", "object");
  check_part_refused(R"({"items": 3})", "items", "object or a boolean");
  for (const char* pattern :
       {"(a", "a)", "[a", "[b-a]", "*", "a{2,1}", "a\\", "\\x4", "(a)\\1", "\\b", "(?<=a)", "(?i)a", "\\p{Han}"})
    check_part_refused(Json{{"pattern", pattern}}.dump(), "pattern", "cannot be used");
  check_refused({{"const", "\xFF"}}, {"UTF-8"});
  check_refused(nullptr, {"object or a boolean"});
}

TEST_CASE("a reference must lead somewhere") {
  for (const char* target : {"#/$defs/missing", "#anchor", "other.json#/a", "#/required/7", "#/~"})
    check_part_refused(Json{{"$ref", target}}.dump(), "$ref", target);
  check_part_refused(R"({"$ref": "#/properties/a~1b"})", "$ref", "leads back");
  check_part_refused(R"({"anyOf": [{"type": "null"}, {"$ref": "#/properties/a~1b"}]})", "$ref", "leads back");
}

TEST_CASE("a schema that nothing fits is refused, with the part to blame") {
  for (const char* part :
       {"false", R"({"enum": []})", R"({"type": "string", "const": 1})", R"({"minLength": 3, "maxLength": 2})",
        R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})",
        R"({"pattern": "^(aa)+$", "minLength": 3, "maxLength": 3})",
        R"({"required": ["a"], "additionalProperties": false})", R"({"items": {"$ref": "#"}, "minItems": 1})"})
    check_part_refused(part, "no value", "fits");
}

TEST_CASE("a schema past a limit is refused") {
  Json deep = true, wide = Json::object(), chain{{"$ref", "#/$defs/0"}}, product;
  for (int level = 0; level < 129; ++level) deep = {{"items", std::move(deep)}};
  check_refused(deep, {"128 levels"});
  for (int index = 0; index <= 4096; ++index) wide.get_ref<Json::object_t&>().emplace_back(std::to_string(index), true);
  check_refused({{"properties", wide}}, {"4096 members"});
  check_refused({{"description", std::string(1 << 20, 'a')}}, {"1048576 bytes"});
  for (int link = 0; link < 70; ++link)
    chain["$defs"][std::to_string(link)]["$ref"] = "#/$defs/" + std::to_string(link + 1);
  chain["$defs"]["70"] = true;
  check_refused(chain, {"chain", "64"});
  for (int factor = 0; factor < 40; ++factor) product["allOf"].push_back(Json::parse(R"({"anyOf": [{}, {}]})"));
  check_refused(product, {"too complex"});
  check_part_refused(R"({"pattern": "a.{40}$"})", "too complex", "steps");
  check_refused({{"allOf", std::vector<Json>(3000, {{"pattern", "a"}})}}, {"2048 items"});
  check_refused({{"pattern", std::string(4097, 'a')}}, {"4096 bytes"});
  check_refused({{"pattern", std::string(65, '(')}}, {"64 groups"});
}

TEST_CASE("a text that is too deep or too ambiguous ends in an error") {
  const Sample& sample = byte_level();
  const auto open_arrays = [&](const ts::Constraint& constraint, size_t count) {
    return matcher_after(constraint, sample.spell(std::string(count, '[')));
  };
  CHECK(open_arrays(sample.constraints.json(), 300));
  support::check_fails<ts::Error>([&] { return open_arrays(sample.constraints.json(), 2000); }, {"too deeply"});
  const ts::Constraint doubling = sample.constraints.schema(
      Json::parse(R"({"anyOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}, "maxItems": 9}]})"));
  support::check_fails<ts::Error>([&] { return open_arrays(doubling, 30); }, {"the constraint is too"});
}

}}  // namespace grammar_test
