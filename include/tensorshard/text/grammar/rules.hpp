// A context-free grammar whose leaves are automata, and whose repetitions are counted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/pattern.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using RuleId = Index;

struct Rule {
  enum Kind : std::uint8_t { terminal, sequence, choice, repeat };

  Kind kind;
  std::vector<RuleId> parts{};
  Bounds bounds{};  ///< On the rounds of a repetition, or on the symbols of a terminal.
  std::unique_ptr<const Terminal> words{};
  bool in_string = false;  ///< The terminal is all that stands between two quotes, with JSON's escapes.
};

/// The rule that `known` has for `key`, which `make` gives the first time.
template <class Key, class Make>
RuleId once(std::map<Key, RuleId>& known, const Key& key, const Make& make) {
  const auto found = known.find(key);
  return found != known.end() ? found->second : known.emplace(key, make()).first->second;
}

/// Collects rules. None may reach itself before it has matched a symbol.
class RuleBuilder {
 public:
  static constexpr RuleId nothing = 0, empty = 1;

  Budget budget{max_compile_steps};

  RuleBuilder() {
    choice({});
    sequence({});
  }

  RuleId sequence(std::vector<RuleId> parts) { return add({Rule::sequence, std::move(parts)}); }
  RuleId choice(std::vector<RuleId> parts) { return add({Rule::choice, std::move(parts)}); }
  RuleId repeat(RuleId part, Bounds times) { return times.empty() ? nothing : add({Rule::repeat, {part}, times}); }

  /// Lets a rule be used before it is made: start with `choice({})`.
  void add_option(RuleId choice, RuleId option) { rules_[choice].parts.push_back(option); }

  RuleId terminal(Automaton automaton) { return add_terminal(std::move(automaton), {}, false); }

  RuleId string_contents(Automaton automaton, Bounds length) {
    return length.empty() ? nothing : add_terminal(std::move(automaton), length, true);
  }

  RuleId words(std::vector<Word> all) { return terminal(automaton_of(std::move(all), budget)); }

  RuleId literal(const std::string& text) {
    return once(literals_, text, [&] { return words({word_of(text)}); });
  }

  RuleId optional_space() { return pattern(" ?"); }
  RuleId whitespace() { return pattern(R"(( |\n{1,2}[ \t]{0,20})?)"); }

  [[nodiscard]] const Rule& operator[](RuleId id) const { return rules_[id]; }

  /// Which rules match some text.
  [[nodiscard]] std::vector<bool> find_productive() const {
    std::vector<std::vector<RuleId>> users(rules_.size());
    std::vector<size_t> missing;  // For each rule, how many more of its parts must be productive.
    std::vector<RuleId> found;
    for (RuleId id = 0; id < rules_.size(); ++id) {
      const Rule& rule = rules_[id];
      for (const RuleId part : rule.parts) users[part].push_back(id);
      const bool is_free = rule.kind == Rule::terminal ? rule.words->can_finish(0, rule.bounds)
                                                       : rule.kind == Rule::repeat && rule.bounds.least == 0;
      missing.push_back(rule.kind == Rule::sequence ? rule.parts.size() : is_free ? 0 : 1);
      if (missing.back() == 0) found.push_back(id);
    }
    std::vector<bool> productive(rules_.size());
    for (size_t next = 0; next < found.size(); ++next) {
      productive[found[next]] = true;
      for (const RuleId user : users[found[next]]) {
        if (missing[user] == 1) found.push_back(user);
        if (missing[user] > 0) --missing[user];
      }
    }
    return productive;
  }

  /// Without the ways that lead to no whole text, so that a match which has begun can always end.
  std::vector<Rule> finish(const std::vector<bool>& productive) && {
    for (Rule& rule : rules_) std::erase_if(rule.parts, [&](RuleId part) { return !productive[part]; });
    return std::move(rules_);
  }

 private:
  RuleId add(Rule rule) {
    budget.spend(Budget::allocation + rule.parts.size());
    rules_.push_back(std::move(rule));
    return static_cast<RuleId>(rules_.size() - 1);
  }

  RuleId add_terminal(Automaton automaton, Bounds length, bool in_string) {
    return add(
        {Rule::terminal, {}, length, std::make_unique<Terminal>(std::move(automaton), length, budget), in_string});
  }

  RuleId pattern(const std::string& text) {
    return once(patterns_, text, [&] {
      Regexes regexes(budget);
      return terminal(regexes.automaton(PatternParser::parse(text, regexes, budget)));
    });
  }

  std::vector<Rule> rules_;
  std::map<std::string, RuleId> literals_, patterns_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
