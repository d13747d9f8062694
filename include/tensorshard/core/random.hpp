// Random numbers as a function of a key and a counter, so that a draw does not depend on the draws before it.
#pragma once

#include <cstdint>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The output function of SplitMix64.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xBF58'476D'1CE4'E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D0'49BB'1331'11EBU;
  return bits ^ (bits >> 31U);
}

constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  return scramble(scramble(key) + (counter + 1) * 0x9E37'79B9'7F4A'7C15U);
}

/// Uniform in [0, 1).
constexpr double random_fraction(std::uint64_t key, std::uint64_t counter) {
  return static_cast<double>(static_cast<std::int64_t>(random_bits(key, counter) >> 11U)) * 0x1p-53;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
