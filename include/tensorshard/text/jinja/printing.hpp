// Values as text: Python's str, repr and json.dumps.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/text/jinja/strings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// `format` is what std::to_chars takes: a base, or a notation and a precision of at most 100.
template <class Number, class... Format>
std::string digits_of(Number number, Format... format) {
  std::array<char, 512> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, format...).ptr};
}

inline std::string real_repr(double number) {
  if (std::isnan(number)) return "nan";
  if (number != 0 && (std::abs(number) < 1e-4 || std::abs(number) >= 1e16))
    return digits_of(number, std::chars_format::scientific);
  const std::string digits = digits_of(number, std::chars_format::fixed);
  return digits.find('.') == nowhere ? digits + ".0" : digits;
}

inline std::string hex_escape(char letter, text::CodePoint point, size_t width) {
  const std::string digits = digits_of(point, 16);
  return std::string{'\\', letter}.append(width - digits.size(), '0').append(digits);
}

inline void append_string_repr(Text& out, const Text& string) {
  const bool doubled = string.view().find('\'') != nowhere && string.view().find('"') == nowhere;
  const std::string_view quote = doubled ? "\"" : "'";
  const auto escape = [&](std::string_view character) {
    if (character == quote || character == "\\") return std::string{'\\', character[0]};
    if (const size_t at = std::string_view("\n\r\t").find(character); at != nowhere)
      return std::string{'\\', "nrt"[at]};
    const utf8proc_category_t category = category_of(character);
    if (character == " " || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS))
      return std::string(character);
    const text::CodePoint point = text::code_point(character);
    return point < 0x100     ? hex_escape('x', point, 2)
           : point < 0x10000 ? hex_escape('u', point, 4)
                             : hex_escape('U', point, 8);
  };
  out.append(quote).append(string.map(escape)).append(quote);
}

inline void append_repr(Text& out, const Value& value) {
  Budget::spend(1);
  if (value.is(Type::string)) return append_string_repr(out, value.text());
  if (!value.is_collection()) {
    out.append(value.is(Type::undefined) ? "Undefined"
               : value.is(Type::none)    ? "None"
               : value.is(Type::boolean) ? (value ? "True" : "False")
               : value.is(Type::integer) ? digits_of(value.integer())
               : value.is(Type::real)    ? real_repr(value.real())
                                         : concat("<", value.type_name(), ">"));
    return;
  }
  const std::string_view brackets = value.is(Type::dict) ? "{}" : value.is(Type::tuple) ? "()" : "[]";
  const List& items = value.items();
  out.append(brackets.substr(0, 1));
  for (size_t i = 0; i < items.size(); ++i) {
    append_repr(out.append(i == 0 ? "" : ", "), items[i]);
    if (value.is(Type::dict)) append_repr(out.append(": "), value.dict().values[i]);
  }
  out.append(value.is(Type::tuple) && items.size() == 1 ? "," : "").append(brackets.substr(1));
}

inline Value repr(const Value& value) {
  Text out;
  append_repr(out, value);
  return out;
}

inline Value str(Value value) {
  if (value.is(Type::string)) return value;
  return value.is(Type::undefined) ? Text() : repr(value);
}

inline Text joined(const List& items, const Text& separator) {
  Text out;
  for (const Value& item : items) {
    if (&item != items.data()) out.append(separator);
    out.append(str(item).text());
  }
  return out;
}

inline Value markup(const Value& value) {
  return value.is_markup() ? value : Value(html_escaped(str(value).text())).as_markup();
}

struct JsonWriter {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent{};
  Text comma{", "};
  Text colon{": "};
  Text out{};

  void write(const Value& value, size_t depth = 0) {
    Budget::spend(1);
    if (value.is(Type::string)) return write_string(value.text());
    if (value.is_collection()) return write_collection(value, depth);
    out.append(scalar(value));
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return value ? "true" : "false";
    if (value.is(Type::integer)) return digits_of(value.integer());
    if (!value.is(Type::real)) value.refuse_as("a JSON value");
    if (std::isinf(value.real())) return value.real() < 0 ? "-Infinity" : "Infinity";
    return std::isnan(value.real()) ? "NaN" : real_repr(value.real());
  }

  void write_string(const Text& string) {
    const auto escape = [&](std::string_view character) {
      const size_t at = std::string_view("\"\\\n\r\t\b\f").find(character);
      if (at != nowhere) return std::string{'\\', "\"\\nrtbf"[at]};
      const text::CodePoint point = text::code_point(character);
      if (point >= ' ' && (point <= '~' || !ensure_ascii)) return std::string(character);
      if (point < 0x10000) return hex_escape('u', point, 4);
      return hex_escape('u', 0xD7C0 + point / 0x400, 4) + hex_escape('u', 0xDC00 + point % 0x400, 4);
    };
    out.append("\"").append(string.map(escape)).append("\"");
  }

  void write_collection(const Value& value, size_t depth) {
    const bool dict = value.is(Type::dict);
    const List& items = value.items();
    const auto break_line = [&](size_t level) {
      if (indent && !items.empty()) out.append("\n").append(indent->repeated(level));
    };
    const Vector<size_t> order = sorted_order(dict && sort_keys ? items : List(), false);
    out.append(dict ? "{" : "[");
    for (size_t i = 0; i < items.size(); ++i) {
      const size_t at = order.empty() ? i : order[i];
      if (i > 0) out.append(comma);
      break_line(depth + 1);
      if (dict) {
        write_string(items[at].is(Type::string) ? items[at].text() : Text(scalar(items[at])));
        out.append(colon);
      }
      write(dict ? value.dict().values[at] : items[at], depth + 1);
    }
    break_line(depth);
    out.append(dict ? "}" : "]");
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
