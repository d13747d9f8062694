// The narrow floating-point types, and their exact conversions. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit constexpr BFloat16(float value) : bits(narrow(std::bit_cast<std::uint32_t>(value))) {}
  explicit constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

 private:
  static constexpr std::uint16_t narrow(std::uint32_t word) {
    const bool nan = (word & 0x7FFF'FFFFU) > 0x7F80'0000U;
    return static_cast<std::uint16_t>((nan ? word | 0x40'0000U : word + 0x7FFFU + ((word >> 16U) & 1U)) >> 16U);
  }
};

/// IEEE 754 binary16.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  explicit constexpr Float16(float value) : bits(narrow(std::bit_cast<std::uint32_t>(value))) {}

  // No float32 denormal arises on the way, so the result does not depend on the denormal mode.
  explicit constexpr operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t normal = (magnitude << 13U) + (magnitude >= 0x7C00U ? 2 * exponent_gap : exponent_gap);
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < 0x400U ? subnormal : normal) | ((bits & 0x8000U) << 16U));
  }

 private:
  static constexpr std::uint32_t exponent_gap = (127U - 15U) << 23U;

  static constexpr std::uint16_t narrow(std::uint32_t word) {
    const std::uint32_t magnitude = word & 0x7FFF'FFFFU;
    std::uint32_t half = 0;
    if (magnitude >= std::bit_cast<std::uint32_t>(65536.0F)) {
      half = magnitude > 0x7F80'0000U ? 0x7E00U : 0x7C00U;
    } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // The last place of 0.5 is 2^-24, the subnormal step, so this addition does the rounding.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    } else {
      half = (magnitude - exponent_gap + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    return static_cast<std::uint16_t>(half | ((word >> 16U) & 0x8000U));
  }
};

namespace detail {

/// Exponent bias 7, no infinity, and NaN only where all seven bits are set.
struct Float8E4M3 {
  std::uint8_t bits;
  explicit operator float() const {
    if ((bits & 0x7FU) == 0x7FU) return std::numeric_limits<float>::quiet_NaN();
    const auto half = static_cast<std::uint16_t>(((bits & 0x80U) << 8U) | ((bits & 0x7FU) << 7U));
    return static_cast<float>(std::bit_cast<Float16>(half)) * 256.0F;  // The biases differ by 8.
  }
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
