// Parses the patterns of JSON Schema, which are ECMAScript's with the `u` flag.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/grammar/regex.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

class PatternParser {
 public:
  /// Throws `InvalidArgument` with a reason such as "it has an unclosed group".
  static Term parse(std::string_view pattern, Regexes& regexes, Budget& budget) {
    if (pattern.size() > max_pattern_bytes) fail<InvalidArgument>("it has more than ", max_pattern_bytes, " bytes");
    const Word symbols = word_of(pattern);
    PatternParser parser(symbols, regexes, budget);
    const Term term = parser.alternatives(0);
    if (!parser.rest_.empty()) fail<InvalidArgument>("it has a ) without a (");
    return term;
  }

 private:
  PatternParser(std::u32string_view pattern, Regexes& regexes, Budget& budget)
      : rest_(pattern), regexes_(regexes), budget_(budget) {}

  bool skip(std::u32string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  Symbol take() {
    if (rest_.empty()) fail<InvalidArgument>("it ends inside a class, a name or an escape");
    const Symbol symbol = rest_[0];
    rest_.remove_prefix(1);
    return symbol;
  }

  Term alternatives(size_t depth) {
    if (depth > max_pattern_depth) fail<InvalidArgument>("it nests more than ", max_pattern_depth, " groups");
    std::vector<Term> options;
    do {
      std::vector<Term> items;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') items.push_back(quantified(atom(depth)));
      Term option = Regexes::empty;
      for (size_t index = items.size(); index-- > 0;) option = regexes_.then(items[index], option);
      options.push_back(option);
    } while (skip(U"|"));
    return regexes_.either(options);
  }

  Term quantified(Term term) {
    const std::optional<Bounds> times = quantifier();
    if (!times) return term;
    if (times->empty()) fail<InvalidArgument>("it has a count whose bounds are out of order");
    skip(U"?");  // A lazy quantifier allows the same texts.
    return regexes_.repeat(term, *times);
  }

  std::optional<Bounds> quantifier() {
    if (skip(U"*")) return Bounds{0, unbounded};
    if (skip(U"+")) return Bounds{1, unbounded};
    if (skip(U"?")) return Bounds{0, 1};
    const std::u32string_view start = rest_;
    if (!skip(U"{")) return std::nullopt;
    const std::optional<Count> least = number(10), most = skip(U",") ? number(10).value_or(unbounded) : least;
    if (most && skip(U"}")) return Bounds{least.value_or(0), *most};
    rest_ = start;  // The brace stands for itself.
    return std::nullopt;
  }

  std::optional<Count> number(unsigned base, size_t most_digits = max_pattern_bytes) {
    std::uint64_t value = 0;
    size_t digits = 0;
    for (; digits < most_digits && !rest_.empty(); ++digits, take()) {
      const Symbol letter = rest_[0] >= 'A' && rest_[0] <= 'F' ? rest_[0] - 'A' + 'a' : rest_[0];
      const size_t digit = std::u32string_view(U"0123456789abcdef", base).find(letter);
      if (digit == Word::npos) break;
      value = std::min<std::uint64_t>(value * base + digit, unbounded - 1);
    }
    return digits == 0 ? std::nullopt : std::optional(static_cast<Count>(value));
  }

  Term atom(size_t depth) {
    if (quantifier()) fail<InvalidArgument>("it has a quantifier with nothing to repeat");
    if (skip(U"^") || skip(U"\\A")) return Regexes::text_start;
    if (skip(U"$") || skip(U"\\Z") || skip(U"\\z")) return regexes_.ahead(Regexes::empty);
    if (skip(U"(")) return group(depth + 1);
    if (skip(U".")) return regexes_.one_of(other_characters({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (rest_.starts_with(U"\\b")) fail<InvalidArgument>("it has \\b, which is not supported");
    const bool is_class = skip(U"["), negated = is_class && skip(U"^");
    const SymbolSet others = other_characters(is_class ? class_members() : member());
    return regexes_.one_of(negated ? others : other_characters(others));
  }

  Term group(size_t depth) {
    const bool positive = skip(U"?="), negative = !positive && skip(U"?!");
    if (!positive && !negative && !skip(U"?:") && skip(U"?")) {
      skip(U"P");
      if (!skip(U"<") || skip(U"=") || skip(U"!"))
        fail<InvalidArgument>("it has a lookbehind, flags or another kind of group that is not supported");
      name_until('>');
    }
    const Term term = alternatives(depth);
    if (!skip(U")")) fail<InvalidArgument>("it has an unclosed group");
    return positive || negative ? regexes_.ahead(regexes_.then(term, Regexes::anything), positive) : term;
  }

  std::string name_until(Symbol end) {
    std::string name;
    for (Symbol letter = take(); letter != end; letter = take())
      text::append_character(name, static_cast<text::CodePoint>(letter));
    return name;
  }

  std::vector<Interval> class_members() {
    const auto is_single = [](const SymbolSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
    std::vector<Interval> members;
    while (!skip(U"]")) {
      if (rest_.starts_with(U"[:")) fail<InvalidArgument>("it has a POSIX class, which is not supported");
      SymbolSet set = member();
      if (is_single(set) && !rest_.starts_with(U"-]") && skip(U"-")) {
        const SymbolSet end = member();
        if (!is_single(end) || end[0].last < set[0].first) fail<InvalidArgument>("it has a range that is out of order");
        set[0].last = end[0].last;
      }
      members.insert(members.end(), set.begin(), set.end());
    }
    return members;
  }

  /// A character, or an escape that stands for one or more.
  SymbolSet member() {
    const auto only = [](Symbol symbol) { return SymbolSet{{symbol, symbol}}; };
    if (!skip(U"\\")) return only(take());
    const Symbol letter = take();
    if (const size_t at = std::u32string_view(U"btnvfr").find(letter); at != Word::npos)
      return only(U"\b\t\n\v\f\r"[at]);
    if (letter == '0') return only(0);
    if (letter == 'x' || letter == 'u') return only(hexadecimal(letter == 'x' ? 2 : 4));
    const bool capital = letter >= 'A' && letter <= 'Z';
    const SymbolSet set = named_class(capital ? letter - 'A' + 'a' : letter);
    if (!set.empty()) return capital ? other_characters(set) : set;
    if (capital || (letter >= 'a' && letter <= 'z') || (letter >= '1' && letter <= '9'))
      fail<InvalidArgument>("it has \\", static_cast<char>(letter), ", which is not supported");
    return only(letter);
  }

  Symbol hexadecimal(size_t digits) {
    const bool braced = skip(U"{");
    const size_t before = rest_.size();
    const Count value = number(16, braced ? 6 : digits).value_or(unbounded);
    if (value > 0x10'FFFF || (braced ? !skip(U"}") : before - rest_.size() != digits))
      fail<InvalidArgument>("it has a malformed hexadecimal escape");
    if (value < 0xD800 || value > 0xDBFF || !(rest_.starts_with(U"\\uD") || rest_.starts_with(U"\\ud"))) return value;
    const std::u32string_view start = rest_;
    skip(U"\\u");
    const Count low = number(16, 4).value_or(0);
    if (low >= 0xDC00) return 0x1'0000 + ((value - 0xD800) << 10U) + (low - 0xDC00);
    rest_ = start;
    return value;
  }

  SymbolSet named_class(Symbol letter) {
    if (letter == 'd') return {{'0', '9'}};
    if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (letter == 'p' && skip(U"{")) return general_category(name_until('}'));
    if (letter != 's') return {};
    return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
            {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }

  SymbolSet general_category(const std::string& name) {
    struct Run : Interval {
      std::string_view category;
    };
    static const std::vector<Run> runs = [] {
      std::vector<Run> all;
      for (Symbol symbol = 0; symbol <= 0x10'FFFF; ++symbol) {
        const std::string_view category = utf8proc_category_string(static_cast<text::CodePoint>(symbol));
        if (all.empty() || all.back().category != category) all.push_back({{symbol, symbol}, category});
        all.back().last = symbol;
      }
      return all;
    }();
    budget_.spend(Budget::allocation * runs.size());
    SymbolSet set;
    for (const Run& run : runs)
      if (!name.empty() && run.category.starts_with(name)) set.push_back(run);
    if (set.empty())
      fail<InvalidArgument>("it has \\p{", name, "}; only general categories such as L and Nd are supported");
    return set;
  }

  std::u32string_view rest_;
  Regexes& regexes_;
  Budget& budget_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
