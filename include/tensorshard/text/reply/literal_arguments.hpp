// Arguments in Python's or Gemma's notation, turned into JSON as they come:
//   (city='Bern', tags=('a', None))      {city:<|"|>Bern<|"|>,tags:[<|"|>a<|"|>,null]}
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/text/reply/tagged_arguments.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

/// The inside of a Python string, up to its closing quotes. Templates do not escape the quotes within a string, and so
/// neither do their models: a quote closes the string only if punctuation follows that could end a value.
class PythonString {
 public:
  explicit PythonString(char quote) : quote_(quote) {}

  /// Appends to the inside of a JSON string. False if the string ended before this byte.
  bool push(char byte, std::string& json) {
    if (!escape_.empty() && take_of_escape(byte, json)) return true;
    const size_t quotes = std::min(held_.find_first_not_of(quote_), held_.size());
    if (byte == quote_ && quotes == held_.size()) {
      held_ += byte;
      if (!begun_ && quotes_ == 1 && held_.size() == 2) {
        held_.clear();
        quotes_ = 3;
      }
      return true;
    }
    if (quotes >= quotes_ && is_space(byte)) {
      held_ += byte;
      return true;
    }
    if (quotes >= quotes_ && is_among(byte, ",:)]}<")) {
      json += escaped(held_.substr(0, quotes - quotes_));
      return false;
    }
    begun_ = true;
    json += escaped(std::exchange(held_, {}));
    if (byte == quote_) {
      held_ = byte;
    } else if (byte == '\\') {
      escape_ = byte;
    } else {
      json += escaped({&byte, 1});
    }
    return true;
  }

 private:
  /// False if the byte is no part of it. As in Python, the backslash of an unknown escape stays.
  bool take_of_escape(char byte, std::string& json) {
    if (escape_.size() == 1 ? !is_among(byte, "\\/\"'bfnrt\nxuU") : !is_among(byte, "0123456789ABCDEFabcdef")) {
      json += escaped(std::exchange(escape_, {}));
      return false;
    }
    escape_ += byte;
    const char kind = escape_[1];
    if (escape_.size() < (kind == 'x' ? 4U : kind == 'u' ? 6U : kind == 'U' ? 10U : 2U)) return true;
    if (kind == 'x' || kind == 'U') {
      append_code_point(json);
    } else if (kind != '\n') {
      json += kind == '\'' ? "'" : escape_;
    }
    escape_.clear();
    return true;
  }

  void append_code_point(std::string& json) const {
    const auto append_unit = [&](std::uint32_t unit) {
      json += "\\u";
      for (const unsigned shift : {12U, 8U, 4U, 0U}) json += "0123456789abcdef"[(unit >> shift) & 15U];
    };
    std::uint32_t point = 0;
    std::from_chars(escape_.data() + 2, escape_.data() + escape_.size(), point, 16);
    if (point <= 0xFFFF || point > 0x10'FFFF) return append_unit(point <= 0xFFFF ? point : 0xFFFD);
    append_unit(0xD800 + ((point - 0x1'0000) >> 10U));
    append_unit(0xDC00 + (point & 0x3FFU));
  }

  char quote_;
  size_t quotes_ = 1;  // That close it.
  bool begun_ = false;
  std::string held_;  // Quotes that may close it, and the white space after them.
  std::string escape_;
};

/// Starts after the opening bracket. What is malformed stays so, and nothing is evaluated: a word that is no number,
/// truth value or null becomes a string.
class LiteralArguments {
 public:
  Step push(char byte) {
    if (verbatim_) {
      json_ += escaped({&byte, 1});
      return Step::inside;
    }
    if (string_) {
      if (string_->push(byte, json_)) return Step::inside;
      string_.reset();
      json_ += '"';
    }
    if (!word_.empty() && continues_word(byte)) return Step::inside;
    end_word();
    return take_between_values(byte);
  }

  /// For Gemma's mark at both ends of a string, in which nothing is escaped.
  void toggle_verbatim() {
    end_word();
    begin_value("\"");
    verbatim_ = !verbatim_ && !string_;
    string_.reset();
  }

  /// The JSON text that has become certain since the last call of this.
  std::string take() { return std::exchange(json_, {}); }

  /// For a reply that ends within the arguments. The JSON is left unfinished, so that nobody takes it for whole.
  std::string break_off() {
    if (!word_.empty()) begin_value(word_);
    return take();
  }

 private:
  Step take_between_values(char byte) {
    if (byte == '<') return Step::beyond;  // A marker, where the model forgot a bracket.
    if (is_among(byte, ")]}")) {
      json_ += closers_.back();
      closers_.pop_back();
      after_comma_ = at_key_ = false;
      return closers_.empty() ? Step::last : Step::inside;
    }
    if (is_among(byte, "([{")) {
      at_key_ = byte == '{';
      begin_value(at_key_ ? "{" : "[");
      closers_ += at_key_ ? '}' : ']';
    } else if (is_among(byte, "\"'")) {
      begin_value("\"");
      string_.emplace(byte);
    } else if (byte == ',') {
      after_comma_ = true;
      at_key_ = closers_.back() == '}';
    } else if (at_key_ && is_among(byte, ":=")) {
      json_ += ": ";
      at_key_ = false;
    } else if (!is_space(byte)) {
      word_ = byte;
    }
    return Step::inside;
  }

  /// A word may have brackets of its own, as in max(1, 2).
  bool continues_word(char byte) {
    if (byte == '<' || (word_depth_ == 0 && is_among(byte, at_key_ ? ",)]}:=" : ",)]}"))) return false;
    if (is_among(byte, "([{")) ++word_depth_;
    if (is_among(byte, ")]}")) --word_depth_;
    word_ += byte;
    return true;
  }

  void end_word() {
    if (word_.empty()) return;
    const std::string_view word = trimmed(word_), value = python_as_json(word);
    const bool typed = !at_key_ && OrderedJson::accept(std::string(value));
    begin_value(typed ? std::string(value) : '"' + escaped(word) + '"');
    word_.clear();
    word_depth_ = 0;
  }

  /// A comma waits for its value, since JSON has none before a closing bracket.
  void begin_value(std::string_view text) { json_.append(std::exchange(after_comma_, false) ? ", " : "").append(text); }

  std::string json_ = "{", closers_ = "}";
  std::string word_;  // A key or a value without quotes.
  size_t word_depth_ = 0;
  std::optional<PythonString> string_;
  bool verbatim_ = false, at_key_ = true, after_comma_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
