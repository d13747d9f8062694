// The values of a template, which behave as Python's do. All but namespaces are immutable.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <concepts>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string_view>
#include <utility>

#include "tensorshard/text/jinja/text.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

using Integer = std::int64_t;

enum class Type : unsigned char {
  undefined,  ///< May hold the name that was not found.
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  generator,  ///< What `map` and the like give: a list, but true even if empty.
  dict,
  space,  ///< A namespace.
  loop,
  macro,
  function,  ///< Built in: a global, or a method with its object.
};

class Value;
using List = Vector<Value>;

class Value {
 public:
  /// A dict's items are its keys, in the order of their insertion.
  struct Collection {
    List items{};
    List values{};
    size_t depth = 0;
  };

  Value() = default;
  template <std::integral Number>
  Value(Number number)
      : type_(std::same_as<Number, bool> ? Type::boolean : Type::integer), integer_(static_cast<Integer>(number)) {}
  Value(double number) : type_(Type::real), integer_(std::bit_cast<Integer>(number)) {}
  Value(Text text) : type_(Type::string), object_(make_metered(std::move(text))) {}
  Value(List items, Type type = Type::list) : Value(type, Collection{std::move(items)}) {}

  /// Bounds the depth, and with it every recursion over a value.
  Value(Type type, Collection collection) : type_(type) {
    for (const List* list : {&collection.items, &collection.values}) {
      Budget::spend(list->size() / 4);
      for (const Value& each : *list) collection.depth = std::max(collection.depth, each.depth() + 1);
    }
    if (collection.depth > max_value_depth) refuse("a value passes the limit of ", max_value_depth, " nested levels");
    object_ = make_metered(std::move(collection));
  }

  /// For the types whose object only the interpreter knows.
  Value(Type type, std::shared_ptr<void> object) : type_(type), object_(std::move(object)) {}

  static Value none() { return {Type::none, nullptr}; }
  static Value missing(const Value& name) { return {Type::undefined, name.is(Type::string) ? name.object_ : nullptr}; }

  /// The same object as another type: a list and an index make a loop, and a list of one makes a method's object.
  [[nodiscard]] Value as(Type type, size_t index = 0) const {
    Value result(type, object_);
    result.integer_ = static_cast<Integer>(index);
    return result;
  }
  [[nodiscard]] size_t index() const { return static_cast<size_t>(integer_); }

  /// A string that the filter `safe` or `escape` gave. Adding another to it escapes that one, even without autoescape.
  [[nodiscard]] bool is_markup() const { return is(Type::string) && integer_ != 0; }
  [[nodiscard]] Value as_markup(bool markup = true) const { return as(Type::string, markup ? 1 : 0); }

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] bool is(Type type) const { return type_ == type; }
  [[nodiscard]] bool is_absent() const { return type_ <= Type::none; }
  [[nodiscard]] bool is_whole() const { return is(Type::boolean) || is(Type::integer); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Type::real); }
  [[nodiscard]] bool is_sequence() const { return is(Type::list) || is(Type::tuple); }
  [[nodiscard]] bool is_collection() const { return type_ >= Type::list && type_ <= Type::dict; }
  [[nodiscard]] bool is_same(const Value& other) const {
    return type_ == other.type_ && integer_ == other.integer_ && object_ == other.object_;
  }

  explicit operator bool() const {
    if (is_number()) return real() != 0;
    if (is(Type::string)) return !view().empty();
    return is_sequence() || is(Type::dict) ? !items().empty() : !is_absent();
  }

  [[nodiscard]] Integer integer() const {
    if (!is_whole()) refuse_as("an integer");
    return integer_;
  }

  [[nodiscard]] double real() const {
    if (!is_number()) refuse_as("a number");
    return is_whole() ? static_cast<double>(integer_) : std::bit_cast<double>(integer_);
  }

  [[nodiscard]] const Text& text() const {
    if (!is(Type::string)) refuse_as("a string");
    return object<Text>();
  }
  [[nodiscard]] std::string_view view() const { return text().view(); }

  /// Moves the text out if nothing else refers to it, so that a chain of additions copies each part once.
  [[nodiscard]] Text take_text() && { return object_.use_count() == 1 ? std::move(object<Text>()) : Text(text()); }

  [[nodiscard]] const List& items() const {
    if (!has_items()) refuse_as("a list");
    return object<Collection>().items;
  }

  [[nodiscard]] const Collection& dict() const {
    if (!is(Type::dict)) refuse_as("a dict");
    return object<Collection>();
  }

  template <class Object>
  [[nodiscard]] Object& object() const {
    return *static_cast<Object*>(object_.get());
  }

  [[nodiscard]] std::string_view type_name() const {
    constexpr std::array names{"undefined", "none",      "bool", "int",       "float", "str",   "list",
                               "tuple",     "generator", "dict", "namespace", "loop",  "macro", "function"};
    return names[static_cast<size_t>(type_)];
  }

  [[noreturn]] void refuse_as(std::string_view needed) const {
    if (is(Type::undefined) && object_) refuse("'", object<Text>().view(), "' is undefined");
    refuse("found ", type_name(), " where ", needed, " is needed");
  }

 private:
  [[nodiscard]] bool has_items() const { return is_collection() || is(Type::loop) || is(Type::function); }
  [[nodiscard]] size_t depth() const { return has_items() ? object<Collection>().depth : 0; }

  Type type_ = Type::undefined;
  Integer integer_ = 0;
  std::shared_ptr<void> object_;
};

using Collection = Value::Collection;

inline Value tuple_of(Value first, Value second) { return {List{std::move(first), std::move(second)}, Type::tuple}; }

inline bool equal(const Value& a, const Value& b);

/// The size of `list` if nothing in it equals `wanted`.
inline size_t position_in(const List& list, const Value& wanted) {
  size_t at = 0;
  while (at < list.size() && !equal(list[at], wanted)) ++at;
  return at;
}

inline const Value* find_key(const Collection& dict, const Value& key) {
  const size_t at = position_in(dict.items, key);
  return at < dict.items.size() ? &dict.values[at] : nullptr;
}

inline void set_key(Collection& dict, const Value& key, Value value) {
  const size_t at = position_in(dict.items, key);
  if (at == dict.items.size()) {
    dict.items.push_back(key);
    dict.values.emplace_back();
  }
  dict.values[at] = std::move(value);
}

inline bool equal(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_number() && b.is_number())
    return a.is_whole() && b.is_whole() ? a.integer() == b.integer() : a.real() == b.real();
  if (a.type() != b.type()) return false;
  if (a.is(Type::string)) {
    if (a.view().size() == b.view().size()) Budget::scan(a.view().size());
    return a.view() == b.view();
  }
  if (a.is_sequence()) return std::ranges::equal(a.items(), b.items(), equal);
  if (!a.is(Type::dict)) return a.is_absent() || a.is_same(b);
  if (a.items().size() != b.items().size()) return false;
  for (size_t i = 0; i < a.items().size(); ++i) {
    const Value* other = find_key(b.dict(), a.items()[i]);
    if (other == nullptr || !equal(a.dict().values[i], *other)) return false;
  }
  return true;
}

inline std::partial_ordering compare(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer() <=> b.integer();
  if (a.is_number()) return a.real() <=> b.real();
  if (a.is(Type::string)) {
    Budget::scan(std::min(a.view().size(), b.view().size()));
    return a.view() <=> b.view();
  }
  if (!a.is_sequence()) a.refuse_as("something to compare");
  if (a.type() != b.type()) b.refuse_as(a.type_name());
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
  if (left == a.items().end() || right == b.items().end()) return a.items().size() <=> b.items().size();
  return compare(*left, *right);
}

/// The positions of `keys` from the least to the greatest, or the reverse. Equal ones keep their order.
inline Vector<size_t> sorted_order(const List& keys, bool reverse) {
  Vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto precedes = [&](size_t a, size_t b) {
    const std::partial_ordering ordering = reverse ? compare(keys[b], keys[a]) : compare(keys[a], keys[b]);
    return std::is_eq(ordering) ? a < b : std::is_lt(ordering);
  };
  // Unlike std::sort, a heap stays in bounds when NaN spoils the order.
  std::ranges::make_heap(order, precedes);
  std::ranges::sort_heap(order, precedes);
  return order;
}

/// What iterating over `value` visits, as a list.
inline Value listed(const Value& value) {
  if (value.is_collection()) return value.as(Type::list);
  if (value.is(Type::undefined)) return List();
  if (!value.is(Type::string)) value.refuse_as("something to iterate over");
  List characters;
  for (std::string_view rest = value.view(); !rest.empty();)
    characters.emplace_back(value.text().part(text::take_character(rest)));
  return characters;
}

/// The same, for a caller that visits them all.
inline List elements(const Value& value) {
  List items = listed(value).items();
  Budget::spend(items.size());
  return items;
}

inline size_t length(const Value& value) {
  return value.is(Type::string) ? length_of(value.view()) : listed(value).items().size();
}

/// A dict's keys and values, as tuples.
inline List pairs_of(const Collection& dict) {
  List pairs;
  for (size_t i = 0; i < dict.items.size(); ++i) pairs.push_back(tuple_of(dict.items[i], dict.values[i]));
  return pairs;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
