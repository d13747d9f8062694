// Automata for the JSON numbers within bounds.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "tensorshard/text/grammar/automaton.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

/// It holds every 64-bit integer and every double, so an exclusive bound is just the next value.
using Real = long double;
inline constexpr Real infinity = std::numeric_limits<Real>::infinity();

struct NumberRange {
  Real low = -infinity;
  Real high = infinity;
  Count multiple = 1;  ///< Of the integers.

  friend auto operator<=>(const NumberRange&, const NumberRange&) = default;
};

/// Reads a number digit by digit, comparing it with both bounds. Only one without bounds may have an exponent.
class NumberReader {
 public:
  static Automaton automaton(NumberRange range, bool integers, Budget& budget) {
    constexpr Real largest = std::numeric_limits<double>::max();
    if (std::max(range.low, -largest) > std::min(range.high, largest)) return Automaton(1);
    const NumberReader reader(range, integers);
    return explore(
        State(), Alphabet(singletons(U"0123456789+-.eE"), budget), budget,
        [&](State state, Symbol symbol) { return reader.step(state, symbol); },
        [&](State state) { return reader.accepts(state); });
  }

 private:
  /// Any integer of this many digits fits 64 bits.
  static constexpr size_t usual_digits = 18;

  /// A bound. It is absent if `whole` is empty.
  struct Decimal {
    bool negative = false;
    std::string whole{}, fraction{};
  };

  enum class Part : std::uint8_t { whole, fraction, exponent_sign, exponent };

  struct State {
    Part part = Part::whole;
    size_t digits = 0;  ///< Of this part.
    bool negative = false;
    bool zero = true;
    std::array<int, 2> order{};  ///< Of the digits so far and those of each bound, without signs: -1, 0 or 1.
    Count remainder = 0;

    friend auto operator<=>(const State&, const State&) = default;
  };

  NumberReader(NumberRange range, bool integers)
      : bounds_{decimal(range.low, integers, 1), decimal(range.high, integers, -1)}, multiple_(range.multiple) {
    // Bounds may leave only numbers that are huge, or tiny, and those need more digits.
    if (range.low > 0 || range.high < 0)
      whole_digits_ = std::max(usual_digits, bounds_[range.low > 0 ? 0 : 1].whole.size() + 1);
    if (integers) return;
    fraction_digits_ = usual_digits;
    const Real width = range.high - range.low;
    if (width < 1e-9L) {
      for (const Decimal& bound : bounds_) fraction_digits_ = std::max(fraction_digits_, bound.fraction.size());
    }
    has_exponent_ = range.low == -infinity && range.high == infinity;
  }

  /// Rounded towards `inwards`, to an integer or to a double, so that a parser's rounding cannot cross the bound.
  static Decimal decimal(Real bound, bool integer, int inwards) {
    if (std::isinf(bound)) return {};
    std::array<char, 400> digits{};
    char* end = nullptr;
    if (integer) {
      bound = inwards > 0 ? std::ceil(bound) : std::floor(bound);
      end =
          std::to_chars(digits.data(), digits.data() + digits.size(), std::abs(bound), std::chars_format::fixed, 0).ptr;
    } else {
      auto near = static_cast<double>(bound);
      if ((bound - near) * inwards > 0) near = std::nextafter(near, std::numeric_limits<double>::max() * inwards);
      bound = near;
      end = std::to_chars(digits.data(), digits.data() + digits.size(), std::abs(near), std::chars_format::fixed).ptr;
    }
    char* point = std::find(digits.data(), end, '.');
    return {bound < 0, {digits.data(), point}, {std::min(point + 1, end), end}};
  }

  static int compare(size_t a, size_t b) { return a == b ? 0 : a < b ? -1 : 1; }

  [[nodiscard]] std::optional<State> step(State state, Symbol symbol) const {
    if (symbol >= '0' && symbol <= '9') return add_digit(state, symbol - '0');
    if (state.part == Part::exponent_sign && (symbol == '+' || symbol == '-')) return State{Part::exponent};
    if (symbol == '-' && state == State()) return State{.negative = true};
    if (state.digits == 0 || state.part > Part::fraction) return std::nullopt;
    if (symbol == '.' && state.part == Part::whole && fraction_digits_ > 0) return end_whole(state);
    if ((symbol == 'e' || symbol == 'E') && has_exponent_ && !state.zero) return State{Part::exponent_sign};
    return std::nullopt;
  }

  [[nodiscard]] std::optional<State> add_digit(State state, Count digit) const {
    if (state.part > Part::fraction)
      return state.digits < 2 ? std::optional(State{Part::exponent, state.digits + 1}) : std::nullopt;
    const bool whole = state.part == Part::whole;
    if (state.digits == (!whole ? fraction_digits_ : state.zero ? 1 : whole_digits_)) return std::nullopt;
    const std::string& farthest = bounds_[state.negative ? 0 : 1].whole;
    if (whole && !farthest.empty() && state.digits == farthest.size()) return std::nullopt;
    for (size_t side = 0; side < 2; ++side) {
      if (bounds_[side].whole.empty()) continue;
      const std::string& digits = whole ? bounds_[side].whole : bounds_[side].fraction;
      if (whole && state.digits >= digits.size()) state.order[side] = 1;
      const char other = state.digits < digits.size() ? digits[state.digits] : '0';
      if (state.order[side] == 0) state.order[side] = compare(digit, static_cast<size_t>(other - '0'));
    }
    ++state.digits;
    state.zero = state.zero && digit == 0;
    state.remainder = static_cast<Count>((state.remainder * std::uint64_t{10} + digit) % multiple_);
    return state;
  }

  [[nodiscard]] State end_whole(State state) const {
    for (size_t side = 0; side < 2; ++side)
      if (state.digits < bounds_[side].whole.size()) state.order[side] = -1;
    state.part = Part::fraction;
    state.digits = 0;
    return state;
  }

  [[nodiscard]] bool accepts(State state) const {
    if (state.digits == 0 || state.remainder != 0 || (state.negative && state.zero)) return false;
    if (state.part == Part::whole) state = end_whole(state);
    const auto order = [&](size_t side) {
      if (state.negative != bounds_[side].negative) return state.negative ? -1 : 1;
      const int size = state.order[side] == 0 && state.digits < bounds_[side].fraction.size() ? -1 : state.order[side];
      return state.negative ? -size : size;
    };
    return (bounds_[0].whole.empty() || order(0) >= 0) && (bounds_[1].whole.empty() || order(1) <= 0);
  }

  std::array<Decimal, 2> bounds_;
  Count multiple_;
  size_t whole_digits_ = usual_digits;
  size_t fraction_digits_ = 0;
  bool has_exponent_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar
