// The methods of strings, lists, dicts and loops, and the lookups `a.b` and `a[b]`.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "tensorshard/text/jinja/builtin.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// The part of a string that a method's `start` and `end` leave.
inline Value searched_part(Self self, Args args) {
  return args.positional.size() > 1 ? slice(self, args[1], args[2]) : self;
}

template <Side side>
Value has_affix(Self self, Args args) {
  const Value part = searched_part(self, args);
  return std::ranges::any_of(args[0].is_sequence() ? elements(args[0]) : List{args[0]}, [&](const Value& affix) {
    Budget::scan(affix.view().size());
    return side == Side::left ? part.view().starts_with(affix.view()) : part.view().ends_with(affix.view());
  });
}

template <Side side>
Value without_affix(Self self, Args args) {
  if (!has_affix<side>(self, args)) return self;
  const size_t affix = args[0].view().size();
  return self.text().part(self.view().substr(side == Side::left ? affix : 0, self.view().size() - affix));
}

template <Side from, bool required>
Value find_substring(Self self, Args args) {
  const Value part = searched_part(self, args);
  const size_t at = (from == Side::left ? find_first : find_last)(part.view(), args[0].view());
  if (at == nowhere && required) refuse("the substring is not found");
  if (at == nowhere) return -1;
  return slice_bound(args[1], static_cast<Integer>(length(self)), false, true) +
         static_cast<Integer>(length_of(part.view().substr(0, at)));
}

template <Side from>
Value partition(Self self, Args args) {
  const List parts = split(self.text(), args[0].text(), 1, from);
  if (parts.size() == 2) return {List{parts[0], args[0], parts[1]}, Type::tuple};
  return {from == Side::left ? List{self, Text(), Text()} : List{Text(), Text(), self}, Type::tuple};
}

template <Side side>
Value justify(Self self, Args args) {
  return padded(self.text(), args[0].integer(), args.text_or(1, " "), side);
}

template <Side side>
Value strip(Self self, Args args) {
  return stripped(self, args[0], side);
}

template <Side from>
Value split_at(Self self, Args args) {
  return split(self.text(), args[0], args.integer_or(1, -1), from);
}

template <const auto& test>
Value all_characters(Self self, Args /*args*/) {
  return consists_of(self.view(), test);
}

inline Value zero_filled(Self self, Args args) {
  const int sign = self.view().starts_with('-') || self.view().starts_with('+') ? 1 : 0;
  const Integer width = std::max<Integer>(args[0].integer(), 0) - sign;
  return concatenate(slice(self, 0, sign), padded(slice(self, sign, {}).text(), width, Text("0"), Side::right));
}

inline constexpr Builtin string_methods[] = {
    {"capitalize", "", [](Self self, Args) -> Value { return capitalized(self.text()); }},
    {"center", "width fillchar", justify<Side::both>},
    {"count", "sub start end",
     [](Self self, Args args) -> Value {
       const Value part = searched_part(self, args);
       return args[0].view().empty() ? length(part) + 1 : split(part.text(), args[0], -1, Side::left).size() - 1;
     }},
    {"endswith", "suffix start end", has_affix<Side::right>},
    {"find", "sub start end", find_substring<Side::left, false>},
    {"format", "*",
     [](Self self, Args args) -> Value { return brace_format(self.text(), args.positional, args.keywords); }},
    {"index", "sub start end", find_substring<Side::left, true>},
    {"isalnum", "", all_characters<is_alphanumeric>},
    {"isalpha", "", all_characters<is_letter>},
    {"isdecimal", "", all_characters<is_digit>},
    {"isdigit", "", all_characters<is_digit>},
    {"islower", "", [](Self self, Args) -> Value { return has_only_case(self.view(), is_lower); }},
    {"isspace", "", all_characters<is_space>},
    {"isupper", "", [](Self self, Args) -> Value { return has_only_case(self.view(), is_upper); }},
    {"join", "iterable", [](Self self, Args args) -> Value { return joined(elements(args[0]), self.text()); }},
    {"ljust", "width fillchar", justify<Side::left>},
    {"lower", "", [](Self self, Args) -> Value { return lower(self.text()); }},
    {"lstrip", "chars", strip<Side::left>},
    {"partition", "sep", partition<Side::left>},
    {"removeprefix", "prefix", without_affix<Side::left>},
    {"removesuffix", "suffix", without_affix<Side::right>},
    {"replace", "old new count",
     [](Self self, Args args) -> Value {
       return replaced(self.text(), args[0].view(), args[1].text(), args.integer_or(2, -1));
     }},
    {"rfind", "sub start end", find_substring<Side::right, false>},
    {"rindex", "sub start end", find_substring<Side::right, true>},
    {"rjust", "width fillchar", justify<Side::right>},
    {"rpartition", "sep", partition<Side::right>},
    {"rsplit", "sep maxsplit", split_at<Side::right>},
    {"rstrip", "chars", strip<Side::right>},
    {"split", "sep maxsplit", split_at<Side::left>},
    {"splitlines", "keepends", [](Self self, Args args) -> Value { return split_lines(self.text(), bool(args[0])); }},
    {"startswith", "prefix start end", has_affix<Side::left>},
    {"strip", "chars", strip<Side::both>},
    {"title", "",
     [](Self self, Args) -> Value {
       return titled(self.text(), [](std::string_view character) { return !is_cased(character); });
     }},
    {"upper", "", [](Self self, Args) -> Value { return upper(self.text()); }},
    {"zfill", "width", zero_filled},
};

/// transformers' sandbox refuses these too.
inline Value mutate(Self self, Args /*args*/) { refuse("a template may not change a ", self.type_name()); }

inline constexpr Builtin list_methods[] = {
    {"copy", "", [](Self self, Args) { return self; }},
    {"count", "value",
     [](Self self, Args args) -> Value {
       return std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, args[0]); });
     }},
    {"index", "value",
     [](Self self, Args args) -> Value {
       const size_t at = position_in(self.items(), args[0]);
       if (at == self.items().size()) refuse("the value is not in the list");
       return at;
     }},
    {"append", "*", mutate},
    {"extend", "*", mutate},
    {"insert", "*", mutate},
    {"pop", "*", mutate},
    {"remove", "*", mutate},
};

inline constexpr Builtin dict_methods[] = {
    {"copy", "", [](Self self, Args) { return self; }},
    {"get", "key default",
     [](Self self, Args args) {
       const Value* found = find_key(self.dict(), args[0]);
       return found != nullptr ? *found : args.positional.size() > 1 ? args[1] : Value::none();
     }},
    {"items", "", [](Self self, Args) -> Value { return pairs_of(self.dict()); }},
    {"keys", "", [](Self self, Args) { return listed(self); }},
    {"values", "", [](Self self, Args) -> Value { return self.dict().values; }},
    {"pop", "*", mutate},
    {"setdefault", "*", mutate},
    {"update", "*", mutate},
};

inline constexpr Builtin loop_methods[] = {
    {"cycle", "*",
     [](Self self, Args args) { return args[self.index() % std::max<size_t>(args.positional.size(), 1)]; }},
};

inline std::span<const Builtin> methods_of(const Value& value) {
  if (value.is(Type::string)) return string_methods;
  if (value.is(Type::dict)) return dict_methods;
  if (value.is(Type::loop)) return loop_methods;
  return value.is_sequence() ? list_methods : std::span<const Builtin>();
}

inline Value loop_attribute(const Value& loop, const Value& attribute) {
  const std::string_view name = attribute.view();
  const List& items = loop.items();
  const size_t at = loop.index();
  const size_t left = items.size() - at - 1;
  if (name == "index0" || name == "index") return name == "index" ? at + 1 : at;
  if (name == "first" || name == "last") return (name == "first" ? at : left) == 0;
  if (name == "revindex0" || name == "revindex") return name == "revindex" ? left + 1 : left;
  if (name == "depth0" || name == "depth") return name == "depth" ? 1 : 0;
  if (name == "length") return items.size();
  if (name == "previtem" && at > 0) return items[at - 1];
  if (name == "nextitem" && left > 0) return items[at + 1];
  return Value::missing(attribute);
}

/// Undefined if `object` has no such method.
inline Value method(const Value& object, const Value& name) {
  const std::span<const Builtin> methods = methods_of(object);
  const Builtin* found = name.is(Type::string) ? find_builtin(methods, name.view()) : nullptr;
  if (found == nullptr) return Value::missing(name);
  return Value(List{object}).as(Type::function, static_cast<size_t>(found - methods.data()));
}

/// The index of a tuple from the filter `groupby`, whose two items also have names.
inline constexpr size_t group_mark = 1;

/// `object[key]`, which falls back on a method.
inline Value item(const Value& object, const Value& key) {
  if (object.is(Type::undefined)) object.refuse_as("something to look into");
  if (object.is(Type::dict) || object.is(Type::space)) {
    if (const Value* found = find_key(object.object<Collection>(), key)) return *found;
  } else if (object.is(Type::loop) && key.is(Type::string)) {
    if (Value found = loop_attribute(object, key); !found.is(Type::undefined)) return found;
  } else if (object.is(Type::tuple) && object.index() == group_mark && key.is(Type::string)) {
    if (const size_t at = word_index("grouper list", key.view()); at < 2) return object.items()[at];
  } else if (key.is_whole() && (object.is_sequence() || object.is(Type::string))) {
    const auto size = static_cast<Integer>(length(object));
    const Integer at = key.integer() < 0 ? key.integer() + size : key.integer();
    if (at >= 0 && at < size)
      return object.is_sequence() ? object.items()[static_cast<size_t>(at)] : slice(object, at, at + 1);
  }
  return method(object, key);
}

/// `object.name`, where a method comes first: `schema.items` is never the schema's "items".
inline Value attribute(const Value& object, const Value& name) {
  Value found = method(object, name);
  return found ? found : item(object, name);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
