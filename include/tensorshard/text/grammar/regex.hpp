// Regular expressions with lookahead, made into automata by Brzozowski's derivatives.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/automaton.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Term = Index;

/// Holds terms, each once, so that equal derivatives are one state. A term is matched against a whole text.
class Regexes {
 public:
  static constexpr Term nothing = 0, empty = 1, text_start = 2, any_character = 3, anything = 4;

  explicit Regexes(Budget& budget) : budget_(budget) {
    for (const Kind kind : {Kind::either, Kind::empty, Kind::text_start}) intern({kind});
    repeat(one_of(all_characters()), {});
  }

  Term one_of(const SymbolSet& set) {
    budget_.spend(set.size());
    return set.empty() ? nothing : intern({Kind::set, {}, {}, set});
  }

  Term word(const Word& symbols) {
    Term term = empty;
    for (size_t at = symbols.size(); at-- > 0;) term = then(one_of({{symbols[at], symbols[at]}}), term);
    return term;
  }

  Term then(Term first, Term second) {
    if (first == nothing || second == nothing) return nothing;
    if (first == empty || second == empty) return first == empty ? second : first;
    const Node& node = *nodes_[first];
    if (node.kind == Kind::then) return then(node.parts[0], then(node.parts[1], second));
    return intern({Kind::then, {first, second}});
  }

  Term either(const std::vector<Term>& terms) {
    std::vector<Term> parts;
    for (const Term term : terms) for_each_option(term, [&](Term option) { parts.push_back(option); });
    std::sort(parts.begin(), parts.end());
    parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
    if (std::binary_search(parts.begin(), parts.end(), anything)) return anything;
    if (parts.size() <= 1) return parts.empty() ? nothing : parts[0];
    return intern({Kind::either, std::move(parts)});
  }

  Term repeat(Term term, Bounds times) {
    if (times.most == 0) return empty;
    return times == Bounds{1, 1} ? term : intern({Kind::repeat, {term}, times});
  }

  /// Matches no symbol, and only where all the rest of the text matches `term`, or else only where it does not.
  Term ahead(Term term, bool matches = true) {
    if (term == nothing || term == anything) return (term == anything) == matches ? empty : nothing;
    return intern({matches ? Kind::ahead : Kind::not_ahead, {term}});
  }

  /// The texts that have a match of `term` somewhere.
  Term search(Term term) {
    const bool anchored = nodes_[term]->kind == Kind::then && nodes_[term]->parts[0] == text_start;
    return then(anchored ? empty : anything, then(term, anything));
  }

  /// Takes the count out of a term like ^[a-z]{1,500}$, for a counter to keep, since it would need a state for each.
  std::pair<Term, Bounds> without_count(Term term) {
    const Node& whole = *nodes_[term];
    if (whole.kind != Kind::then || whole.parts[0] != text_start) return {term, {}};
    const Node& rest = *nodes_[whole.parts[1]];
    if (rest.kind != Kind::then || rest.parts[1] != ahead(empty)) return {term, {}};
    const Node& counted = *nodes_[rest.parts[0]];
    if (counted.kind != Kind::repeat || nodes_[counted.parts[0]]->kind != Kind::set) return {term, {}};
    return {then(text_start, then(repeat(counted.parts[0], {}), ahead(empty))), counted.times};
  }

  Term both(Term first, Term second) { return second == anything ? first : then(ahead(first), second); }

  bool matches(Term term, const Word& symbols) {
    for (size_t at = 0; at < symbols.size(); ++at) term = derive(term, symbols[at], at == 0).consumed;
    return ends(term, symbols.empty());
  }

  Automaton automaton(Term term) {
    if (term == anything) return {{{{all_characters()[0], 0}, {all_characters()[1], 0}}, true}};
    using State = std::pair<Term, bool>;  // And whether it is at the start of the text.
    const auto step = [&](State state, Symbol symbol) -> std::optional<State> {
      const Term next = derive(state.first, symbol, state.second).consumed;
      return next == nothing ? std::nullopt : std::optional(State(next, false));
    };
    return explore(State(term, true), Alphabet(sets_in(term), budget_), budget_, step,
                   [&](State state) { return ends(state.first, state.second); });
  }

 private:
  enum class Kind : std::uint8_t { empty, text_start, set, then, either, repeat, ahead, not_ahead };

  struct Node {
    Kind kind;
    std::vector<Term> parts{};
    Bounds times{};
    SymbolSet set{};
    size_t height = 0;

    friend auto operator<=>(const Node&, const Node&) = default;
  };

  /// What remains to be matched after the next symbol.
  struct Derivative {
    Term consumed = nothing;  ///< If the term matches that symbol.
    Term skipped = nothing;   ///< If it matches nothing before it: only the lookaheads that are still undecided.
  };

  Term intern(Node node) {
    budget_.spend(2 * Budget::allocation + node.parts.size());
    for (const Term part : node.parts) node.height = std::max(node.height, nodes_[part]->height + 1);
    if (node.height > max_term_height)
      fail<TooComplex>("the constraint is too complex: its patterns have more than ", max_term_height,
                       " items in a row");
    const auto [entry, is_new] = terms_.try_emplace(std::move(node), static_cast<Term>(nodes_.size()));
    if (is_new) nodes_.push_back(&entry->first);
    return entry->second;
  }

  template <class Visit>
  void for_each_option(Term term, const Visit& visit) {
    if (nodes_[term]->kind != Kind::either) return visit(term);
    budget_.spend(nodes_[term]->parts.size());
    for (const Term option : nodes_[term]->parts) visit(option);
  }

  /// `then`, multiplied out, which keeps derivatives flat and so makes equal ones look equal.
  Term each_then(Term first, Term second) {
    std::vector<Term> options;
    for_each_option(first, [&](Term option) { options.push_back(then(option, second)); });
    return either(options);
  }

  Derivative derive(Term term, Symbol symbol, bool at_start) {
    budget_.spend(1);
    const Node& node = *nodes_[term];
    if (node.kind == Kind::set) return {holds(node.set, symbol) ? empty : nothing};
    if (node.kind == Kind::then && nodes_[node.parts[0]]->kind == Kind::set)
      return {holds(nodes_[node.parts[0]]->set, symbol) ? node.parts[1] : nothing};
    const std::uint64_t key = (std::uint64_t{term} << 32U) | (symbol << 1U) | (at_start ? 1U : 0U);
    if (const auto known = derivatives_.find(key); known != derivatives_.end()) return known->second;
    budget_.spend(Budget::allocation);
    const Derivative derivative = derive_anew(node, symbol, at_start);
    return derivatives_[key] = derivative;
  }

  Derivative derive_anew(const Node& node, Symbol symbol, bool at_start) {
    if (node.kind == Kind::empty) return {nothing, empty};
    if (node.kind == Kind::text_start) return {nothing, at_start ? empty : nothing};
    if (node.kind == Kind::either) {
      std::vector<Term> consumed, skipped;
      for (const Term part : node.parts) {
        const Derivative option = derive(part, symbol, at_start);
        consumed.push_back(option.consumed);
        skipped.push_back(option.skipped);
      }
      return {either(consumed), either(skipped)};
    }
    const Derivative first = derive(node.parts[0], symbol, at_start);
    if (node.kind == Kind::then) {
      const Derivative second = first.skipped == nothing ? Derivative() : derive(node.parts[1], symbol, at_start);
      return {either({each_then(first.consumed, node.parts[1]), then(first.skipped, second.consumed)}),
              then(first.skipped, second.skipped)};
    }
    if (node.kind == Kind::repeat) {
      const auto again = [&](Bounds times) { return each_then(first.consumed, repeat(node.parts[0], times)); };
      const Bounds left = node.times.after();
      // Rounds that match nothing can make up the least number.
      const Term shortcut = left.least == 0 || first.skipped == nothing ? nothing : again({0, left.after().most});
      return {either({again(left), then(first.skipped, shortcut)}), node.times.least == 0 ? empty : first.skipped};
    }
    return {nothing, ahead(first.consumed, node.kind == Kind::ahead)};
  }

  /// Whether the term matches at the end of the text.
  bool ends(Term term, bool at_start) {
    budget_.spend(1);
    const Node& node = *nodes_[term];
    const auto part_ends = [&](Term part) { return ends(part, at_start); };
    if (node.kind == Kind::set) return false;
    if (node.kind == Kind::text_start) return at_start;
    if (node.kind == Kind::repeat && node.times.least == 0) return true;
    if (node.kind == Kind::either) return std::any_of(node.parts.begin(), node.parts.end(), part_ends);
    return std::all_of(node.parts.begin(), node.parts.end(), part_ends) != (node.kind == Kind::not_ahead);
  }

  std::vector<SymbolSet> sets_in(Term term) {
    std::vector<SymbolSet> sets;
    std::set<Term> seen;
    for (std::vector<Term> pending{term}; !pending.empty();) {
      const Node& node = *nodes_[pending.back()];
      pending.pop_back();
      budget_.spend(Budget::allocation + node.set.size());
      if (node.kind == Kind::set) sets.push_back(node.set);
      for (const Term part : node.parts)
        if (seen.insert(part).second) pending.push_back(part);
    }
    return sets;
  }

  Budget& budget_;
  std::map<Node, Term> terms_;
  std::vector<const Node*> nodes_;
  std::unordered_map<std::uint64_t, Derivative> derivatives_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
