// From a template's source to tokens, with transformers' settings: trim_blocks and lstrip_blocks.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/jinja/filters.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

struct Token {
  enum Kind : unsigned char {
    data,  ///< Text outside the tags.
    word,  ///< A name, an operator, or a delimiter of a tag.
    literal,
    end,
  };
  Kind kind;
  size_t line;
  std::string_view spelling{};
  Value value{};
};

inline bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') || byte == '_';
}

class Lexer {
 public:
  /// The lines of `source` end with LF. `line` follows the reading, for messages.
  Lexer(std::string_view source, size_t& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> tokens() && {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != nowhere && !PatternReader{rest_.substr(at + 1)}.take("{%#")) at = rest_.find('{', at + 1);
      read_data(std::min(at, rest_.size()));
      if (rest_.starts_with("{#")) {
        read_comment();
      } else if (const size_t length = bare_tag(rest_, "raw"); length != 0) {
        read_raw(length);
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    tokens_.push_back({Token::end, line_, "the end"});
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<size_t>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }

  /// The next `bytes`, less the white space that the tag after them removes.
  void read_data(size_t bytes) {
    const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
    const size_t line = line_;
    std::string_view data = take(bytes);
    PatternReader tag{rest_};
    tag.take("{");
    const bool is_block = tag.take("{%#") != '{' && !rest_.empty();
    const char sign = tag.take("+-");
    const size_t last_line = data.rfind('\n') + 1;
    if (sign == '-') data = strip_right(data);
    if (sign == 0 && is_block && (last_line > 0 || starts_line) && strip_left(data.substr(last_line)).empty())
      data = data.substr(0, last_line);
    if (!data.empty()) tokens_.push_back({Token::data, line, "text", Text(data)});
  }

  /// Takes the `bytes` up to the end of a tag, and the white space that it removes.
  void close_tag(size_t bytes, bool trims_line) {
    const std::string_view tag = take(bytes);
    const char sign = tag.size() < 3 ? ' ' : tag[tag.size() - 3];
    if (sign == '-') return skip_space();
    if (sign != '+' && trims_line && rest_.starts_with('\n')) take(1);
  }

  void read_comment() {
    take(rest_.starts_with("{#-") || rest_.starts_with("{#+") ? 3 : 2);
    const size_t at = rest_.find("#}");
    if (at == nowhere) refuse("a comment is never closed");
    close_tag(at + 2, true);
  }

  /// The length of `{% name %}` if `source` starts with that, and else 0.
  static size_t bare_tag(std::string_view source, std::string_view name) {
    if (!source.starts_with("{%")) return 0;
    PatternReader tag{source.substr(2)};
    tag.take("+-");
    tag.rest = strip_left(tag.rest);
    if (!tag.rest.starts_with(name)) return 0;
    tag.rest = strip_left(tag.rest.substr(name.size()));
    tag.take("+-");
    return tag.rest.starts_with("%}") ? source.size() - tag.rest.size() + 2 : 0;
  }

  void read_raw(size_t tag_bytes) {
    close_tag(tag_bytes, false);
    size_t at = rest_.find("{%");
    while (at != nowhere && bare_tag(rest_.substr(at), "endraw") == 0) at = rest_.find("{%", at + 1);
    if (at == nowhere) refuse("'raw' is never closed");
    read_data(at);
    close_tag(bare_tag(rest_, "endraw"), true);
  }

  void read_tag() {
    const bool is_block = rest_.starts_with("{%");
    const std::string_view closer = is_block ? "%}" : "}}";
    tokens_.push_back({Token::word, line_, take(2)});
    if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
    for (int braces = 0; skip_space(), !rest_.empty(); read_token()) {
      const size_t sign = rest_[0] == '-' || (rest_[0] == '+' && is_block) ? 1 : 0;
      if (braces == 0 && rest_.substr(sign).starts_with(closer)) {
        tokens_.push_back({Token::word, line_, closer});
        return close_tag(sign + 2, is_block);
      }
      braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
    }
  }

  void read_token() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (is_digit_at(0)) return read_number();
    size_t length = name_end(0);
    if (length == 0)
      length = word_index("** // == != <= >=", rest_.substr(0, 2)) < 6 ? 2 : text::first_character(rest_).size();
    tokens_.push_back({Token::word, line_, take(length)});
  }

  [[nodiscard]] bool is_digit_at(size_t at) const { return at < rest_.size() && rest_[at] >= '0' && rest_[at] <= '9'; }

  [[nodiscard]] size_t name_end(size_t at) const {
    while (at < rest_.size() && is_name_byte(rest_[at])) ++at;
    return at;
  }

  void read_number() {
    const auto digits_end = [&](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto has = [&](size_t at, std::string_view letters) { return PatternReader{rest_.substr(at)}.take(letters); };
    const char radix = rest_[0] == '0' ? has(1, "xob") : '\0';
    const size_t whole = radix != 0 ? name_end(0) : digits_end(0);
    size_t end = whole;
    if (radix == 0 && tokens_.back().spelling != ".") {  // `rows.0.1` is two lookups.
      if (has(end, ".") != 0 && is_digit_at(end + 1)) end = digits_end(end + 1);
      const size_t exponent = has(end, "eE") == 0 ? nowhere : end + (has(end + 1, "+-") != 0 ? 2 : 1);
      if (is_digit_at(exponent)) end = digits_end(exponent);
    }
    const std::string_view digits = take(end);
    const int base = radix == 'x' ? 16 : radix == 'o' ? 8 : radix == 'b' ? 2 : 10;
    const std::optional<Value> number =
        end == whole ? std::optional<Value>(number_from<Integer>(digits.substr(radix != 0 ? 2 : 0), base))
                     : std::optional<Value>(number_from<double>(digits));
    if (!number) refuse("the number ", digits, " is malformed, or beyond 64 bits");
    tokens_.push_back({Token::literal, line_, digits, *number});
  }

  void read_string() {
    const size_t line = line_;
    const std::string stops{take(1)[0], '\\'};
    std::string string;
    for (;;) {
      const size_t at = rest_.find_first_of(stops);
      if (at == nowhere) refuse("a string is never closed");
      string += take(at);
      if (take(1) != "\\") break;
      read_escape(string);
    }
    tokens_.push_back({Token::literal, line, "a string", Text(string)});
  }

  /// Python's. Before any other letter, a backslash stays.
  void read_escape(std::string& string) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    const size_t octal = std::min(rest_.substr(0, 3).find_first_not_of("01234567"), rest_.substr(0, 3).size());
    const char letter = PatternReader{rest_}.take("\\'\"abfnrtv\nxuUN");
    if (letter != 0) take(1);
    if (letter == '\n') return;
    if (const size_t at = letters.find(letter); at != nowhere) {
      string += "\\'\"\a\b\f\n\r\t\v"[at];
    } else if (letter == 0 && octal == 0) {
      string += '\\';
    } else {
      const std::string_view digits = take(letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : octal);
      const auto point =
          text::is_utf8(digits) ? number_from<text::CodePoint>(digits, letter == 0 ? 8 : 16) : std::nullopt;
      if (!point || !utf8proc_codepoint_valid(*point)) refuse("the escape \\", letter, digits, " is no character");
      text::append_character(string, *point);
    }
  }

  std::string_view source_;
  std::string_view rest_;
  size_t& line_;
  std::vector<Token> tokens_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja
