// The stack automaton that matches rules byte by byte. It follows every reading of the text at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tensorshard/text/grammar/rules.hpp"
#include "tensorshard/text/grammar/spelling.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// A rule under way, on top of the stack `below`. A stack is the index of its top frame; that of 0 is empty.
struct Frame {
  RuleId rule = 0;
  Index at = 0;  ///< The state of a terminal, or the next part of a sequence.
  Bounds left{};
  Spelling spelling{};
  Index below = 0;
  Index depth = 0;

  friend auto operator<=>(const Frame&, const Frame&) = default;
};

template <class Item>
std::string_view bytes_of(const Item* items, size_t count) {
  static_assert(std::has_unique_object_representations_v<Item>);
  return {reinterpret_cast<const char*>(items), count * sizeof(Item)};
}

/// Where a text has come to: the stacks of its readings. Each is empty or has a terminal on top.
struct Position {
  std::vector<Frame> frames{Frame()};
  std::vector<Index> stacks{};

  [[nodiscard]] bool is_whole() const { return std::find(stacks.begin(), stacks.end(), 0) != stacks.end(); }

  /// The same for two positions only if the same texts of up to `horizon` symbols may follow them. Counters that are
  /// too far from a bound for that are left out.
  [[nodiscard]] std::string key(const std::vector<Rule>& rules, Count horizon) const {
    std::string result(bytes_of(stacks.data(), stacks.size()));
    for (Frame frame : frames) {
      const Terminal* words = rules[frame.rule].words.get();
      const bool is_free = words == nullptr || words->is_open(0);
      if (is_free) frame.left.least = std::min(frame.left.least, horizon + 1);
      frame.left.most = std::min(frame.left.most, horizon + 1 + (is_free ? 0 : words->slack()));
      result += bytes_of(&frame, 1);
    }
    return result;
  }
};

/// Lives for one token. It numbers the sets of stacks that it meets and tabulates its steps between them, so that
/// walking a vocabulary costs one look-up for most bytes.
class Machine {
 public:
  using State = Index;
  static constexpr State dead = 0;

  Machine(const std::vector<Rule>& rules, const Position& position) : rules_(rules) {
    for (const Frame& frame : position.frames) intern(frame);
    state_of({});
    start_ = state_of(position.stacks);
  }

  static Position first_position(const std::vector<Rule>& rules, RuleId root) {
    Machine machine(rules, {});
    return machine.position_of(machine.settle({machine.enter(root, 0)}));
  }

  [[nodiscard]] State start() const { return start_; }

  State step(State state, unsigned char byte) {
    const size_t entry = size_t{state} * 256 + byte;
    if (steps_[entry] == unknown) {
      const State next = step_anew(state, byte);  // This may move the table.
      steps_[entry] = next;
    }
    return steps_[entry];
  }

  State step_special(State state, TokenId id) { return step_anew(state, special_symbol(id)); }

  /// Takes out the readings that are in a string without a pattern, and gives the most characters that any has left.
  std::pair<State, Count> without_free_strings(State state) {
    std::vector<Index> others;
    Count room = 0;
    for (const Index stack : *states_[state]) {
      const Frame& top = frames_[stack];
      const Rule& rule = rules_[top.rule];
      if (rule.in_string && top.spelling.idle() && rule.words->is_open(top.at)) {
        room = std::max(room, top.left.most);
      } else {
        others.push_back(stack);
      }
    }
    return {state_of(std::move(others)), room};
  }

  /// With only the frames that it uses, in an order that does not depend on how it was reached.
  [[nodiscard]] Position position_of(State state) const {
    std::vector<Index> stacks = *states_[state], copies(frames_.size());
    std::sort(stacks.begin(), stacks.end(), [&](Index a, Index b) { return frames_[a] < frames_[b]; });
    Position position;
    const auto copy = [&](const auto& self, Index stack) -> Index {
      if (stack == 0 || copies[stack] != 0) return copies[stack];
      Frame frame = frames_[stack];
      frame.below = self(self, frame.below);
      position.frames.push_back(frame);
      return copies[stack] = static_cast<Index>(position.frames.size() - 1);
    };
    for (const Index stack : stacks) position.stacks.push_back(copy(copy, stack));
    return position;
  }

 private:
  static constexpr State unknown = unbounded;

  struct FrameHash {
    size_t operator()(const Frame& frame) const { return std::hash<std::string_view>()(bytes_of(&frame, 1)); }
  };

  Index intern(const Frame& frame) {
    const auto [entry, is_new] = stacks_.try_emplace(frame, static_cast<Index>(frames_.size()));
    if (is_new) {
      budget_.spend(2 * Budget::allocation);
      frames_.push_back(frame);
      visits_.push_back(0);
    }
    return entry->second;
  }

  Index enter(RuleId rule, Index below) {
    const Index depth = frames_[below].depth + 1;
    if (depth > max_stack_depth)
      fail<InvalidArgument>("the constrained text nests too deeply: it is inside more than ", max_stack_depth,
                            " rules");
    return intern({rule, 0, rules_[rule].bounds, {}, below, depth});
  }

  State state_of(std::vector<Index> stacks) {
    std::sort(stacks.begin(), stacks.end());
    const auto [entry, is_new] = numbers_.try_emplace(std::move(stacks), static_cast<State>(states_.size()));
    if (is_new) {
      budget_.spend(256);
      states_.push_back(&entry->first);
      steps_.resize(steps_.size() + 256, entry->second == dead ? dead : unknown);
    }
    return entry->second;
  }

  /// `input` is a byte or a special token.
  State step_anew(State state, Symbol input) {
    budget_.spend(states_[state]->size());
    std::vector<Index> moved;
    for (const Index stack : *states_[state]) {
      Frame top = frames_[stack];
      if (stack != 0 && advance(top, input)) moved.push_back(intern(top));
    }
    return moved.empty() ? dead : settle(std::move(moved));
  }

  [[nodiscard]] bool advance(Frame& frame, Symbol input) const {
    const Rule& rule = rules_[frame.rule];
    const auto follow = [&](Interval symbols) { return rule.words->follow(frame.at, frame.left, symbols); };
    if (input < first_special) {
      if (!frame.spelling.push(static_cast<unsigned char>(input), rule.in_string)) return false;
      if (!frame.spelling.idle())
        return frame.spelling.may_become([&](Interval symbols) { return follow(symbols).has_value(); });
      input = frame.spelling.take();
    }
    const std::optional<Index> next = frame.spelling.idle() ? follow({input, input}) : std::nullopt;
    if (!next) return false;
    frame.at = *next;
    frame.left = frame.left.after();
    return true;
  }

  /// Enters and leaves rules until each stack waits for a symbol or is empty.
  State settle(std::vector<Index> pending) {
    std::vector<Index> settled;
    for (++visit_; !pending.empty();) {
      budget_.spend(4);
      const Index stack = pending.back();
      pending.pop_back();
      if (std::exchange(visits_[stack], visit_) != visit_ && (stack == 0 || expand(frames_[stack], pending)))
        settled.push_back(stack);
    }
    if (settled.size() > max_stacks)
      fail<InvalidArgument>("the constraint is too ambiguous: the text has more than ", max_stacks, " readings");
    return state_of(std::move(settled));
  }

  /// Adds the stacks that this one becomes without reading, and says whether it can also read.
  bool expand(Frame top, std::vector<Index>& stacks) {
    const Rule& rule = rules_[top.rule];
    switch (rule.kind) {
      case Rule::terminal: {
        const AutomatonState& state = (*rule.words)[top.at];
        if (state.accepting && top.left.least == 0 && top.spelling.idle()) stacks.push_back(top.below);
        return !state.edges.empty() && top.left.most > 0;
      }
      case Rule::sequence: {
        if (rule.parts.empty()) {
          stacks.push_back(top.below);
          break;
        }
        // The last part replaces the sequence, so that a long chain of them needs no deep stack.
        const RuleId part = rule.parts[top.at++];
        stacks.push_back(enter(part, top.at == rule.parts.size() ? top.below : intern(top)));
        break;
      }
      case Rule::choice:
        for (const RuleId part : rule.parts) stacks.push_back(enter(part, top.below));
        break;
      case Rule::repeat:
        if (top.left.least == 0) stacks.push_back(top.below);
        if (top.left.most == 0 || rule.parts.empty()) break;
        top.left = top.left.after();
        stacks.push_back(enter(rule.parts[0], intern(top)));
    }
    return false;
  }

  const std::vector<Rule>& rules_;
  Budget budget_{max_match_steps};
  std::vector<Frame> frames_;
  std::unordered_map<Frame, Index, FrameHash> stacks_;
  std::vector<Index> visits_;  ///< For each stack, the latest `visit_` that met it.
  Index visit_ = 0;
  std::map<std::vector<Index>, State> numbers_;
  std::vector<const std::vector<Index>*> states_;
  std::vector<State> steps_;  ///< For each state and byte.
  State start_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
