// The regular expressions with which an adapter's config names modules. <regex> is too slow to compile for the loader.
#pragma once

#include <bitset>
#include <optional>
#include <string_view>

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Knows characters, `.`, classes, `\d`, `\w`, groups, `|`, `*`, `+`, `?`, `^` and `$`. It never backtracks: each part
/// of the pattern takes the set of places in the name at which it may start to the set at which it may end.
class ModulePattern {
 public:
  /// Whether `pattern` matches the end of `name`, from its start or from a dot on, as in PEFT. Nothing if the pattern
  /// has other syntax, or passes a limit.
  [[gnu::cold]] static std::optional<bool> matches(std::string_view pattern, std::string_view name) {
    if (pattern.size() > max_name_bytes || name.size() > max_name_bytes) return std::nullopt;
    ModulePattern matcher(pattern, name);
    Places starts(1);
    for (size_t at = 0; at < name.size(); ++at) starts[at + 1] = name[at] == '.';
    const Places ends = matcher.alternatives(starts);
    if (!matcher.sound_ || !matcher.rest_.empty()) return std::nullopt;
    return ends[name.size()];
  }

 private:
  using Places = std::bitset<max_name_bytes + 1>;
  using Letters = std::bitset<256>;

  ModulePattern(std::string_view pattern, std::string_view name) : rest_(pattern), name_(name) {}

  bool take(std::string_view text) {
    const bool present = rest_.starts_with(text);
    if (present) rest_.remove_prefix(text.size());
    return present;
  }

  unsigned char next() {
    sound_ = sound_ && !rest_.empty();
    if (rest_.empty()) return 0;
    const auto letter = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return letter;
  }

  Places alternatives(const Places& starts) {
    Places ends;
    do {
      Places places = starts;
      while (sound_ && !rest_.empty() && rest_.front() != '|' && rest_.front() != ')') places = repeated(places);
      ends |= places;
    } while (take("|"));
    return ends;
  }

  Places repeated(const Places& starts) {
    const std::string_view from = rest_;
    Places ends = atom(starts);
    const bool star = take("*"), repeats = star || take("+"), optional = star || (!repeats && take("?"));
    if (repeats || optional) take("?");  // Laziness does not change whether there is a match.
    const std::string_view after = rest_;
    for (Places fresh = ends; repeats && sound_ && fresh.any(); ends |= fresh) {
      rest_ = from;
      fresh = atom(fresh) & ~ends;
    }
    rest_ = after;
    return optional ? ends | starts : ends;
  }

  Places atom(const Places& starts) {
    sound_ = sound_ && --steps_left_ > 0;
    if (take("^")) return starts & Places(1);
    if (take("$")) return starts & Places(1) << name_.size();
    if (take("(?:") || take("(")) {
      const Places ends = alternatives(starts);
      sound_ = sound_ && take(")");
      return ends;
    }
    sound_ = sound_ && rest_.find_first_of("*+?{") != 0;
    const Letters letters = take(".") ? ~Letters() : take("[") ? letter_class() : letter();
    Places ends;
    for (size_t at = 0, end = starts.any() ? name_.size() : 0; at < end; ++at) {
      if (starts[at] && letters[static_cast<unsigned char>(name_[at])]) ends.set(at + 1);
    }
    return ends;
  }

  static Letters between(size_t first, size_t last) { return ~Letters() << first & ~Letters() >> (255 - last); }

  Letters letter() {
    const Letters digits = between('0', '9'), alphabet = between('a', 'z') | between('A', 'Z');
    if (take("\\d")) return digits;
    if (take("\\w")) return (digits | alphabet).set('_');
    const bool escaped = take("\\");
    const unsigned char own = next();
    sound_ = sound_ && !(escaped && (digits | alphabet)[own]);
    return Letters().set(own);
  }

  Letters letter_class() {
    const bool negated = take("^");
    Letters letters;
    do {
      if (rest_.size() > 2 && rest_[0] != '\\' && rest_[1] == '-' && rest_[2] != ']') {
        const unsigned char first = next();
        take("-");
        const unsigned char last = next();
        sound_ = sound_ && first <= last && last != '\\';
        letters |= between(first, last);
      } else {
        letters |= letter();
      }
    } while (sound_ && !take("]"));
    return negated ? ~letters : letters;
  }

  std::string_view rest_;
  std::string_view name_;
  bool sound_ = true;
  int steps_left_ = 10'000;  // Repeats within repeats multiply.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
