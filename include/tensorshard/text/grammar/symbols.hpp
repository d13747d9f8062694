// What automata read: code points and special tokens, and sets of them.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/grammar/limits.hpp"
#include "tensorshard/text/tokenizer/unicode.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Symbol = char32_t;
using Word = std::u32string;

/// Above all that four bytes of UTF-8 could spell.
inline constexpr Symbol first_special = 0x20'0000;

constexpr Symbol special_symbol(TokenId id) { return first_special + static_cast<Symbol>(id); }

inline Word word_of(std::string_view utf8) {
  Word word;
  while (!utf8.empty()) word += static_cast<Symbol>(text::code_point(text::take_character(utf8)));
  return word;
}

/// Both ends are included.
struct Interval {
  Symbol first;
  Symbol last;

  friend auto operator<=>(Interval, Interval) = default;
};

constexpr Interval overlap(Interval a, Interval b) { return {std::max(a.first, b.first), std::min(a.last, b.last)}; }

/// Sorted, and neither overlapping nor touching.
using SymbolSet = std::vector<Interval>;

inline SymbolSet all_characters() { return {{0, 0xD7FF}, {0xE000, 0x10'FFFF}}; }

/// The characters that none of `intervals` holds.
inline SymbolSet other_characters(std::vector<Interval> intervals) {
  intervals.insert(intervals.end(), {{0xD800, 0xDFFF}, {0x11'0000, 0x11'0000}});
  std::sort(intervals.begin(), intervals.end());
  SymbolSet others;
  Symbol next = 0;
  for (const Interval interval : intervals) {
    if (next < interval.first) others.push_back({next, interval.first - 1});
    next = std::max<Symbol>(next, interval.last + 1);
  }
  return others;
}

/// The first of some sorted intervals that ends at `symbol` or later.
template <class Intervals>
auto first_reaching(const Intervals& intervals, Symbol symbol) {
  return std::partition_point(intervals.begin(), intervals.end(), [&](Interval each) { return each.last < symbol; });
}

inline bool holds(const SymbolSet& set, Symbol symbol) {
  const auto found = first_reaching(set, symbol);
  return found != set.end() && found->first <= symbol;
}

/// Groups the symbols that no set tells apart, so that an automaton is built by trying one of each group.
struct Alphabet {
  struct Run : Interval {
    size_t group;
  };

  std::vector<Run> runs;
  std::vector<Symbol> examples;  ///< One for each group.

  Alphabet(std::vector<SymbolSet> sets, Budget& budget) {
    sets.push_back(all_characters());
    std::vector<Symbol> cuts;
    for (const SymbolSet& set : sets)
      for (const Interval interval : set) cuts.insert(cuts.end(), {interval.first, interval.last + 1});
    std::sort(cuts.begin(), cuts.end());
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    budget.spend(cuts.size() * sets.size());

    std::map<std::string, size_t> groups;
    for (size_t cut = 0; cut + 1 < cuts.size(); ++cut) {
      std::string membership;
      for (const SymbolSet& set : sets) membership += holds(set, cuts[cut]) ? 'y' : 'n';
      if (membership.find('y') == std::string::npos) continue;
      const auto [group, is_new] = groups.try_emplace(membership, examples.size());
      if (is_new) examples.push_back(cuts[cut]);
      runs.push_back({{cuts[cut], cuts[cut + 1] - 1}, group->second});
    }
  }
};

inline std::vector<SymbolSet> singletons(const Word& symbols) {
  std::vector<SymbolSet> sets;
  for (const Symbol symbol : symbols) sets.push_back({{symbol, symbol}});
  return sets;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
