// Following JSON a byte at a time, so that a call's arguments can be passed on before they are whole.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

inline constexpr std::string_view spaces = " \t\r\n";

constexpr bool is_among(char byte, std::string_view set) { return set.find(byte) != std::string_view::npos; }
constexpr bool is_space(char byte) { return is_among(byte, spaces); }

constexpr std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(spaces);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

/// What a byte was to the JSON that is being read.
enum class Step : std::uint8_t { inside, last, beyond };

/// Finds the end of one value. It counts brackets and checks no more, since malformed arguments are passed on too.
class JsonValue {
 public:
  Step push(char byte) {
    if (quoted_) {
      if (!std::exchange(escaped_, !escaped_ && byte == '\\') && byte == '"') quoted_ = false;
      return quoted_ || depth_ > 0 ? Step::inside : Step::last;
    }
    if (byte == '<' || byte == '`') return Step::beyond;  // A marker, where the model forgot a bracket.
    if (byte == '}' || byte == ']') return depth_ == 0 ? Step::beyond : --depth_ == 0 ? Step::last : Step::inside;
    if (byte == '{' || byte == '[') ++depth_;
    quoted_ = byte == '"';
    return depth_ == 0 && (byte == ',' || is_space(byte)) ? Step::beyond : Step::inside;
  }

 private:
  size_t depth_ = 0;
  bool quoted_ = false, escaped_ = false;
};

/// Reads {"name": ..., "arguments": ...}, with the members in any order.
class CallObject {
 public:
  /// `Step::beyond` means that the object is malformed.
  Step push(char byte) {
    if (place_ == Place::key || place_ == Place::value) {
      const Step step = value_.push(byte);
      if (step != Step::beyond) (streams_ ? arguments_ : text_) += byte;
      if (step == Step::inside) return step;
      if (!end_value()) return Step::beyond;
      if (step == Step::last) return Step::inside;
    }
    if (is_space(byte)) return Step::inside;
    if (place_ == Place::before_value || (place_ == Place::before_key && byte == '"')) return begin_value(byte);
    if (byte == '}' && (place_ == Place::before_key || place_ == Place::comma)) return Step::last;
    if (byte != (place_ == Place::brace ? '{' : place_ == Place::colon ? ':' : ',')) return Step::beyond;
    place_ = place_ == Place::colon ? Place::before_value : Place::before_key;
    return Step::inside;
  }

  [[nodiscard]] const std::optional<std::string>& name() const { return name_; }
  [[nodiscard]] bool has_arguments() const { return has_arguments_; }
  /// Whether it has a member that calls do not have.
  [[nodiscard]] bool is_strange() const { return strange_; }
  /// The text of the arguments that has come since the last call of this.
  std::string take_arguments() { return std::exchange(arguments_, {}); }

 private:
  enum class Place : std::uint8_t { brace, before_key, key, colon, before_value, value, comma };

  [[nodiscard]] bool at_arguments() const { return !has_arguments_ && (key_ == "arguments" || key_ == "parameters"); }

  Step begin_value(char byte) {
    place_ = place_ == Place::before_key ? Place::key : Place::value;
    streams_ = place_ == Place::value && byte == '{' && at_arguments();
    has_arguments_ |= streams_;
    value_ = {};
    text_.clear();
    return push(byte);
  }

  bool end_value() {
    const bool is_key = place_ == Place::key;
    place_ = is_key ? Place::colon : Place::comma;
    if (streams_) return true;
    std::optional<std::string> string;
    if (text_.starts_with('"')) {
      const auto parsed = nlohmann::ordered_json::parse(text_, nullptr, false);
      if (!parsed.is_string()) return false;
      string = parsed.get<std::string>();
    }
    if (is_key) {
      key_ = string.value_or("");
      strange_ |= key_ != "name" && key_ != "type" && key_ != "id" && !at_arguments();
    } else if (key_ == "name") {
      name_ = std::move(string);
    } else if (at_arguments()) {  // Some models quote them, as OpenAI's API does.
      arguments_ = text_ == "null" ? "{}" : string.value_or(text_);
      has_arguments_ = true;
    }
    return !text_.empty();
  }

  Place place_ = Place::brace;
  JsonValue value_;
  std::string text_;  // Of the current key or value, unless that streams.
  std::string key_, arguments_;
  std::optional<std::string> name_;
  bool streams_ = false, has_arguments_ = false, strange_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply
