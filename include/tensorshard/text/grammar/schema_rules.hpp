// Turns a JSON Schema into rules.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/rules.hpp"
#include "tensorshard/text/grammar/shape.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

class SchemaRules {
 public:
  SchemaRules(const std::string& text, RuleBuilder& rules)
      : rules_(rules), regexes_(rules.budget), document_(text), reader_(document_, regexes_, rules.budget) {
    root_ = value({reader_.root()});
    // A queue, since references can chain far deeper than a thread's stack.
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [id, shape] = pending_.front();
      try {
        add_options(id, shape, {}, 0);
      } catch (const TooComplex& reason) {
        fail<InvalidArgument>("at ", path_of(shape.parts), " of the schema, ", reason.what());
      }
    }
  }

  [[nodiscard]] RuleId root() const { return root_; }

  /// Names the innermost schema that is to blame.
  void require_satisfiable(const std::vector<bool>& productive) const {
    if (productive[root_]) return;
    std::map<RuleId, const Schemas*> origins;
    for (const auto& [parts, id] : values_) origins[id] = &parts;
    const Schemas* culprit = origins.at(root_);
    std::set<RuleId> seen{RuleBuilder::nothing, root_};
    for (std::vector<RuleId> pending{root_}; !pending.empty();) {
      const RuleId id = pending.back();
      pending.pop_back();
      if (id != root_ && origins.contains(id)) {
        culprit = origins.at(id);
        pending.clear();
      }
      for (const RuleId part : rules_[id].parts)
        if (!productive[part] && seen.insert(part).second) pending.push_back(part);
    }
    fail<InvalidArgument>("no value can be written that fits the schema at ", path_of(*culprit));
  }

 private:
  /// An option of a `oneOf` that must not fit, because another was chosen.
  struct Rival {
    const Alternatives* among;
    const Schema* option;
  };

  [[nodiscard]] std::string path_of(const Schemas& parts) const {
    return document_.path_of(parts.empty() ? document_.root() : *parts[0]->source);
  }

  Shape shape_of(const Schemas& schemas) { return {schemas, regexes_, rules_.budget}; }

  /// A value that fits all of `schemas`.
  RuleId value(const Schemas& schemas) {
    const Shape shape = shape_of(schemas);
    return once(values_, shape.parts, [&] { return pending_.emplace_back(rules_.choice({}), shape).first; });
  }

  void add_options(RuleId id, const Shape& shape, const std::vector<Rival>& rivals, size_t depth) {
    if (shape.types == 0) return;
    if (shape.undecided.empty()) {
      for (const auto& [among, option] : rivals) {
        if (shape.excludes(shape_of({option}))) continue;
        document_.refuse(*among->owner->source, "oneOf",
                         "has options that a value might fit together; use anyOf, or tell them apart by type or by a "
                         "required const");
      }
      return shape.lists_values() ? rules_.add_option(id, listed_values(shape)) : add_types(id, shape);
    }
    const Alternatives& alternatives = *shape.undecided[0];
    if (depth == max_combinator_depth) document_.refuse_combinators(*alternatives.owner->source);
    const Schemas& options = alternatives.options;
    for (size_t chosen = 0; chosen < options.size(); ++chosen) {
      std::vector<Rival> all = rivals;
      for (size_t other = 0; alternatives.exclusive && other < options.size(); ++other)
        if (other != chosen) all.push_back({&alternatives, options[other]});
      rules_.budget.spend(all.size());
      add_options(id, shape.choosing(*options[chosen]), all, depth + 1);
    }
  }

  RuleId listed_values(const Shape& shape) {
    std::vector<Word> words;
    for (const Json* each : shape.values()) {
      if (each->is_structured() && (shape.described & type_of(*each)) != 0) {
        fail<InvalidArgument>(
            "the schema at ", path_of(shape.parts),
            " has an array or object in \"enum\" or \"const\", and other keywords for it, which is not supported");
      }
      words.push_back(word_of(each->dump()));
      rules_.budget.spend(words.back().size());
    }
    return rules_.words(std::move(words));
  }

  void add_types(RuleId id, const Shape& shape) {
    const Types types = shape.written_types();
    const auto add = [&](RuleId option) { rules_.add_option(id, option); };
    if ((types & nulls) != 0) add(rules_.literal("null"));
    if ((types & booleans) != 0) add(rules_.choice({rules_.literal("true"), rules_.literal("false")}));
    if ((types & numbers) != 0) add(number(shape.range, (types & fractions) == 0));
    if ((types & strings) != 0) add(rules_.sequence({quote_, rest_of_string(shape.string_pattern(), shape.length)}));
    if ((types & arrays) != 0) add(array(shape));
    if ((types & objects) != 0) add(object(shape));
  }

  RuleId number(NumberRange range, bool integer) {
    return once(numbers_, {range, integer},
                [&] { return rules_.terminal(NumberReader::automaton(range, integer, rules_.budget)); });
  }

  /// What follows the opening quote.
  RuleId rest_of_string(Term pattern, Bounds length) {
    return once(strings_, {pattern, length},
                [&] { return rules_.sequence({rules_.string_contents(regexes_.automaton(pattern), length), quote_}); });
  }

  RuleId array(const Shape& shape) {
    const Bounds count = shape.item_count;
    if (count.empty()) return RuleBuilder::nothing;
    const RuleId close = rules_.sequence({rules_.whitespace(), rules_.literal("]")});
    // The first item is always apart, since no comma precedes it. The rules are made from the last to the first.
    const auto apart = static_cast<Count>(std::min<size_t>(std::max<size_t>(shape.first_item_count(), 1), count.most));
    RuleId rest = close;
    if (apart < count.most)
      rest = rules_.sequence(
          {rules_.repeat(rules_.sequence({comma_, value(shape.item(apart))}), count.after(apart)), close});
    if (apart == 0) rest = rules_.literal("]");
    for (Count index = apart; index-- > 0;) {
      rest = rules_.sequence({index == 0 ? rules_.whitespace() : comma_, value(shape.item(index)), rest});
      if (index >= count.least) rest = rules_.choice({rest, index == 0 ? rules_.literal("]") : close});
    }
    return rules_.sequence({rules_.literal("["), rest});
  }

  /// In the order in which they are written, each once.
  std::vector<std::string_view> known_keys(const Shape& shape, const Shape& names) {
    std::vector<std::string_view> keys;
    std::set<std::string_view> seen;
    const auto add = [&](std::string_view key) {
      rules_.budget.spend(Budget::allocation + key.size());
      if (seen.insert(key).second) keys.push_back(key);
    };
    for (const Schema* part : shape.parts) std::for_each(part->keys.begin(), part->keys.end(), add);
    for (const Schema* part : shape.parts) std::for_each(part->required.begin(), part->required.end(), add);
    if (names.lists_values() && shape.writes_other_properties()) {
      for (const Json* name : names.values())
        if (name->is_string()) add(name->get_ref<const std::string&>());
    }
    return keys;
  }

  /// A property that is none of `keys`, from after its opening quote.
  RuleId other_property(const Shape& shape, const Shape& names, const std::vector<std::string_view>& keys) {
    const Schemas values = shape.other_properties();
    if (!shape.writes_other_properties() || names.lists_values() || (names.types & strings) == 0 ||
        shape_of(values).types == 0)
      return RuleBuilder::nothing;
    std::vector<Term> known;
    known.reserve(keys.size());
    for (const std::string_view key : keys) known.push_back(regexes_.word(word_of(key)));
    const Term name = regexes_.then(regexes_.ahead(regexes_.either(known), false), names.string_pattern());
    return rules_.sequence(
        {rest_of_string(name, names.length), rules_.literal(":"), rules_.optional_space(), value(values)});
  }

  RuleId object(const Shape& shape) {
    const Shape names = shape_of(shape.property_names());
    if (!names.undecided.empty())
      document_.refuse(*names.undecided[0]->owner->source, "anyOf", "is not supported in propertyNames");
    const std::vector<std::string_view> keys = known_keys(shape, names);
    const std::set<std::string_view> required = shape.required();
    const RuleId other = other_property(shape, names, keys);
    Bounds count = shape.property_count;
    if (count.empty()) return RuleBuilder::nothing;
    if (other == RuleBuilder::nothing && count.most >= keys.size()) count.most = unbounded;
    if (other != RuleBuilder::nothing && count.least > keys.size() + 1) {
      fail<InvalidArgument>("the schema's \"minProperties\" at ", path_of(shape.parts),
                            " needs two or more unlisted keys, which might be the same; list them in properties");
    }

    // `from[n]` writes one or more of the remaining properties and the brace, from after an opening quote, when n have
    // been written. The last entry also serves for any more, where no bound can tell the difference.
    const RuleId close = rules_.sequence({rules_.whitespace(), rules_.literal("}")});
    const auto top =
        static_cast<Count>(std::min<size_t>(count.most == unbounded ? count.least : count.most, keys.size()));
    std::vector<RuleId> from(top + 1, RuleBuilder::nothing);
    for (Count written = 0; written <= top && written < count.most && other != RuleBuilder::nothing; ++written) {
      const Bounds more = count.after(written + 1);
      if (more.least == 0)
        from[written] = rules_.sequence({other, rules_.repeat(rules_.sequence({comma_, quote_, other}), more), close});
    }
    bool may_close = true;
    for (size_t index = keys.size(); index-- > 0;) {
      const Json key = keys[index];
      const RuleId member = !names.may_admit(key)
                                ? RuleBuilder::nothing
                                : rules_.sequence({rules_.literal(key.dump().substr(1) + ":"), rules_.optional_space(),
                                                   value(shape.property(keys[index]))});
      const bool is_required = required.contains(keys[index]);
      for (Count written = 0; written <= top; ++written) {
        const RuleId rest = rules_.choice({rules_.sequence({comma_, quote_, from[std::min(written + 1, top)]}),
                                           may_close && written + 1 >= count.least ? close : RuleBuilder::nothing});
        from[written] = rules_.choice({written < count.most ? rules_.sequence({member, rest}) : RuleBuilder::nothing,
                                       is_required ? RuleBuilder::nothing : from[written]});
      }
      may_close = may_close && !is_required;
    }
    return rules_.sequence(
        {rules_.literal("{"),
         rules_.choice({rules_.sequence({rules_.whitespace(), quote_, from[0]}),
                        may_close && count.least == 0 ? rules_.literal("}") : RuleBuilder::nothing})});
  }

  RuleBuilder& rules_;
  Regexes regexes_;
  SchemaDocument document_;
  SchemaReader reader_;
  RuleId quote_ = rules_.literal("\"");
  RuleId comma_ = rules_.sequence({rules_.literal(","), rules_.whitespace()});
  RuleId root_ = RuleBuilder::nothing;
  std::deque<std::pair<RuleId, Shape>> pending_;
  std::map<Schemas, RuleId> values_;
  std::map<std::pair<NumberRange, bool>, RuleId> numbers_;
  std::map<std::pair<Term, Bounds>, RuleId> strings_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
