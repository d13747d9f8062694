// Describes the texts that a constraint allows. `compile` in text/constraints.hpp makes the constraint.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Count = std::uint32_t;
inline constexpr Count unbounded = std::numeric_limits<Count>::max();

/// From `least` to `most`, both included.
struct Bounds {
  Count least = 0;
  Count most = unbounded;

  [[nodiscard]] bool empty() const { return least > most; }
  /// What remains after `count` of the counted things, which `most` must allow.
  [[nodiscard]] Bounds after(Count count = 1) const {
    return {least > count ? least - count : 0, most == unbounded ? most : most - count};
  }
  friend auto operator<=>(Bounds, Bounds) = default;
};

/// Made by the functions below.
struct Expression {
  enum Kind : std::uint8_t { literal, strings, text_until, any_text, whitespace, schema, sequence, one_of, repeat };

  Kind kind;
  std::string text{};
  std::vector<Expression> parts{};
  Bounds times{};
};

/// Where `text` spells a special token, it stands for that token and not for its letters.
inline Expression literal(std::string text) { return {Expression::literal, std::move(text)}; }

/// Any one of `texts`, as plain text, whatever they spell.
inline Expression one_of_strings(const std::vector<std::string>& texts) {
  Expression result{Expression::strings};
  for (const std::string& text : texts) result.parts.push_back(literal(text));
  return result;
}

/// Any text, up to and including the first `marker`. The special tokens that `marker` spells are allowed in it.
inline Expression text_until(std::string marker) { return {Expression::text_until, std::move(marker)}; }

/// Without special tokens.
inline Expression any_text() { return {Expression::any_text}; }

/// Nothing, a space, or up to two line feeds and a short indentation.
inline Expression whitespace() { return {Expression::whitespace}; }

/// A JSON value that fits `document`, which is the root of its own `$ref`s. No whitespace surrounds it.
Expression schema(const nlohmann::ordered_json& document);

inline Expression any_json() { return {Expression::schema, "true"}; }
inline Expression any_json_object() { return {Expression::schema, R"({"type":"object"})"}; }

inline Expression sequence(std::vector<Expression> parts) { return {Expression::sequence, {}, std::move(parts)}; }
inline Expression one_of(std::vector<Expression> parts) { return {Expression::one_of, {}, std::move(parts)}; }

inline Expression repeat(Expression part, Count least = 0, Count most = unbounded) {
  return {Expression::repeat, {}, {std::move(part)}, {least, most}};
}

inline Expression optional(Expression part) { return repeat(std::move(part), 0, 1); }

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
