// Python's re.match, for the patterns with which a checkpoint names its parameters. The core has no regular expression
// library, and these patterns need little: classes, \d, \w, groups, alternatives, * + ? and anchors.
#pragma once

#include <string_view>
#include <utility>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Its work is limited both for each match and for all of them, since every name meets every pattern.
class PatternMatcher {
 public:
  static constexpr size_t max_steps = 1'000'000;
  static constexpr size_t max_depth = 600;

  explicit PatternMatcher(size_t steps_in_all = size_t{1} << 31U) : steps_left_(steps_in_all) {}

  /// Whether `text` starts with a match. Syntax beyond the subset is `Unsupported` once matching reaches it.
  bool matches(std::string_view pattern, std::string_view text) {
    pattern_ = pattern;
    text_ = text;
    steps_ = depth_ = 0;
    return alternatives(pattern, 0, [](size_t) { return true; });
  }

 private:
  using Rest = FunctionRef<bool(size_t)>;  ///< Matches what follows, from a position in the text.

  [[noreturn]] void refuse() const {
    fail<Unsupported>("the checkpoint's parameter pattern ", pattern_,
                      " is too complex; convert the checkpoint with DeepSpeed's ds_to_universal.py first");
  }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > max_steps || steps > steps_left_) refuse();
    steps_left_ -= steps;
  }

  /// The length of the character, escape, class or group with which `pattern` starts.
  [[nodiscard]] size_t atom_length(std::string_view pattern) const {
    size_t groups = 0;
    bool in_class = false;
    for (size_t at = 0; at < pattern.size(); ++at) {
      const char letter = pattern[at];
      if (letter == '\\') {
        if (++at == pattern.size()) break;
      } else if (in_class || letter == '[') {
        in_class = letter != ']';
      } else if (letter == '(') {
        ++groups;
      } else if (letter == ')' && groups-- == 0) {
        break;
      }
      if (groups == 0 && !in_class) return at + 1;
    }
    refuse();
  }

  bool alternatives(std::string_view pattern, size_t at, Rest rest) {
    spend(pattern.size() + 1);
    for (size_t end = 0;;) {
      if (end < pattern.size() && pattern[end] != '|') {
        end += atom_length(pattern.substr(end));
        continue;
      }
      if (sequence(pattern.substr(0, end), at, rest)) return true;
      if (end == pattern.size()) return false;
      pattern.remove_prefix(std::exchange(end, 0) + 1);
    }
  }

  bool sequence(std::string_view pattern, size_t at, Rest rest) {
    if (pattern.empty()) return rest(at);
    const std::string_view first = pattern.substr(0, atom_length(pattern));
    pattern.remove_prefix(first.size());
    const char quantifier = pattern.empty() ? '\0' : pattern[0];
    if (quantifier == '*' || quantifier == '+' || quantifier == '?') {
      pattern.remove_prefix(pattern.substr(1).starts_with('?') ? 2 : 1);  // Laziness does not change what matches.
    }
    const auto others = [&](size_t next) { return sequence(pattern, next, rest); };
    if (quantifier == '*') return repeat(first, at, others);
    if (quantifier == '+') return atom(first, at, [&](size_t next) { return repeat(first, next, others); });
    return atom(first, at, others) || (quantifier == '?' && others(at));
  }

  bool repeat(std::string_view pattern, size_t at, Rest rest) {
    return rest(at) || atom(pattern, at, [&](size_t next) { return next > at && repeat(pattern, next, rest); });
  }

  bool atom(std::string_view pattern, size_t at, Rest rest) {
    spend(pattern.size());
    if (++depth_ > max_depth) refuse();
    bool matched = false;
    if (pattern[0] == '(') {
      const size_t opening = pattern.starts_with("(?:") ? 3 : 1;
      matched = alternatives(pattern.substr(opening, pattern.size() - opening - 1), at, rest);
    } else if (pattern == "^" || pattern == "$") {
      matched = at == (pattern == "^" ? 0 : text_.size()) && rest(at);
    } else {
      if (pattern.find_first_of("*+?{") == 0) refuse();
      matched = at < text_.size() && (pattern == "." || accepts(pattern, text_[at])) && rest(at + 1);
    }
    --depth_;
    return matched;
  }

  [[nodiscard]] bool accepts(std::string_view pattern, char letter) const {
    if (pattern[0] != '[') return in_set(pattern, letter);
    const bool negated = pattern[1] == '^';
    pattern.remove_suffix(1);
    return in_set(pattern.substr(negated ? 2 : 1), letter) != negated;
  }

  /// `set` is the inside of a class.
  [[nodiscard]] bool in_set(std::string_view set, char letter) const {
    constexpr std::string_view word = "0-9A-Z_a-z";
    for (size_t at = 0; at < set.size(); ++at) {
      bool found = letter == set[at];
      if (set[at] == '\\') {
        const char escaped = set[++at];
        if (escaped != 'd' && escaped != 'w' && escaped != '_' && in_set(word, escaped)) refuse();
        found = escaped == 'd' ? in_set("0-9", letter) : escaped == 'w' ? in_set(word, letter) : letter == escaped;
      } else if (at + 2 < set.size() && set[at + 1] == '-' && set[at + 2] != '\\') {
        found = set[at] <= letter && letter <= set[at + 2];
        at += 2;
      }
      if (found) return true;
    }
    return false;
  }

  std::string_view pattern_;
  std::string_view text_;
  size_t steps_left_;
  size_t steps_ = 0;
  size_t depth_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
