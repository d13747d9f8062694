// The regular expressions of tokenizer.json are in Oniguruma's dialect. This rewrites them in PCRE2's.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// What the two read differently is rewritten, or else refused. Errors of syntax are left for PCRE2 to find.
class Dialect {
 public:
  [[gnu::cold]] static std::string for_pcre2(std::string_view expression) {
    Dialect dialect(expression);
    while (!dialect.rest_.empty()) dialect.depth_ > 0 ? dialect.class_item() : dialect.item();
    dialect.close_options();
    return std::move(dialect.out_);
  }

 private:
  static constexpr std::string_view word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  static constexpr std::string_view hex_digits = "0123456789ABCDEFabcdef";
  static constexpr std::string_view digits = hex_digits.substr(0, 10);

  /// Pairs of Oniguruma's name for a property, and PCRE2's.
  static constexpr std::string_view property_names =
      " letter=L casedletter=L& lc=L& uppercaseletter=Lu lowercaseletter=Ll titlecaseletter=Lt modifierletter=Lm"
      " otherletter=Lo mark=M combiningmark=M nonspacingmark=Mn spacingmark=Mc enclosingmark=Me number=N"
      " decimalnumber=Nd digit=Nd letternumber=Nl othernumber=No punctuation=P punct=P connectorpunctuation=Pc"
      " dashpunctuation=Pd openpunctuation=Ps closepunctuation=Pe initialpunctuation=Pi finalpunctuation=Pf"
      " otherpunctuation=Po symbol=S mathsymbol=Sm currencysymbol=Sc modifiersymbol=Sk othersymbol=So separator=Z"
      " spaceseparator=Zs lineseparator=Zl paragraphseparator=Zp other=C control=Cc cntrl=Cc format=Cf unassigned=Cn"
      " privateuse=Co surrogate=Cs xdigit=ASCII_Hex_Digit ";

  struct Group {
    size_t start;   ///< In the output.
    bool caseless;  ///< Outside it.
    bool implied;   ///< By options such as (?i), which hold up to the end of the group around them.
  };

  explicit Dialect(std::string_view expression) : expression_(expression), rest_(expression) {}

  [[noreturn]] void refuse(std::string_view construct) const {
    fail<Unsupported>("the pattern ", expression_, " uses ", construct, ", which is not implemented");
  }

  static bool among(char letter, std::string_view set) { return set.find(letter) != std::string_view::npos; }
  static char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter; }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_among(std::string_view set, size_t most = std::string_view::npos) {
    return take(std::min(rest_.find_first_not_of(set), most));
  }
  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }

  [[gnu::cold]] void item() {
    if (among(rest_[0], "*+?")) {
      out_ += take(1);
    } else if (skip("(")) {
      open_group();
    } else if (skip(")")) {
      close_options();
      close_group();
    } else if (!interval()) {
      atom_ = out_.size();
      if (skip("[")) return open_class();
      if (skip("\\")) return escape();
      if (rest_[0] == '{') out_ += '\\';
      if (rest_[0] == '|') previous_ = 0;
      literal();
    }
  }

  /// Ignoring case, Oniguruma also lets one character match several, such as ß and "ss", which PCRE2 cannot.
  [[gnu::cold]] void literal() {
    const std::string_view character = take(std::max<size_t>(character_bytes(rest_), 1));
    out_ += character;
    const char letter = caseless_ && depth_ == 0 ? lower(character[0]) : '\0';
    const char before = std::exchange(previous_, letter);
    if (caseless_ && character.size() > 1) refuse(concat(character, " while it ignores case"));
    if ((before == 's' && among(letter, "st")) || (before == 'f' && among(letter, "fil")))
      refuse(concat(before, letter, " while it ignores case"));
  }

  /// {,n} counts from 0. {n}? is optional, not lazy, and {n,m}+ repeats, and is not possessive.
  [[gnu::cold]] bool interval() {
    const std::string_view before = rest_;
    if (!skip("{")) return false;
    const std::string_view least = take_among(digits);
    const bool range = skip(",");
    const std::string_view most = take_among(digits);
    if (!skip("}") || (least.empty() && most.empty())) {
      rest_ = before;
      return false;
    }
    out_ += concat("{", least.empty() ? "0" : least, range ? "," : "", most, "}");
    if (rest_.starts_with('+') || (!range && rest_.starts_with('?'))) out_.insert(atom_, "(?:").append(")");
    return true;
  }

  [[gnu::cold]] void open_group() {
    groups_.push_back({out_.size(), caseless_, false});
    out_ += '(';
    if (!skip("?")) return;
    out_ += '?';
    if (!rest_.empty() && among(rest_[0], "=!<>")) {
      out_ += take(rest_.starts_with("<=") || rest_.starts_with("<!") ? 2 : 1);
      return;
    }
    bool on = true;
    for (const char option : take_among("im-")) {
      on = on && option != '-';
      if (option == 'i') caseless_ = on;
      out_ += option == 'm' ? 's' : option;  // Both let a dot match a newline.
    }
    groups_.back().implied = skip(")");
    if (!groups_.back().implied && !skip(":")) refuse(concat("(?", rest_.substr(0, 1)));
    out_ += ':';
  }

  void close_options() {
    while (!groups_.empty() && groups_.back().implied) close_group();
  }

  void close_group() {
    out_ += ')';
    if (groups_.empty()) return;
    atom_ = groups_.back().start;
    caseless_ = groups_.back().caseless;
    groups_.pop_back();
  }

  /// A class within a class, which BLOOM has, is their union.
  [[gnu::cold]] void open_class() {
    previous_ = 0;
    if (++depth_ == 1) {
      negated_ = skip("^");
      out_ += negated_ ? "[^" : "[";
    }
    if (skip("]")) out_ += "\\]";
  }

  [[gnu::cold]] void class_item() {
    if (depth_ == 1 && !negated_ && !excludes_ && skip("&&[^")) return open_exclusion();
    for (const std::string_view construct : {"[^", "[:", "&&", "-[", "\\W", "\\B"}) {
      if (rest_.starts_with(construct)) refuse(concat(construct, " within a class"));
    }
    if (skip("[")) return open_class();
    if (skip("\\")) return escape();
    if (!skip("]")) return literal();
    if (--depth_ > 0) return;
    out_ += ']';
    if (!std::exchange(excludes_, false)) return;
    if (!skip("]")) refuse("more after &&[^...] within a class");
    out_ += ')';
  }

  /// [A&&[^B]], which Kimi has, becomes (?:(?=[A])[^B]).
  [[gnu::cold]] void open_exclusion() {
    if (caseless_) refuse("&& while it ignores case");
    out_.insert(atom_, "(?:(?=").append(skip("]") ? "])[^\\]" : "])[^");
    excludes_ = true;
  }

  /// Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
  static std::string word_class(bool negated) {
    return concat(negated ? "[^" : "[", word, R"(\xB2\xB3\xB9\xBC-\xBE])");
  }

  [[gnu::cold]] void escape() {
    previous_ = 0;
    if (rest_.empty()) refuse("a backslash at its end");
    const char letter = rest_[0];
    const bool alphabetic = lower(letter) >= 'a' && lower(letter) <= 'z';
    if (!alphabetic) {
      out_ += '\\';
      return literal();
    }
    take(1);
    if (caseless_ && depth_ > 0 && !negated_ && among(letter, "pPwSDH"))
      refuse(concat("\\", letter, " within a class while it ignores case"));
    if (among(letter, "pP") && skip("{")) {
      property(letter == 'P');
    } else if (among(letter, "xu")) {
      code_point(letter == 'u');
    } else if (among(letter, "sShH")) {
      out_ += concat(among(letter, "sh") ? "\\p{" : "\\P{", among(letter, "sS") ? "White_Space}" : "ASCII_Hex_Digit}");
    } else if (among(letter, "wW")) {
      out_ += depth_ > 0 ? std::string(word) : word_class(letter == 'W');
    } else if (among(letter, "bB") && depth_ == 0) {
      const std::string set = word_class(false);
      out_ += concat("(?(?<=", set, letter == 'b' ? ")(?!" : ")(?=", set, letter == 'b' ? ")|(?=" : ")|(?!", set, "))");
    } else if (letter == 'v') {
      out_ += "\\x0B";
    } else if (among(letter, "abdDefknrtAzZGKRNX")) {
      out_ += concat("\\", letter);
    } else {
      refuse(concat("\\", letter));
    }
  }

  /// \uXXXX, \x{X...}, or \xXX, which beyond ASCII is a byte of a character.
  [[gnu::cold]] void code_point(bool four_digits) {
    const bool braced = !four_digits && skip("{");
    const std::string_view number = take_among(hex_digits, braced ? 8 : four_digits ? 4 : 2);
    const unsigned long value = number.empty() ? 0 : std::stoul(std::string(number), nullptr, 16);
    const bool whole = braced ? skip("}") : four_digits ? number.size() == 4 : value < 0x80;
    if (!whole) refuse(concat(four_digits ? "\\u" : "\\x", number));
    if (caseless_ && value >= 0x80) refuse(concat("U+", number, " while it ignores case"));
    out_ += concat("\\x{", number, "}");
  }

  [[gnu::cold]] void property(bool negated) {
    if (skip("^")) negated = !negated;
    std::string name;
    for (const char letter : take(rest_.find('}'))) {
      if (!among(letter, " _-")) name += lower(letter);
    }
    if (!skip("}")) refuse("\\p without its }");
    const bool cased =
        name == "lu" || name == "ll" || name == "lt" || name.starts_with("upper") || name.starts_with("lower");
    if (cased && caseless_ && depth_ > 0) refuse("a property of case within a class while it ignores case");
    if (const size_t at = property_names.find(concat(" ", name, "=")); at != std::string_view::npos) {
      const std::string_view own = property_names.substr(at + name.size() + 2);
      name = own.substr(0, own.find(' '));
    } else if (is_script(name)) {
      name.insert(0, "sc:");  // Without this, PCRE2 adds what the script shares with others, such as punctuation.
    }
    out_ += concat(negated ? "\\P{" : "\\p{", name, "}");
  }

  [[gnu::cold]] static bool is_script(const std::string& name) {
    const std::string probe = concat("\\p{sc:", name, "}");
    int status = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code_8* code = pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(probe.data()), probe.size(), PCRE2_UTF, &status,
                                         &offset, nullptr);
    const bool compiles = code != nullptr;
    pcre2_code_free_8(code);
    return compiles;
  }

  std::string_view expression_;
  std::string_view rest_;
  std::string out_;
  std::vector<Group> groups_;
  size_t atom_ = 0;   ///< Where in the output the thing starts that a quantifier would repeat.
  size_t depth_ = 0;  ///< Of classes.
  bool negated_ = false;
  bool excludes_ = false;  ///< Within the second half of [A&&[^B]].
  bool caseless_ = false;
  char previous_ = 0;  ///< The letter just before, while case is ignored.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text
