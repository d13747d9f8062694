// Deterministic finite automata over symbols: the leaves of a grammar.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/expression.hpp"
#include "tensorshard/text/grammar/symbols.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Index = std::uint32_t;

struct Edge : Interval {
  Index target;
};

struct AutomatonState {
  std::vector<Edge> edges{};  ///< Sorted.
  bool accepting = false;
};

/// It starts in its first state.
using Automaton = std::vector<AutomatonState>;

/// Builds all that can be reached from `start`. `step(state, symbol)` gives the next state, if there is one.
template <class State, class Step, class Accepts>
Automaton explore(const State& start, const Alphabet& alphabet, Budget& budget, const Step& step,
                  const Accepts& accepts) {
  Automaton automaton;
  std::vector<State> states{start};
  std::map<State, Index> indices{{start, 0}};
  std::vector<std::optional<Index>> targets;
  while (automaton.size() < states.size()) {
    budget.spend(Budget::allocation + alphabet.runs.size());
    const State state = states[automaton.size()];
    targets.assign(alphabet.examples.size(), std::nullopt);
    for (size_t group = 0; group < targets.size(); ++group) {
      const std::optional<State> next = step(state, alphabet.examples[group]);
      if (!next) continue;
      budget.spend(Budget::allocation);
      const auto [entry, is_new] = indices.try_emplace(*next, static_cast<Index>(states.size()));
      if (is_new) states.push_back(*next);
      targets[group] = entry->second;
    }
    std::vector<Edge> edges;
    for (const Alphabet::Run& run : alphabet.runs) {
      const std::optional<Index> target = targets[run.group];
      if (!target) continue;
      if (!edges.empty() && edges.back().target == *target && edges.back().last + 1 == run.first) {
        edges.back().last = run.last;
      } else {
        edges.push_back({run, *target});
      }
    }
    automaton.push_back({std::move(edges), accepts(state)});
  }
  return automaton;
}

/// Exactly `words`, as a trie.
inline Automaton automaton_of(std::vector<Word> words, Budget& budget) {
  std::sort(words.begin(), words.end());
  Automaton automaton(1);
  for (const Word& word : words) {
    Index state = 0;
    for (const Symbol symbol : word) {
      if (automaton[state].edges.empty() || automaton[state].edges.back().first != symbol) {
        budget.spend(Budget::allocation);
        automaton[state].edges.push_back({{symbol, symbol}, static_cast<Index>(automaton.size())});
        automaton.emplace_back();
      }
      state = automaton[state].edges.back().target;
    }
    automaton[state].accepting = true;
  }
  return automaton;
}

inline Automaton automaton_of_any_text(Budget& budget) {
  const auto step = [](const Word& state, Symbol /*symbol*/) { return std::optional(state); };
  return explore(Word(), Alphabet({}, budget), budget, step, [](const Word& /*state*/) { return true; });
}

/// Any text that ends at the first `marker`. Each of `specials` counts as the word that it spells, since whoever reads
/// the text cannot tell them apart.
inline Automaton automaton_until(const Word& marker, const std::map<Symbol, Word>& specials, Budget& budget) {
  Word symbols = marker;
  for (const auto& [symbol, name] : specials) symbols += symbol;
  // A state is the longest start of the marker that the text ends with.
  const auto step = [&](Word matched, Symbol symbol) -> std::optional<Word> {
    for (const Symbol letter : symbol < first_special ? Word{symbol} : specials.at(symbol)) {
      if (matched == marker) return std::nullopt;
      budget.spend(matched.size());
      for (matched += letter; !marker.starts_with(matched);) matched.erase(0, 1);
    }
    return matched;
  };
  return explore(Word(), Alphabet(singletons(symbols), budget), budget, step,
                 [&](const Word& matched) { return matched == marker; });
}

/// The words of an automaton that have a length within bounds. It knows where they can no longer be completed.
class Terminal {
 public:
  Terminal(Automaton automaton, Bounds length, Budget& budget) : automaton_(std::move(automaton)) {
    measure_shortest();
    // Each further row needs one symbol more than the last.
    for (size_t row = 0; row < length.least && !is_open(0); ++row) {
      for (const AutomatonState& state : automaton_) {
        budget.spend(1 + state.edges.size());
        Count best = unbounded;
        for (const Edge& edge : state.edges) best = std::min(best, shortest_[row * automaton_.size() + edge.target]);
        shortest_.push_back(best == unbounded ? best : best + 1);
      }
    }
    for (const Count symbols : shortest_) slack_ = symbols == unbounded ? slack_ : std::max(slack_, symbols);
  }

  [[nodiscard]] const AutomatonState& operator[](Index state) const { return automaton_[state]; }

  /// Whether any characters may follow, and the word may end after each.
  [[nodiscard]] bool is_open(Index state) const {
    const std::vector<Edge>& edges = automaton_[state].edges;
    static const SymbolSet all = all_characters();
    const auto loops = [&](const Edge& edge, Interval each) { return edge.target == state && each == edge; };
    return automaton_[state].accepting && std::equal(edges.begin(), edges.end(), all.begin(), all.end(), loops);
  }

  [[nodiscard]] bool can_finish(Index state, Bounds left) const {
    const size_t entry = left.least * automaton_.size() + state;
    const Count symbols = entry < shortest_.size() ? shortest_[entry] : left.least;  // An open automaton has one row.
    return symbols != unbounded && symbols <= left.most;
  }

  /// The state after the first symbol among `symbols` that leads to a whole word.
  [[nodiscard]] std::optional<Index> follow(Index state, Bounds left, Interval symbols) const {
    if (left.most == 0 || symbols.first > symbols.last) return std::nullopt;
    const std::vector<Edge>& edges = automaton_[state].edges;
    for (auto edge = first_reaching(edges, symbols.first); edge != edges.end() && edge->first <= symbols.last; ++edge)
      if (can_finish(edge->target, left.after())) return edge->target;
    return std::nullopt;
  }

  /// No state needs more symbols than this to finish, unless it is open.
  [[nodiscard]] Count slack() const { return slack_; }

 private:
  /// The first row, by a search backwards from the accepting states.
  void measure_shortest() {
    std::vector<std::vector<Index>> sources(automaton_.size());
    std::vector<Index> queue;
    for (Index state = 0; state < automaton_.size(); ++state) {
      for (const Edge& edge : automaton_[state].edges) sources[edge.target].push_back(state);
      shortest_.push_back(automaton_[state].accepting ? 0 : unbounded);
      if (automaton_[state].accepting) queue.push_back(state);
    }
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const Index source : sources[queue[next]]) {
        if (shortest_[source] != unbounded) continue;
        shortest_[source] = shortest_[queue[next]] + 1;
        queue.push_back(source);
      }
    }
  }

  Automaton automaton_;
  std::vector<Count> shortest_;  ///< Row n has, for each state, the length of its shortest ending of n symbols or more.
  Count slack_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
