// From an expression to its language.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/language.hpp"
#include "tensorshard/text/grammar/schema_rules.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// Makes the rules of one expression.
class Translation {
 public:
  explicit Translation(std::shared_ptr<const Lexicon> lexicon) : lexicon_(std::move(lexicon)) {}

  std::shared_ptr<const Language> language_of(const Expression& expression) && {
    const RuleId root = rule_of(expression);
    const std::vector<bool> productive = rules_.find_productive();
    for (const SchemaRules& schema : schemas_) schema.require_satisfiable(productive);
    if (!productive[root]) fail<InvalidArgument>("the constraint allows no text: it has nothing to choose from");
    return std::make_shared<GrammarLanguage>(lexicon_, std::move(rules_).finish(productive), root,
                                             std::move(specials_));
  }

 private:
  RuleId rule_of(const Expression& expression) {
    switch (expression.kind) {
      case Expression::literal:
        return rules_.words({with_specials(checked(expression.text))});
      case Expression::strings:
        return one_of_strings(expression.parts);
      case Expression::text_until:
        return text_until(checked(expression.text));
      case Expression::any_text:
        return rules_.terminal(automaton_of_any_text(rules_.budget));
      case Expression::whitespace:
        return rules_.whitespace();
      case Expression::schema:
        return once(roots_, expression.text, [&] { return schemas_.emplace_back(expression.text, rules_).root(); });
      case Expression::repeat:
        return rules_.repeat(rule_of(expression.parts.at(0)), expression.times);
      case Expression::sequence:
      case Expression::one_of:
        break;
    }
    std::vector<RuleId> parts;
    parts.reserve(expression.parts.size());
    for (const Expression& part : expression.parts) parts.push_back(rule_of(part));
    return expression.kind == Expression::sequence ? rules_.sequence(std::move(parts))
                                                   : rules_.choice(std::move(parts));
  }

  std::string_view checked(std::string_view string) {
    rules_.budget.spend(1 + string.size());
    if (!text::is_utf8(string)) fail<InvalidArgument>("the constraint's string \"", string, "\" is not valid UTF-8");
    return string;
  }

  RuleId one_of_strings(const std::vector<Expression>& literals) {
    std::vector<Word> words;
    words.reserve(literals.size());
    for (const Expression& each : literals) words.push_back(word_of(checked(each.text)));
    return rules_.words(std::move(words));
  }

  RuleId text_until(std::string_view marker) {
    if (marker.empty()) fail<InvalidArgument>("free text needs a marker to end it");
    std::map<Symbol, Word> names;
    for (const TokenId id : lexicon_->specials_in(marker)) {
      specials_.insert(id);
      names[special_symbol(id)] = word_of(lexicon_->bytes(id));
    }
    return rules_.terminal(automaton_until(word_of(marker), names, rules_.budget));
  }

  /// Takes the leftmost longest special tokens, as encoding does.
  Word with_specials(std::string_view rest) {
    const std::vector<TokenId> candidates = lexicon_->specials_in(rest);
    Word word;
    while (!rest.empty()) {
      auto symbol = static_cast<Symbol>(text::code_point(text::first_character(rest)));
      size_t length = text::first_character(rest).size();
      for (const TokenId id : candidates) {
        const std::string& name = lexicon_->bytes(id);
        if (name.size() < length || !rest.starts_with(name)) continue;
        specials_.insert(id);
        symbol = special_symbol(id);
        length = name.size();
      }
      word += symbol;
      rest.remove_prefix(length);
    }
    return word;
  }

  std::shared_ptr<const Lexicon> lexicon_;
  RuleBuilder rules_;
  std::deque<SchemaRules> schemas_;
  std::map<std::string, RuleId> roots_;
  std::set<TokenId> specials_;
};

/// What the copies of a `Constraints` share.
class Compiler {
 public:
  explicit Compiler(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  std::shared_ptr<const Language> language_of(const Expression& expression) {
    std::call_once(arranged_, [&] { lexicon_ = std::make_shared<const Lexicon>(tokenizer_); });
    std::string key;
    describe(expression, key);
    return languages_.get(std::move(key), 1, [&] { return Translation(lexicon_).language_of(expression); });
  }

 private:
  static void describe(const Expression& expression, std::string& key) {
    key += concat(int{expression.kind}, " ", expression.times.least, " ", expression.times.most, " ",
                  expression.parts.size(), " ", expression.text.size(), " ", expression.text);
    for (const Expression& part : expression.parts) describe(part, key);
  }

  Tokenizer tokenizer_;
  std::once_flag arranged_;
  std::shared_ptr<const Lexicon> lexicon_;
  Recent<Language> languages_{remembered_languages};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
