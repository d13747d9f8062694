// Python's re.match on std::regex, for the patterns with which a DeepSpeed checkpoint names its parameters.
// <regex> is slow to compile, so nothing that loading a model needs may include this file.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <locale>
#include <map>
#include <span>
#include <string>
#include <string_view>

// Under AddressSanitizer, g++ 12 warns falsely about the std::function inside a state of std::regex.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <regex>
#pragma GCC diagnostic pop

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Patterns and names are untrusted, and std::regex backtracks by recursion with no limit of its own. So this bounds
/// the time and the stack of each match, and, since every name meets every pattern, the time and memory of all.
class PatternMatcher {
 public:
  static constexpr size_t max_steps = 1'000'000;  ///< Of one match.
  static constexpr size_t max_stack_bytes = size_t{512} << 10U;
  /// Of one pattern and of all, in bytes, with counted repeats written out as std::regex does.
  static constexpr size_t max_expanded_size = 8192;
  static constexpr size_t max_expanded_total = size_t{1} << 20U;

  explicit PatternMatcher(size_t steps_in_all = size_t{1} << 31U) : steps_left_(steps_in_all) {}

  /// Whether `name` starts with a match. What passes a limit, or might match otherwise in Python, is `Unsupported`.
  bool matches(std::string_view pattern, std::string_view name) {
    if (std::max(pattern.size(), name.size()) > max_name_bytes) refuse(pattern);
    const Compiled& compiled = compile(pattern);
    if (std::ranges::any_of(name, is_control) || (compiled.needs_ascii && !std::ranges::all_of(name, is_ascii))) {
      refuse(pattern, concat("cannot be matched with ", name, ", which is not printable ASCII"));
    }
    const size_t allowed = std::min(max_steps, steps_left_);
    Budget budget{pattern, allowed, stack_position()};
    budget.spend(std::max<size_t>(compiled.expanded_size, 32));  // Setting up a match takes about that long.
    const std::span<const char> bytes(name);
    const bool found = std::regex_search(Cursor(bytes.data(), budget), Cursor(bytes.data() + bytes.size(), budget),
                                         compiled.regex, std::regex_constants::match_continuous);
    steps_left_ -= allowed - budget.steps_left;
    return found;
  }

 private:
  struct Compiled {
    std::regex regex;
    size_t expanded_size = 0;
    bool needs_ascii = false;  ///< It has a class or a single ".", which takes a byte here and a character in Python.
  };

  /// What one match may still use.
  struct Budget {
    std::string_view pattern;
    size_t steps_left;
    std::uintptr_t stack_start;

    void spend(size_t steps) {
      if (steps > steps_left || stack_position() + max_stack_bytes < stack_start) refuse(pattern);
      steps_left -= steps;
    }
  };

  /// An iterator over the name that spends a step on each comparison. Every branch that std::regex tries compares its
  /// position with an end of the name, even a branch that reads nothing, so none escapes the budget.
  class Cursor {
   public:
    using iterator_category = std::bidirectional_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = const char&;

    Cursor() = default;
    Cursor(const char* at, Budget& budget) : at_(at), budget_(&budget) {}

    reference operator*() const { return *at_; }
    Cursor& operator++() { return ++at_, *this; }
    Cursor& operator--() { return --at_, *this; }
    Cursor operator++(int) { return {at_++, *budget_}; }
    Cursor operator--(int) { return {at_--, *budget_}; }
    bool operator==(const Cursor& other) const {
      if (budget_ != nullptr) budget_->spend(1);
      return at_ == other.at_;
    }

   private:
    const char* at_ = nullptr;
    Budget* budget_ = nullptr;
  };

  /// It falls as calls nest.
  static std::uintptr_t stack_position() { return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)); }

  static bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
  static bool is_control(char byte) { return static_cast<unsigned char>(byte) < 0x20; }
  static bool is_one_of(char byte, std::string_view set) { return set.find(byte) != std::string_view::npos; }

  [[noreturn]] static void refuse(std::string_view pattern, std::string_view reason = "is too complex") {
    fail<Unsupported>("the checkpoint's parameter pattern ", pattern, " ", reason,
                      "; convert the checkpoint with DeepSpeed's ds_to_universal.py first");
  }

  const Compiled& compile(std::string_view pattern) {
    if (const auto known = compiled_.find(pattern); known != compiled_.end()) return known->second;
    Compiled compiled = check_syntax(pattern);
    expanded_total_ += compiled.expanded_size;
    if (expanded_total_ > max_expanded_total) refuse(pattern, "is too complex, together with those before it");
    try {
      compiled.regex.imbue(std::locale::classic());
      compiled.regex.assign(pattern.data(), pattern.size(), std::regex::ECMAScript | std::regex::nosubs);
    } catch (const std::regex_error&) {
      refuse(pattern, "is malformed, or has syntax that only Python knows");
    }
    return compiled_.emplace(pattern, std::move(compiled)).first->second;
  }

  /// Refuses what std::regex would accept with another meaning than Python's, and fills in all but `regex`.
  static Compiled check_syntax(std::string_view pattern) {
    Compiled result{.regex{}, .expanded_size = pattern.size() + 1};
    const auto peek = [&](size_t at) { return at < pattern.size() ? pattern[at] : '\0'; };
    const auto refuse_if = [&](bool differs, std::string_view what) {
      if (differs) refuse(pattern, concat("has ", what, ", which is not supported"));
    };
    refuse_if(std::ranges::any_of(pattern, is_control), "a control character");
    bool in_class = false;
    for (size_t at = 0; at < pattern.size(); ++at) {
      const char symbol = pattern[at], next = peek(at + 1);
      if (!is_ascii(symbol)) {
        refuse_if(in_class || is_one_of(next, "*+?{"), "a character beyond ASCII in a class or a repeat");
      } else if (symbol == '\\') {
        const bool is_class = is_one_of(next, "dDsSwW");
        refuse_if(!is_class && std::isalnum(next, std::locale::classic()), pattern.substr(at, 2));  // \A, \Z, \1, ...
        result.needs_ascii |= is_class;
        if (is_ascii(next)) ++at;
      } else if (in_class) {
        refuse_if(symbol == '[' && is_one_of(next, ".:="), "a POSIX class");  // Plain characters to Python.
        in_class = symbol != ']';
      } else if (symbol == '[') {
        refuse_if(peek(at + (next == '^' ? 2 : 1)) == ']', "] at the start of a class");  // A member to Python.
        in_class = result.needs_ascii = true;
      } else if (symbol == '(' && next == '?') {
        refuse_if(peek(at + 2) != ':', pattern.substr(at, 3));  // Flags, names and lookarounds.
      } else if (symbol == '.') {
        result.needs_ascii |= next != '*';
      } else if (is_one_of(symbol, "*+?}")) {
        // One more "?" makes a repeat lazy in both dialects. One more "+" makes it possessive only in Python.
        refuse_if(is_one_of(peek(at + (next == '?' ? 2 : 1)), "*+?{"), "a repeat of a repeat");
      }
      // "{2}" or "{2,5}". For a bound on the size, take each count as if it repeated the whole pattern.
      if (!in_class && symbol == '{') {
        const std::string_view counts = pattern.substr(at, pattern.find('}', at) - at);
        const std::string_view last = counts.substr(counts.find_last_of("{,", counts.size() - 2) + 1);
        size_t count = max_expanded_size;  // Stays if there is no number, or one that overflows.
        std::from_chars(last.data(), last.data() + last.size(), count);
        result.expanded_size *= std::min(count, max_expanded_size) + 1;
        if (result.expanded_size > max_expanded_size) refuse(pattern);
      }
    }
    return result;
  }

  std::map<std::string, Compiled, std::less<>> compiled_;
  size_t expanded_total_ = 0;
  size_t steps_left_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
