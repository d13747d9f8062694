// Seeded random inputs.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/core/range.hpp"

namespace support {

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : seed_(seed) {}

  /// From `low` to `high`, both included.
  std::size_t count(std::size_t low, std::size_t high) {
    return low + tensorshard::detail::random_bits(seed_, drawn_++) % (high - low + 1);
  }
  bool coin() { return count(0, 1) == 1; }

  float uniform(double low, double high) { return static_cast<float>(low + (high - low) * fraction()); }
  float normal() {
    const double radius = std::sqrt(-2 * std::log(1 - fraction()));
    return static_cast<float>(radius * std::cos(2 * std::numbers::pi * fraction()));
  }

  std::vector<tensorshard::TokenId> ids(std::size_t length, std::size_t vocabulary) {
    std::vector<tensorshard::TokenId> result(length);
    for (tensorshard::TokenId& id : result) id = static_cast<tensorshard::TokenId>(count(0, vocabulary - 1));
    return result;
  }

 private:
  double fraction() { return tensorshard::detail::random_fraction(seed_, drawn_++); }

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace support
