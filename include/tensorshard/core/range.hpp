// Half-open ranges of indices, and dealing them out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

using std::size_t;
using TokenId = std::int32_t;
/// In training, the label of a token that is not predicted, as in transformers.
inline constexpr TokenId ignored_label = -100;

/// The indices [first, last). Any range may be empty.
struct Range {
  size_t first = 0;
  size_t last = 0;

  [[nodiscard]] constexpr size_t size() const { return last - first; }
  [[nodiscard]] constexpr bool empty() const { return first == last; }
  [[nodiscard]] constexpr bool contains(size_t index) const { return first <= index && index < last; }
  friend constexpr bool operator==(Range, Range) = default;
};

namespace detail {

constexpr size_t divide_up(size_t value, size_t step) { return (value + step - 1) / step; }
constexpr size_t round_up(size_t value, size_t step) { return divide_up(value, step) * step; }
constexpr size_t round_down(size_t value, size_t step) { return value / step * step; }

constexpr auto indices(Range range) { return std::views::iota(range.first, range.last); }
constexpr Range scaled(Range range, size_t factor) { return {range.first * factor, range.last * factor}; }
constexpr Range shifted(Range range, size_t offset) { return {range.first + offset, range.last + offset}; }

constexpr Range intersect(Range a, Range b) {
  const size_t first = std::max(a.first, b.first);
  return {first, std::max(first, std::min(a.last, b.last))};
}

/// Calls `body` with consecutive parts of `range`, all but the last of `step` indices.
template <class Body>
void for_steps(Range range, size_t step, const Body& body) {
  for (size_t first = range.first; first < range.last; first += step)
    body(Range{first, std::min(first + step, range.last)});
}

/// Part `part` of `count` items cut into `parts` runs. The first `count % parts` runs are one item longer.
constexpr Range even_part(size_t count, size_t parts, size_t part) {
  const auto start = [&](size_t index) { return index * (count / parts) + std::min(index, count % parts); };
  return {start(part), start(part + 1)};
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
