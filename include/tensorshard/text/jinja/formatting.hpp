// Python's two ways to format: `'%5.2f' % x` and `'{:5.2f}'.format(x)`.
#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/text/jinja/printing.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// Reads a pattern from its start.
struct PatternReader {
  std::string_view rest;

  /// Takes the next letter if it is among `letters`, and else gives 0.
  char take(std::string_view letters) {
    if (rest.empty() || letters.find(rest[0]) == nowhere) return 0;
    return text::take_character(rest)[0];
  }

  std::string_view take_until(std::string_view letters) {
    const std::string_view taken = rest.substr(0, rest.find_first_of(letters));
    Budget::spend(1 + taken.size());
    rest.remove_prefix(taken.size());
    return taken;
  }

  std::optional<Integer> take_number() {
    std::uint32_t number = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
    if (error != std::errc()) return std::nullopt;
    rest.remove_prefix(static_cast<size_t>(end - rest.data()));
    return number;
  }
};

struct FieldFormat {
  Text fill{" "};
  char align = 0;  ///< One of <>^=, where = pads after the sign.
  char sign = 0;
  char grouping = 0;
  char type = 0;
  Integer width = 0;
  std::optional<Integer> precision{};

  [[nodiscard]] Text apply(const Value& value) const {
    if (type == 's' || (type == 0 && !value.is(Type::integer) && !value.is(Type::real))) {
      const Value string = str(value);
      if (!precision) return pad(string.text(), width, '<');
      return pad(string.text().part(characters_at(string.view(), 0, static_cast<size_t>(*precision))), width, '<');
    }
    std::string digits = number(value);
    std::string prefix = digits.starts_with('-') ? "-" : sign == '+' ? "+" : sign == ' ' ? " " : "";
    if (digits.starts_with('-')) digits.erase(0, 1);
    for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); grouping != 0 && at > 3;)
      digits.insert(at -= 3, 1, grouping);
    if (align != '=') return pad(Text(prefix + digits), width, '>');
    return Text(prefix).append(pad(Text(digits), width - std::ssize(prefix), '>'));
  }

 private:
  [[nodiscard]] std::string number(const Value& value) const {
    using enum std::chars_format;
    if (precision > 100) refuse("a format passes the limit of 100 digits");
    const auto places = static_cast<int>(precision.value_or(6));
    switch (type) {
      case 'd':
        return digits_of(value.integer());
      case 'b':
        return digits_of(value.integer(), 2);
      case 'o':
        return digits_of(value.integer(), 8);
      case 'x':
        return digits_of(value.integer(), 16);
      case 'X':
        return std::string(upper(Text(digits_of(value.integer(), 16))).view());
      case 'f':
        return digits_of(value.real(), fixed, places);
      case 'e':
        return digits_of(value.real(), scientific, places);
      case 'g':
        return digits_of(value.real(), general, places);
      case '%':
        return digits_of(100 * value.real(), fixed, places) + "%";
      default:
        return precision ? digits_of(value.real(), general, places) : std::string(repr(value).view());
    }
  }

  [[nodiscard]] Text pad(const Text& text, Integer to, char usual) const {
    const char how = align == 0 ? usual : align;
    if (how != '^') return padded(text, to, fill, how == '<' ? Side::left : Side::right);
    const Integer half = (to + static_cast<Integer>(length_of(text.view()))) / 2;
    return padded(padded(text, half, fill, Side::right), to, fill, Side::left);
  }
};

inline Integer truncated(double number) {
  if (!(std::abs(number) < 0x1p63)) refuse(number, " is beyond 64-bit integers");
  return static_cast<Integer>(number);
}

inline const Value& field_at(const List& values, size_t index) {
  if (index >= values.size()) refuse("a format has more fields than values");
  return values[index];
}

inline const Value& field_named(const Collection& values, std::string_view name) {
  const Value* found = find_key(values, Text(name));
  if (found == nullptr) refuse("a format has no value for the field '", name, "'");
  return *found;
}

inline Text percent_format(const Text& pattern, const Value& operand) {
  const List values = operand.is(Type::tuple) ? operand.items() : List{operand};
  Text out;
  size_t used = 0;
  for (PatternReader reader{pattern.view()}; out.append_part(pattern, reader.take_until("%")), reader.take("%") != 0;) {
    if (reader.take("%") != 0) {
      out.append_part(pattern, {reader.rest.data() - 1, 1});
      continue;
    }
    const bool named = reader.take("(") != 0;
    Value value = named ? field_named(operand.dict(), reader.take_until(")")) : field_at(values, used++);
    if (named) reader.take(")");
    FieldFormat format{.align = '>'};
    while (const char flag = reader.take("-+ 0")) {
      if (flag == '-' || (flag == '0' && format.align != '<')) format.align = flag == '-' ? '<' : '=';
      if (flag == '+' || flag == ' ') format.sign = flag;
    }
    format.width = reader.take_number().value_or(0);
    if (reader.take(".") != 0) format.precision = reader.take_number().value_or(0);
    const char type = reader.take("srdioxXfeg");
    if (type == 0) refuse("the format '", pattern.view(), "' is not supported");
    format.type = type == 'r' ? 's' : type == 'i' ? 'd' : type;
    if (type == 'r') value = repr(value);
    if (format.type == 'd' && value.is(Type::real)) value = truncated(value.real());
    if (format.align == '=' && format.type != 's') format.fill = Text("0");
    out.append(format.apply(value));
  }
  if (used < values.size() && !operand.is(Type::dict)) refuse("a format has fewer fields than values");
  return out;
}

/// What follows the colon in a field of `pattern`.
inline FieldFormat read_field_format(const Text& pattern, PatternReader& reader) {
  FieldFormat format;
  PatternReader after_fill{after_characters(reader.rest, 1)};
  if (!reader.rest.starts_with('}') && after_fill.take("<>^=") != 0)
    format.fill = pattern.part(text::take_character(reader.rest));
  format.align = reader.take("<>^=");
  format.sign = reader.take("+- ");
  if (reader.take("0") != 0) {
    format.fill = Text("0");
    if (format.align == 0) format.align = '=';
  }
  format.width = reader.take_number().value_or(0);
  format.grouping = reader.take(",_");
  if (reader.take(".") != 0) format.precision = reader.take_number();
  format.type = reader.take("sdboxXfeg%");
  return format;
}

inline Text brace_format(const Text& pattern, const List& positional, const Collection& keywords) {
  Text out;
  size_t used = 0;
  for (PatternReader reader{pattern.view()}; out.append_part(pattern, reader.take_until("{}")), !reader.rest.empty();) {
    const std::string_view brace = text::take_character(reader.rest);
    if (reader.take(brace) != 0) {
      out.append_part(pattern, brace);
      continue;
    }
    const std::optional<Integer> index = reader.take_number();
    const std::string_view name = reader.take_until("!:}.[");
    Value value =
        name.empty() ? field_at(positional, index ? static_cast<size_t>(*index) : used++) : field_named(keywords, name);
    if (reader.take("!") != 0) value = reader.take("rs") == 'r' ? repr(value) : str(value);
    const FieldFormat format = reader.take(":") != 0 ? read_field_format(pattern, reader) : FieldFormat();
    if (brace == "}" || reader.take("}") == 0) refuse("the format '", pattern.view(), "' is not supported");
    out.append(format.apply(value));
  }
  return out;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
