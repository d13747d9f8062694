// What may follow `is`.
#pragma once

#include <string_view>

#include "tensorshard/text/jinja/builtin.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

template <Type... types>
Value has_type(Self self, Args /*args*/) {
  return (self.is(types) || ...);
}

template <Operator holds>
Value relation(Self self, Args args) {
  return holds(Value(self), args[0]);
}

inline constexpr Builtin tests[] = {
    {"defined", "", [](Self self, Args) -> Value { return !self.is(Type::undefined); }},
    {"undefined", "", has_type<Type::undefined>},
    {"none", "", has_type<Type::none>},
    {"boolean", "", has_type<Type::boolean>},
    {"integer", "", has_type<Type::integer>},
    {"float", "", has_type<Type::real>},
    {"number", "", has_type<Type::boolean, Type::integer, Type::real>},
    {"string", "", has_type<Type::string>},
    {"mapping", "", has_type<Type::dict>},
    // These three ask what Python's object can do, and Jinja's undefined one can do much.
    {"sequence", "", has_type<Type::undefined, Type::string, Type::list, Type::tuple, Type::dict>},
    {"iterable", "", has_type<Type::undefined, Type::string, Type::list, Type::tuple, Type::dict, Type::generator>},
    {"callable", "", has_type<Type::undefined, Type::macro, Type::function>},
    {"true", "", [](Self self, Args) -> Value { return self.is_same(true); }},
    {"false", "", [](Self self, Args) -> Value { return self.is_same(false); }},
    {"sameas", "other", [](Self self, Args args) -> Value { return self.is_same(args[0]); }},
    {"escaped", "", [](Self self, Args) -> Value { return self.is_markup(); }},
    {"lower", "", [](Self self, Args) -> Value { return has_only_case(str(self).view(), is_lower); }},
    {"upper", "", [](Self self, Args) -> Value { return has_only_case(str(self).view(), is_upper); }},
    {"even", "", [](Self self, Args) { return is_equal(modulo(Value(self), 2), 0); }},
    {"odd", "", [](Self self, Args) { return is_equal(modulo(Value(self), 2), 1); }},
    {"divisibleby", "num", [](Self self, Args args) { return is_equal(modulo(Value(self), args[0]), 0); }},
    {"in", "seq", relation<is_in>},
    {"==", "other", relation<is_equal>},
    {"eq", "other", relation<is_equal>},
    {"equalto", "other", relation<is_equal>},
    {"!=", "other", relation<is_unequal>},
    {"ne", "other", relation<is_unequal>},
    {"<", "other", relation<is_less>},
    {"lt", "other", relation<is_less>},
    {"lessthan", "other", relation<is_less>},
    {"<=", "other", relation<is_at_most>},
    {"le", "other", relation<is_at_most>},
    {">", "other", relation<is_greater>},
    {"gt", "other", relation<is_greater>},
    {"greaterthan", "other", relation<is_greater>},
    {">=", "other", relation<is_at_least>},
    {"ge", "other", relation<is_at_least>},
};

inline const Builtin& test_named(std::string_view name) {
  const Builtin* found = find_builtin(tests, name);
  if (found == nullptr) refuse("the test '", name, "' is not supported");
  return *found;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
