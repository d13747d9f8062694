// Reads a JSON Schema: checks its keywords, follows its references, and refuses what cannot be enforced.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/grammar/formats.hpp"
#include "tensorshard/text/grammar/numbers.hpp"
#include "tensorshard/text/grammar/rules.hpp"
#include "tensorshard/text/grammar/schema_document.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// A set of JSON's types. A number is an integer or a fraction.
using Types = unsigned;
inline constexpr Types nulls = 1, booleans = 2, integers = 4, fractions = 8, strings = 16, arrays = 32, objects = 64;
inline constexpr Types numbers = integers | fractions, all_types = 127;

inline Real real_of(const Json& number) {
  if (number.is_number_float()) return number.get<double>();
  return number.is_number_unsigned() ? static_cast<Real>(number.get<std::uint64_t>())
                                     : static_cast<Real>(number.get<std::int64_t>());
}

inline Types type_of(const Json& value) {
  if (value.is_number()) return real_of(value) == std::floor(real_of(value)) ? integers : fractions;
  if (value.is_structured()) return value.is_array() ? arrays : objects;
  return value.is_string() ? strings : value.is_boolean() ? booleans : nulls;
}

inline Bounds both(Bounds a, Bounds b) { return {std::max(a.least, b.least), std::min(a.most, b.most)}; }

struct Schema;
using Schemas = std::vector<const Schema*>;

/// An `anyOf`, or a `oneOf`.
struct Alternatives {
  const Schema* owner;
  Schemas options;
  bool exclusive;
};

/// One object of the document. Its views point into that.
struct Schema {
  const Json* source = nullptr;
  Types types = all_types;
  Types described = 0;  ///< Those that it has keywords for.
  std::vector<std::vector<const Json*>> value_lists{};

  NumberRange range{};
  Bounds length{}, item_count{}, property_count{};
  Term pattern = Regexes::anything, format = Regexes::anything;

  Schemas first_items{};
  const Schema* other_items = nullptr;

  bool lists_properties = false;
  std::vector<std::string_view> keys{};  ///< Of `properties`, in order.
  std::map<std::string_view, const Schema*> properties{};
  std::vector<std::string_view> required{};
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;

  Schemas all_of{};  ///< With the target of `$ref`.
  std::vector<Alternatives> alternatives{};

  [[nodiscard]] bool only_refers() const {
    return types == all_types && described == 0 && value_lists.empty() && alternatives.empty();
  }
};

/// Reads only what the root can reach.
class SchemaReader {
 public:
  SchemaReader(const SchemaDocument& document, Regexes& regexes, Budget& budget)
      : document_(document), regexes_(regexes), budget_(budget), root_(subschema(document.root())) {
    while (!unread_.empty()) {
      Schema& schema = *unread_.front();
      unread_.pop_front();
      read(schema);
    }
    std::map<const Schema*, size_t> heights;
    for (const Schema& schema : schemas_) combinator_height(schema, 0, heights);
  }

  [[nodiscard]] const Schema* root() const { return root_; }

 private:
  const Schema* subschema(const Json& source) {
    if (const auto known = by_source_.find(&source); known != by_source_.end()) return known->second;
    if (!source.is_object() && !source.is_boolean())
      fail<InvalidArgument>("the schema at ", document_.path_of(source), " must be an object or a boolean");
    budget_.spend(8 * Budget::allocation);
    Schema* schema = unread_.emplace_back(&schemas_.emplace_back(&source));
    if (source.is_object() && source.contains("nullable") && source["nullable"] == true) {
      const Schema *plain = schema, *null = &schemas_.emplace_back(&source, nulls);
      schema = &schemas_.emplace_back(&source);
      schema->alternatives.push_back({schema, {plain, null}, false});
    }
    return by_source_[&source] = schema;
  }

  void read(Schema& schema) {
    if (schema.source->is_boolean()) {
      schema.types = *schema.source == true ? all_types : 0;
      return;
    }
    for (auto member = schema.source->begin(); member != schema.source->end(); ++member) {
      const Keyword keyword{document_, *schema.source, member.key(), member.value()};
      if (read_number_keyword(schema, keyword)) schema.described |= numbers;
      if (read_string_keyword(schema, keyword)) schema.described |= strings;
      if (read_array_keyword(schema, keyword)) schema.described |= arrays;
      if (read_object_keyword(schema, keyword)) schema.described |= objects;
      read_general_keyword(schema, keyword);
    }
  }

  Schemas subschemas(const Keyword& keyword) {
    Schemas all;
    for (const Json& each : keyword.list()) all.push_back(subschema(each));
    return all;
  }

  /// Keywords that are unknown only annotate, as the standard has it.
  void read_general_keyword(Schema& schema, const Keyword& keyword) {
    const Json& value = keyword.value;
    if (keyword.is("type")) {
      Types types = value.is_array() ? 0 : named_type(keyword, value);
      for (size_t index = 0; value.is_array() && index < value.size(); ++index)
        types |= named_type(keyword, value[index]);
      schema.types &= types;
    } else if (keyword.is("const")) {
      schema.value_lists.push_back({&value});
    } else if (keyword.is("enum")) {
      schema.value_lists.emplace_back();
      for (const Json& each : keyword.list()) schema.value_lists.back().push_back(&each);
    } else if (keyword.is("$ref")) {
      schema.all_of.push_back(subschema(keyword.target()));
    } else if (keyword.is("allOf")) {
      for (const Schema* part : subschemas(keyword)) schema.all_of.push_back(part);
    } else if (keyword.is("anyOf") || keyword.is("oneOf")) {
      schema.alternatives.push_back({&schema, subschemas(keyword), keyword.is("oneOf")});
    } else if (keyword.is("not") && (value == true || value == Json::object())) {
      schema.types = 0;
    } else if (keyword.is("uniqueItems") && value != false) {
      const Json* most = keyword.sibling("maxItems");
      if (most == nullptr || !(*most == 0 || *most == 1)) keyword.refuse("is not supported");
    }
    for (const std::string_view name : {"if", "contains", "patternProperties", "dependencies", "dependentRequired",
                                        "dependentSchemas", "$dynamicRef", "$recursiveRef"})
      if (keyword.is(name)) keyword.refuse("is not supported");
    if ((keyword.is("unevaluatedItems") || keyword.is("unevaluatedProperties")) && value != true)
      keyword.refuse("is not supported");
    if (keyword.is("not") && schema.types != 0 && value != false) keyword.refuse("is not supported");
  }

  static Types named_type(const Keyword& keyword, const Json& name) {
    static constexpr std::pair<std::string_view, Types> names[] = {
        {"null", nulls},     {"boolean", booleans}, {"integer", integers}, {"number", numbers},
        {"string", strings}, {"array", arrays},     {"object", objects}};
    for (const auto& [each, type] : names)
      if (name.is_string() && name.get_ref<const std::string&>() == each) return type;
    keyword.refuse("has ", name.dump(), ", which is not a type");
  }

  static bool read_number_keyword(Schema& schema, const Keyword& keyword) {
    NumberRange& range = schema.range;
    if (keyword.is("multipleOf")) {
      const Real step = real_of(keyword.number());
      if (step < 1 || step >= unbounded || step != std::floor(step))
        keyword.refuse("is supported only for small positive integers");
      range.multiple = static_cast<Count>(step);
      schema.types &= ~fractions;
      return true;
    }
    if (keyword.is("format") && keyword.value == "int32") {
      range = {std::max(range.low, -0x1p31L), std::min(range.high, 0x1p31L - 1), range.multiple};
      return true;
    }
    const bool is_low = keyword.is("minimum") || keyword.is("exclusiveMinimum");
    if (!is_low && !keyword.is("maximum") && !keyword.is("exclusiveMaximum")) return false;
    // In draft 4, `exclusiveMinimum` is a flag for `minimum`.
    const Json* flag = keyword.sibling(is_low ? "exclusiveMinimum" : "exclusiveMaximum");
    if (flag == &keyword.value && flag->is_boolean()) return false;
    Real bound = real_of(keyword.number());
    if (flag == &keyword.value || (flag != nullptr && *flag == true))
      bound = std::nextafter(bound, is_low ? infinity : -infinity);
    (is_low ? range.low : range.high) = is_low ? std::max(range.low, bound) : std::min(range.high, bound);
    return true;
  }

  static bool read_bound(Bounds& bounds, const Keyword& keyword, std::string_view least, std::string_view most) {
    if (!keyword.is(least) && !keyword.is(most)) return false;
    const Real count = real_of(keyword.number());
    if (count < 0 || count != std::floor(count)) keyword.refuse("must be an integer that is not negative");
    if (keyword.is(least) && count >= unbounded) keyword.refuse("must be less than ", unbounded);
    const auto bound = static_cast<Count>(std::min<Real>(count, unbounded));
    bounds = both(bounds, keyword.is(least) ? Bounds{bound, unbounded} : Bounds{0, bound});
    return true;
  }

  bool read_string_keyword(Schema& schema, const Keyword& keyword) {
    if (keyword.is("pattern")) {
      const std::string& pattern = keyword.text();
      try {
        const auto [term, length] = regexes_.without_count(PatternParser::parse(pattern, regexes_, budget_));
        schema.pattern = regexes_.search(term);
        schema.length = both(schema.length, length);
      } catch (const InvalidArgument& reason) {
        keyword.refuse("cannot be used: ", reason.what());
      }
      return true;
    }
    if (!keyword.is("format")) return read_bound(schema.length, keyword, "minLength", "maxLength");
    const std::optional<std::string> pattern = pattern_of_format(keyword.text());
    // Zod has many formats of its own, and gives each one's pattern beside it.
    const Json* type = keyword.sibling("type");
    const bool is_moot =
        keyword.sibling("pattern") != nullptr || (type != nullptr && type->is_string() && *type != "string");
    if (!pattern && !is_moot) keyword.refuse("has \"", keyword.text(), "\", which is not supported; give a pattern");
    if (!pattern || pattern->empty()) return false;
    schema.format = once(formats_, keyword.text(), [&] { return PatternParser::parse(*pattern, regexes_, budget_); });
    return true;
  }

  bool read_array_keyword(Schema& schema, const Keyword& keyword) {
    // Before draft 2020-12, `items` could be what `prefixItems` is, and then `additionalItems` followed it.
    const Json* items = keyword.is("additionalItems") ? keyword.sibling("items") : nullptr;
    if (keyword.is("prefixItems") || (keyword.is("items") && keyword.value.is_array())) {
      schema.first_items = subschemas(keyword);
    } else if (keyword.is("items") || (items != nullptr && items->is_array())) {
      schema.other_items = subschema(keyword.value);
    } else {
      return read_bound(schema.item_count, keyword, "minItems", "maxItems");
    }
    return true;
  }

  bool read_object_keyword(Schema& schema, const Keyword& keyword) {
    if (keyword.is("properties")) {
      if (!keyword.value.is_object()) keyword.refuse("must be an object");
      schema.lists_properties = true;
      for (auto member = keyword.value.begin(); member != keyword.value.end(); ++member)
        schema.properties[schema.keys.emplace_back(member.key())] = subschema(member.value());
    } else if (keyword.is("required")) {
      for (const Json& key : keyword.list()) {
        if (!key.is_string()) keyword.refuse("must be a list of strings");
        schema.required.emplace_back(key.get_ref<const std::string&>());
      }
    } else if (keyword.is("additionalProperties")) {
      schema.other_properties = subschema(keyword.value);
    } else if (keyword.is("propertyNames")) {
      schema.property_names = subschema(keyword.value);
    } else {
      return read_bound(schema.property_count, keyword, "minProperties", "maxProperties");
    }
    return true;
  }

  /// The longest chain of schemas that apply to the same value. `heights` has 0 for those on the way here.
  size_t combinator_height(const Schema& schema, size_t depth, std::map<const Schema*, size_t>& heights) const {
    const auto [entry, is_new] = heights.try_emplace(&schema, 0);
    if (!is_new && entry->second == 0)
      document_.refuse(*schema.source, "$ref", "leads back there without entering an array or an object");
    if (is_new && depth <= max_combinator_depth) {
      size_t below = 0;
      Schemas parts = schema.all_of;
      for (const Alternatives& each : schema.alternatives)
        parts.insert(parts.end(), each.options.begin(), each.options.end());
      for (const Schema* part : parts) below = std::max(below, combinator_height(*part, depth + 1, heights));
      entry->second = below + 1;
    }
    if (depth + entry->second > max_combinator_depth) document_.refuse_combinators(*schema.source);
    return entry->second;
  }

  const SchemaDocument& document_;
  Regexes& regexes_;
  Budget& budget_;
  std::deque<Schema> schemas_;
  std::deque<Schema*> unread_;
  std::map<const Json*, const Schema*> by_source_;
  std::map<std::string, Term> formats_;
  const Schema* root_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
