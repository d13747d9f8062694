// The functions that every template can call, with those that transformers adds.
#pragma once

#include <array>
#include <ctime>
#include <string>
#include <utility>

#include "tensorshard/text/jinja/methods.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

inline Value make_range(Self /*self*/, Args args) {
  const bool from_zero = args.positional.size() == 1;
  const Integer stop = args[from_zero ? 0 : 1].integer();
  const Integer step = args.integer_or(2, 1);
  if (step == 0) refuse("the step of a range is zero");
  List numbers;
  for (Integer next = from_zero ? 0 : args[0].integer(); step > 0 ? next < stop : next > stop;) {
    if (numbers.size() == max_range) refuse("a range passes the limit of ", max_range, " numbers");
    numbers.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return numbers;
}

inline Value make_dict(Self /*self*/, Args args) {
  Collection dict;
  for (const Value& pair : args[0].is(Type::dict) ? pairs_of(args[0].dict()) : elements(args[0]))
    set_key(dict, item(pair, 0), item(pair, 1));
  for (size_t i = 0; i < args.keywords.items.size(); ++i)
    set_key(dict, args.keywords.items[i], args.keywords.values[i]);
  return {Type::dict, std::move(dict)};
}

/// The interpreter takes it over.
inline Value make_namespace(Self self, Args args) { return make_dict(self, args).as(Type::space); }

inline Value raise_exception(Self /*self*/, Args args) {
  fail<InvalidArgument>("the chat template refuses the conversation: ", str(args[0]).view());
}

inline Value strftime_now(Self /*self*/, Args args) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> bytes{};
  const std::string format(args[0].view());
  Budget::spend(64 + format.size());
  const std::string_view date(bytes.data(), std::strftime(bytes.data(), bytes.size(), format.c_str(), &local));
  if (date.empty() != format.empty() || !text::is_utf8(date)) refuse("the date format '", format, "' is not supported");
  return Text(date, !args[0].text().quoted().empty());
}

inline constexpr Builtin globals[] = {
    {"dict", "*", make_dict},
    {"namespace", "*", make_namespace},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop step", make_range},
    {"strftime_now", "format", strftime_now},
};

/// Undefined if there is none of this name.
inline Value global(const Value& name) {
  const Builtin* found = find_builtin(globals, name.view());
  return found == nullptr ? Value::missing(name)
                          : Value(List()).as(Type::function, static_cast<size_t>(found - globals));
}

/// `function` is a global, or a method and its object.
inline Value call_builtin(const Value& function, Arguments arguments) {
  if (!function.is(Type::function)) function.refuse_as("something to call");
  if (function.items().empty()) return globals[function.index()]({}, std::move(arguments));
  const Value& object = function.items()[0];
  return methods_of(object)[function.index()](object, std::move(arguments));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
