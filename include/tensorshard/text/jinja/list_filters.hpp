// The filters that walk over a list.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "tensorshard/text/jinja/methods.hpp"
#include "tensorshard/text/jinja/tests.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

inline const Builtin& filter_named(std::string_view name);

/// Follows a filter's `attribute`, such as "function.name" or "calls.0". If that is absent, the value itself.
inline Value follow(Value value, const Value& path) {
  if (!path.is(Type::string)) return path.is_absent() ? value : item(value, path);
  for (const Value& key : split(path.text(), Text("."), -1, Side::left)) {
    PatternReader reader{key.view()};
    const std::optional<Integer> index = reader.take_number();
    value = item(value, index && reader.rest.empty() ? Value(*index) : key);
  }
  return value;
}

inline List follow_each(List items, const Value& path, const Value& fallback = {}) {
  for (Value& each : items) {
    each = follow(each, path);
    if (each.is(Type::undefined) && !fallback.is_absent()) each = fallback;
  }
  return items;
}

/// What to compare `items` by.
inline List keys_of(const List& items, const Value& case_sensitive, const Value& path) {
  List keys = follow_each(items, path);
  for (Value& key : keys) {
    if (key.is(Type::string) && !case_sensitive) key = lower(key.text());
  }
  return keys;
}

inline List sorted_by(const List& items, const List& keys, const Value& reverse) {
  List sorted;
  for (const size_t at : sorted_order(keys, bool(reverse))) sorted.push_back(items[at]);
  return sorted;
}

/// Its attribute may be several, with commas between them.
inline Value sort_filter(Self self, Args args) {
  const List items = elements(self);
  const List paths = args[2].is(Type::string) ? split(args[2].text(), Text(","), -1, Side::left) : List{args[2]};
  List keys;
  for (const Value& each : items) {
    List key;
    for (const Value& path : paths) key.push_back(keys_of({each}, args[1], path)[0]);
    keys.emplace_back(std::move(key));
  }
  return sorted_by(items, keys, args[0]);
}

inline Value dictsort_filter(Self self, Args args) {
  const List pairs = pairs_of(self.dict());
  return sorted_by(pairs, keys_of(pairs, args[0], equal(args[1], Text("value")) ? 1 : 0), args[2]);
}

inline Value groupby_filter(Self self, Args args) {
  const List items = elements(self);
  const List groupers = follow_each(items, args[0], args[1]);
  const List keys = keys_of(groupers, args[2], {});
  const Vector<size_t> order = sorted_order(keys, false);
  List groups;
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    List members{items[order[end++]]};
    while (end < order.size() && equal(keys[order[end]], keys[order[first]])) members.push_back(items[order[end++]]);
    groups.push_back(tuple_of(groupers[order[first]], std::move(members)).as(Type::tuple, group_mark));
  }
  return groups;
}

inline Value unique_filter(Self self, Args args) {
  const List items = elements(self);
  const List keys = keys_of(items, args[0], args[1]);
  List kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (position_in(keys, keys[i]) >= i) kept.push_back(items[i]);
  }
  return {std::move(kept), Type::generator};
}

template <Operator beats>
Value extreme_filter(Self self, Args args) {
  const List items = elements(self);
  const List keys = keys_of(items, args[0], args[1]);
  size_t best = 0;
  for (size_t i = 1; i < items.size(); ++i) {
    if (beats(Value(keys[i]), keys[best])) best = i;
  }
  return items.empty() ? Value() : items[best];
}

inline Value sum_filter(Self self, Args args) {
  Value sum = args[1].is_absent() ? 0 : args[1];
  for (const Value& each : follow_each(elements(self), args[0])) sum = add(std::move(sum), each);
  return sum;
}

inline Value map_filter(Self self, Args args) {
  static thread_local size_t depth = 0;  // It can apply itself, without the interpreter in between.
  const Level level(depth, max_value_depth);
  List items = self ? elements(self) : List();
  const Value path = args.keyword("attribute");
  if (args.positional.empty() && !path.is_absent())
    return {follow_each(std::move(items), path, args.keyword("default")), Type::generator};
  for (Value& each : items) each = filter_named(args[0].view())(each, args.from(1));
  return {std::move(items), Type::generator};
}

template <bool keep, bool by_attribute>
Value select_filter(Self self, Args args) {
  constexpr size_t test = by_attribute ? 1 : 0;
  List kept;
  for (const Value& each : self ? elements(self) : List()) {
    Value verdict = by_attribute ? follow(each, args[0]) : each;
    if (args.positional.size() > test) verdict = test_named(args[test].view())(verdict, args.from(test + 1));
    if (bool(verdict) == keep) kept.push_back(each);
  }
  return {std::move(kept), Type::generator};
}

inline Value batch_filter(Self self, Args args) {
  const Value all = listed(self);
  const Integer count = args[0].integer();
  if (count < 1) refuse("a batch needs at least one item");
  List batches;
  for (Integer at = 0; at < std::ssize(all.items()); at += count) batches.push_back(slice(all, at, at + count));
  if (!batches.empty() && !args[1].is_absent()) {
    const Value filling = repeat(List{args[1]}, count - std::ssize(batches.back().items()));
    batches.back() = add(Value(batches.back()), filling);
  }
  return {std::move(batches), Type::generator};
}

inline Value reverse_filter(Self self, Args /*args*/) {
  return self.is(Type::string) ? slice(self, {}, {}, -1) : slice(listed(self), {}, {}, -1).as(Type::generator);
}

template <int index>
Value end_filter(Self self, Args /*args*/) {
  return item(self.is(Type::string) ? self : listed(self), index);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
