// What several schemas demand of one value together.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <set>
#include <string_view>
#include <vector>

#include "tensorshard/text/grammar/schema.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// The conjunction of some schemas and all that they refer to. Their alternatives are left to the user to choose among.
class Shape {
 public:
  Schemas parts;
  std::vector<const Alternatives*> undecided;
  Types types = all_types;
  Types described = 0;
  NumberRange range;
  Bounds length, item_count, property_count;

  Shape(const Schemas& schemas, Regexes& regexes, Budget& budget) : regexes_(&regexes), budget_(&budget) {
    budget.spend(Budget::allocation);
    for (const Schema* schema : schemas) add(*schema);
  }

  /// With one option of the first undecided alternatives.
  [[nodiscard]] Shape choosing(const Schema& option) const {
    budget_->spend(Budget::allocation * (1 + seen_.size()));
    Shape shape = *this;
    shape.undecided.erase(shape.undecided.begin());
    shape.add(option);
    return shape;
  }

  [[nodiscard]] Shape with_only(const Schemas& schemas) const { return {schemas, *regexes_, *budget_}; }

  /// A schema that names no type but has, say, `properties` is taken to mean an object.
  [[nodiscard]] Types written_types() const { return types == all_types && described != 0 ? described : types; }

  [[nodiscard]] bool lists_values() const {
    return any_part([](const Schema& part) { return !part.value_lists.empty(); });
  }

  /// Those of `enum` and `const` that the other keywords admit.
  [[nodiscard]] std::vector<const Json*> values() const {
    std::vector<const Json*> admitted;
    const auto first =
        std::find_if(parts.begin(), parts.end(), [](const Schema* part) { return !part->value_lists.empty(); });
    const std::vector<const Json*>& list = (*first)->value_lists[0];
    for (const Json* value : list)
      if (may_admit(*value, &list)) admitted.push_back(value);
    return admitted;
  }

  /// Exact for a scalar if nothing is undecided. It does not look inside an array or an object.
  [[nodiscard]] bool may_admit(const Json& value, const std::vector<const Json*>* known_list = nullptr) const {
    budget_->spend(1 + parts.size());
    if ((type_of(value) & types) == 0) return false;
    if (value.is_number()) {
      const Real number = real_of(value);
      if (number < range.low || number > range.high) return false;
      if (range.multiple > 1 && std::fmod(number, static_cast<Real>(range.multiple)) != 0) return false;
    }
    if (value.is_string()) {
      budget_->spend(value.get_ref<const std::string&>().size());
      const Word word = word_of(value.get_ref<const std::string&>());
      if (word.size() < length.least || word.size() > length.most) return false;
      const auto rejects = [&](const Schema& part) {
        return part.pattern != Regexes::anything && !regexes_->matches(part.pattern, word);
      };
      if (any_part(rejects)) return false;
    }
    const auto lacks_it = [&](const std::vector<const Json*>& list) {
      if (&list == known_list) return false;
      budget_->spend(list.size() * (value.is_structured() ? value.dump().size() : 1));
      return std::none_of(list.begin(), list.end(), [&](const Json* each) { return *each == value; });
    };
    return !any_part(
        [&](const Schema& part) { return std::any_of(part.value_lists.begin(), part.value_lists.end(), lacks_it); });
  }

  [[nodiscard]] Term string_pattern() const {
    Term all = Regexes::anything;
    for (const Schema* part : parts) all = regexes_->both(part->pattern, regexes_->both(part->format, all));
    return all;
  }

  [[nodiscard]] size_t first_item_count() const {
    size_t count = 0;
    for (const Schema* part : parts) count = std::max(count, part->first_items.size());
    return count;
  }

  [[nodiscard]] Schemas item(size_t index) const {
    return gather([&](const Schema& part) {
      return index < part.first_items.size() ? part.first_items[index] : part.other_items;
    });
  }

  [[nodiscard]] Schemas property(std::string_view key) const {
    return gather([&](const Schema& part) {
      const auto found = part.properties.find(key);
      return found == part.properties.end() ? part.other_properties : found->second;
    });
  }

  [[nodiscard]] Schemas other_properties() const {
    return gather([](const Schema& part) { return part.other_properties; });
  }
  [[nodiscard]] Schemas property_names() const {
    return gather([](const Schema& part) { return part.property_names; });
  }

  [[nodiscard]] std::set<std::string_view> required() const {
    std::set<std::string_view> keys;
    for (const Schema* part : parts) {
      for (const std::string_view key : part->required) budget_->spend(Budget::allocation + key.size() / 8);
      keys.insert(part->required.begin(), part->required.end());
    }
    return keys;
  }

  /// Few who list properties want a model to invent more, so those are written only where a keyword asks for them.
  [[nodiscard]] bool writes_other_properties() const {
    return !other_properties().empty() || !any_part([](const Schema& part) { return part.lists_properties; });
  }

  /// Whether it can be shown that nothing which is written for this shape fits `other`.
  [[nodiscard]] bool excludes(const Shape& other, size_t depth = 0) const {
    if (depth > max_depth) return false;
    if (excludes_plainly(other, depth)) return true;
    const auto all_options = [](const Shape& shape, const auto& test) {
      return !shape.undecided.empty() &&
             std::all_of(shape.undecided[0]->options.begin(), shape.undecided[0]->options.end(),
                         [&](const Schema* option) { return test(shape.choosing(*option)); });
    };
    if (!undecided.empty())
      return all_options(*this, [&](const Shape& mine) { return mine.excludes(other, depth + 1); });
    return all_options(other, [&](const Shape& theirs) { return excludes(theirs, depth + 1); });
  }

 private:
  static constexpr size_t max_depth = 6;  ///< Of the search for a difference, which recursive schemas make endless.

  void add(const Schema& schema) {
    budget_->spend(Budget::allocation);
    if (!seen_.insert(&schema).second) return;
    if (!schema.only_refers()) parts.push_back(&schema);
    types &= schema.types;
    described |= schema.described;
    const std::uint64_t multiple = std::lcm<std::uint64_t>(range.multiple, std::uint64_t{schema.range.multiple});
    if (multiple >= unbounded) fail<TooComplex>("the values of multipleOf have too large a common multiple");
    range = {std::max(range.low, schema.range.low), std::min(range.high, schema.range.high),
             static_cast<Count>(multiple)};
    length = both(length, schema.length);
    item_count = both(item_count, schema.item_count);
    property_count = both(property_count, schema.property_count);
    for (const Alternatives& alternatives : schema.alternatives) undecided.push_back(&alternatives);
    for (const Schema* part : schema.all_of) add(*part);
  }

  template <class Test>
  [[nodiscard]] bool any_part(const Test& test) const {
    budget_->spend(parts.size());
    return std::any_of(parts.begin(), parts.end(), [&](const Schema* part) { return test(*part); });
  }

  template <class Pick>
  [[nodiscard]] Schemas gather(const Pick& pick) const {
    budget_->spend(parts.size());
    Schemas picked;
    for (const Schema* part : parts)
      if (const Schema* each = pick(*part)) picked.push_back(each);
    return picked;
  }

  [[nodiscard]] bool excludes_plainly(const Shape& other, size_t depth) const {
    const auto admits_none_of = [](const Shape& shape, const std::vector<const Json*>& values) {
      return std::none_of(values.begin(), values.end(), [&](const Json* value) { return shape.may_admit(*value); });
    };
    if (lists_values()) return admits_none_of(other, values());
    if (other.lists_values() && admits_none_of(*this, other.values())) return true;
    // An option that is yet to be chosen may name other types than those that are described so far.
    Types shared = (undecided.empty() ? written_types() : types) & other.types;
    if (range.low > other.range.high || range.high < other.range.low) shared &= ~numbers;
    if (both(length, other.length).empty()) shared &= ~strings;
    if (both(item_count, other.item_count).empty()) shared &= ~arrays;
    if ((shared & ~(arrays | objects)) != 0) return false;
    if ((shared & arrays) != 0 &&
        (item_count.least == 0 || !with_only(item(0)).excludes(with_only(other.item(0)), depth + 1)))
      return false;
    return (shared & objects) == 0 || excludes_objects(other, depth);
  }

  [[nodiscard]] bool excludes_objects(const Shape& other, size_t depth) const {
    const std::set<std::string_view> mine = required();
    const bool is_closed = undecided.empty() && property_names().empty() &&
                           (!writes_other_properties() || with_only(other_properties()).types == 0);
    for (const std::string_view key : other.required()) {
      const bool is_listed =
          mine.contains(key) || any_part([&](const Schema& part) { return part.properties.contains(key); });
      if (is_closed && !is_listed) return true;
    }
    // A tag tells most unions apart, so look at every property briefly before going deep into any.
    for (const size_t next : {max_depth, depth + 1})
      for (const std::string_view key : mine)
        if (with_only(property(key)).excludes(with_only(other.property(key)), std::max(next, depth + 1))) return true;
    return false;
  }

  Regexes* regexes_;
  Budget* budget_;
  std::set<const Schema*> seen_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
