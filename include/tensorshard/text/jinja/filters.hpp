// What may follow `|`.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/jinja/list_filters.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// All of `digits` as a number. White space, a plus sign and underscores are allowed, as in Python.
template <class Number, class... Base>
std::optional<Number> number_from(std::string_view digits, Base... base) {
  Budget::spend(digits.size());
  std::string plain(strip_right(strip_left(digits)));
  std::erase(plain, '_');
  Number number{};
  const char* end = plain.data() + plain.size();
  const auto result = std::from_chars(plain.data() + (plain.starts_with('+') ? 1 : 0), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

inline std::optional<double> real_from(const Value& value) {
  if (value.is(Type::string)) return number_from<double>(value.view());
  return value.is_number() || value.is(Type::undefined) ? std::optional(value.real()) : std::nullopt;
}

inline Value int_filter(Self self, Args args) {
  if (self.is_whole()) return self.integer();
  const Integer base = args.integer_or(1, 10);
  if (base < 2 || base > 36) refuse("the base ", base, " is not from 2 to 36");
  if (self.is(Type::string)) {
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    const std::string_view digits = self.view().substr(self.view().starts_with(prefix) ? prefix.size() : 0);
    if (const auto whole = number_from<Integer>(digits, static_cast<int>(base))) return *whole;
  }
  if (const auto real = real_from(self); real && std::isfinite(*real)) return truncated(*real);
  return args.positional.empty() || args[0].is(Type::undefined) ? 0 : args[0];
}

inline Value float_filter(Self self, Args args) {
  const std::optional<double> real = real_from(self);
  return real ? *real : args.positional.empty() ? 0.0 : args[0];
}

inline Value round_filter(Self self, Args args) {
  const auto places = static_cast<int>(std::clamp<Integer>(args.integer_or(0, 0), -100, 100));
  const double scale = std::pow(10.0, places);
  const Text method = args.text_or(1, "common");
  if (method.view() == "ceil") return std::ceil(self.real() * scale) / scale;
  if (method.view() == "floor") return std::floor(self.real() * scale) / scale;
  if (method.view() != "common") refuse("round has no method '", method.view(), "'");
  if (places < 0) {
    const double unit = std::pow(10.0, -places);
    const double rounded = std::nearbyint(self.real() / unit) * unit;
    return self.is_whole() ? Value(truncated(rounded)) : rounded;
  }
  if (self.is_whole()) return self.integer();
  return number_from<double>(digits_of(self.real(), std::chars_format::fixed, places)).value_or(self.real());
}

/// A number of spaces, or the text itself.
inline Text indentation(const Value& width) {
  return (width.is(Type::string) ? width : repeat(Text(" "), width.integer())).text();
}

inline Value indent_filter(Self self, Args args) {
  const Text indent = indentation(args[0].is_absent() ? 4 : args[0]);
  const List lines = split_lines(Text(self.text()).append("\n"), false);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? args[1] : args[2] || lines[i]) out.append(indent);
    out.append(lines[i].text());
  }
  return out;
}

inline Value truncate_filter(Self self, Args args) {
  const Value most = args.integer_or(0, 255);
  const Value end = args.text_or(2, "...");
  if (is_at_most(length(self), add(args.integer_or(3, 5), most))) return self;
  const Value kept = slice(self, 0, subtract(Value(most), length(end)));
  return concatenate(args[1] ? Value(kept) : Value(split(kept.text(), Text(" "), 1, Side::right)[0]), end);
}

inline Value title_filter(Self self, Args /*args*/) {
  return titled(str(self).text(), [](std::string_view character) {
    return is_space(character) || std::string_view("-({[<").find(character) != nowhere;
  });
}

inline Value wordcount_filter(Self self, Args /*args*/) {
  const Text words = str(self).text().map(
      [](std::string_view character) { return is_alphanumeric(character) || character == "_" ? "w" : " "; });
  return split(words, {}, -1, Side::left).size();
}

/// transformers' own, which is json.dumps.
inline Value tojson_filter(Self self, Args args) {
  JsonWriter writer{.ensure_ascii = bool(args[0]), .sort_keys = bool(args[3])};
  if (!args[1].is_absent()) {
    writer.indent = indentation(args[1]);
    writer.comma = Text(",");
  }
  if (!args[2].is_absent()) {
    writer.comma = item(args[2], 0).text();
    writer.colon = item(args[2], 1).text();
  }
  writer.write(self);
  return std::move(writer.out);
}

inline Value default_filter(Self self, Args args) {
  if (args[1] ? bool(self) : !self.is(Type::undefined)) return self;
  return args.positional.empty() ? Text() : args[0];
}

inline Value format_filter(Self self, Args args) {
  const bool named = !args.keywords.items.empty();
  return percent_format(str(self).text(),
                        named ? Value(Type::dict, args.keywords) : Value(args.positional, Type::tuple));
}

inline constexpr Builtin filters[] = {
    {"abs", "", [](Self self, Args) { return self.real() < 0 ? negate(self) : self; }},
    {"attr", "name", [](Self self, Args args) { return (self.is(Type::dict) ? method : attribute)(self, args[0]); }},
    {"batch", "linecount fill_with", batch_filter},
    {"capitalize", "", [](Self self, Args) -> Value { return capitalized(str(self).text()); }},
    {"center", "width",
     [](Self self, Args args) -> Value {
       return padded(str(self).text(), args.integer_or(0, 80), Text(" "), Side::both);
     }},
    {"count", "", [](Self self, Args) -> Value { return length(self); }},
    {"d", "default_value boolean", default_filter},
    {"default", "default_value boolean", default_filter},
    {"dictsort", "case_sensitive by reverse", dictsort_filter},
    {"e", "", [](Self self, Args) { return markup(self); }},
    {"escape", "", [](Self self, Args) { return markup(self); }},
    {"first", "", end_filter<0>},
    {"float", "default", float_filter},
    {"format", "*", format_filter},
    {"groupby", "attribute default case_sensitive", groupby_filter},
    {"indent", "width first blank", indent_filter},
    {"int", "default base", int_filter},
    {"items", "",
     [](Self self, Args) { return Value(self.is(Type::undefined) ? List() : pairs_of(self.dict()), Type::generator); }},
    {"join", "d attribute",
     [](Self self, Args args) -> Value { return joined(follow_each(elements(self), args[1]), str(args[0]).text()); }},
    {"last", "", end_filter<-1>},
    {"length", "", [](Self self, Args) -> Value { return length(self); }},
    {"list", "", [](Self self, Args) { return listed(self); }},
    {"lower", "", [](Self self, Args) -> Value { return lower(str(self).text()); }},
    {"map", "*", map_filter},
    {"max", "case_sensitive attribute", extreme_filter<is_greater>},
    {"min", "case_sensitive attribute", extreme_filter<is_less>},
    {"reject", "*", select_filter<false, false>},
    {"rejectattr", "*", select_filter<false, true>},
    {"replace", "old new count",
     [](Self self, Args args) -> Value {
       return replaced(str(self).text(), str(args[0]).view(), str(args[1]).text(), args.integer_or(2, -1));
     }},
    {"reverse", "", reverse_filter},
    {"round", "precision method", round_filter},
    {"safe", "", [](Self self, Args) { return str(self).as_markup(); }},
    {"select", "*", select_filter<true, false>},
    {"selectattr", "*", select_filter<true, true>},
    {"sort", "reverse case_sensitive attribute", sort_filter},
    {"string", "", [](Self self, Args) { return str(self); }},
    {"sum", "attribute start", sum_filter},
    {"title", "", title_filter},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson_filter},
    {"trim", "chars", [](Self self, Args args) { return stripped(str(self), args[0], Side::both); }},
    {"truncate", "length killwords end leeway", truncate_filter},
    {"unique", "case_sensitive attribute", unique_filter},
    {"upper", "", [](Self self, Args) -> Value { return upper(str(self).text()); }},
    {"wordcount", "", wordcount_filter},
};

inline const Builtin& filter_named(std::string_view name) {
  const Builtin* found = find_builtin(filters, name);
  if (found == nullptr) refuse("the filter '", name, "' is not supported");
  return *found;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
