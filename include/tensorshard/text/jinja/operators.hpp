// Arithmetic, comparison, membership and slicing.
#pragma once

#include <algorithm>
#include <cmath>
#include <compare>
#include <utility>

#include "tensorshard/text/jinja/formatting.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// The left operand is the operator's to use up.
using Operator = Value (*)(Value&& a, const Value& b);

/// Python's integers have no bounds, so a result beyond ours is refused and never wrapped.
inline Integer unless_overflow(bool overflowed, const Integer& result) {
  if (overflowed) refuse("a result is beyond 64-bit integers");
  return result;
}

inline Value concatenate(Value&& a, const Value& b) {
  Text result = str(std::move(a)).take_text();
  result.append(str(b).text());
  return result;
}

inline Value add(Value&& a, const Value& b) {
  if (a.is(Type::string)) {
    if (!b.is(Type::string)) b.refuse_as("a string");
    return a.is_markup() || b.is_markup() ? concatenate(markup(a), markup(b)).as_markup()
                                          : concatenate(std::move(a), b);
  }
  if (a.is_sequence()) {
    if (a.type() != b.type()) b.refuse_as(a.type_name());
    List items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.type()};
  }
  if (!a.is_number()) a.refuse_as("something to add to");
  if (!a.is_whole() || !b.is_whole()) return a.real() + b.real();
  Integer sum = 0;
  return unless_overflow(__builtin_add_overflow(a.integer(), b.integer(), &sum), sum);
}

inline Value subtract(Value&& a, const Value& b) {
  if (!a.is_whole() || !b.is_whole()) return a.real() - b.real();
  Integer difference = 0;
  return unless_overflow(__builtin_sub_overflow(a.integer(), b.integer(), &difference), difference);
}

inline Value negate(const Value& value) { return value.is_whole() ? subtract(0, value) : -value.real(); }

inline Value repeat(const Value& value, Integer times) {
  const auto count = static_cast<size_t>(std::max<Integer>(times, 0));
  if (value.is(Type::string)) return value.text().repeated(count);
  List items;
  for (size_t i = 0; i < count && value; ++i) items.insert(items.end(), value.items().begin(), value.items().end());
  return {std::move(items), value.type()};
}

inline Value multiply(Value&& a, const Value& b) {
  if (a.is(Type::string) || a.is_sequence()) return repeat(a, b.integer());
  if (b.is(Type::string) || b.is_sequence()) return repeat(b, a.integer());
  if (!a.is_whole() || !b.is_whole()) return a.real() * b.real();
  Integer product = 0;
  return unless_overflow(__builtin_mul_overflow(a.integer(), b.integer(), &product), product);
}

inline double divisor(const Value& value) {
  if (value.real() == 0) refuse("division by zero");
  return value.real();
}

inline Value divide(Value&& a, const Value& b) { return a.real() / divisor(b); }

/// A remainder has the sign of the divisor.
inline Value modulo(Value&& a, const Value& b) {
  if (a.is(Type::string)) return percent_format(a.text(), b);
  const double by = divisor(b);
  Value rest =
      !a.is_whole() || !b.is_whole() ? Value(std::fmod(a.real(), by)) : Value(by == -1 ? 0 : a.integer() % b.integer());
  return rest && (rest.real() < 0) != (by < 0) ? add(std::move(rest), b) : rest;
}

inline Value floor_divide(Value&& a, const Value& b) {
  const double by = divisor(b);
  if (!a.is_whole() || !b.is_whole()) return std::round((a.real() - modulo(a.real(), b).real()) / by);
  if (by == -1) return negate(a);
  const bool rounded_up = a.integer() % b.integer() != 0 && (a.integer() < 0) != (by < 0);
  return a.integer() / b.integer() - (rounded_up ? 1 : 0);
}

inline Value power(Value&& a, const Value& b) {
  if (!a.is_whole() || !b.is_whole() || b.integer() < 0) return std::pow(a.real(), b.real());
  Value result = 1;
  for (Integer i = 0; i < b.integer(); ++i, Budget::spend(1)) result = multiply(std::move(result), a);
  return result;
}

inline Value is_in(Value&& a, const Value& b) {
  if (b.is(Type::string)) return find_first(b.view(), a.view()) != nowhere;
  const Value list = listed(b);
  return position_in(list.items(), a) < list.items().size();
}

inline Value is_equal(Value&& a, const Value& b) { return equal(a, b); }
inline Value is_unequal(Value&& a, const Value& b) { return !equal(a, b); }
inline Value is_less(Value&& a, const Value& b) { return std::is_lt(compare(a, b)); }
inline Value is_at_most(Value&& a, const Value& b) { return std::is_lteq(compare(a, b)); }
inline Value is_greater(Value&& a, const Value& b) { return std::is_gt(compare(a, b)); }
inline Value is_at_least(Value&& a, const Value& b) { return std::is_gteq(compare(a, b)); }

/// Where a bound of a slice falls among `size` items. Going backwards, -1 is before the first.
inline Integer slice_bound(const Value& bound, Integer size, bool backwards, bool is_start) {
  const Integer least = backwards ? -1 : 0;
  if (bound.is_absent()) return is_start == backwards ? least + size : least;
  return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), least, least + size);
}

inline Value slice(const Value& whole, const Value& start, const Value& stop, const Value& stride = {}) {
  if (!whole.is(Type::string) && !whole.is_sequence()) whole.refuse_as("something to slice");
  const auto size = static_cast<Integer>(length(whole));
  const Integer step = stride.is_absent() ? 1 : std::clamp(stride.integer(), -size - 1, size + 1);
  if (step == 0) refuse("the step of a slice is zero");
  const Integer first = slice_bound(start, size, step < 0, true);
  const Integer last = slice_bound(stop, size, step < 0, false);
  if (whole.is(Type::string) && step == 1) {
    return whole.text().part(
        characters_at(whole.view(), static_cast<size_t>(first), static_cast<size_t>(std::max(first, last) - first)));
  }
  const Value all = listed(whole);
  List items;
  for (Integer i = first; step > 0 ? i < last : i > last; i += step)
    items.push_back(all.items()[static_cast<size_t>(i)]);
  return whole.is_sequence() ? Value(std::move(items), whole.type()) : joined(items, {});
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
