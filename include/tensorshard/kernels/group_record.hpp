// One quantised group of one row, as files hold it. The layout is part of the sharded format, and never changes.
#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "tensorshard/kernels/hadamard.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The SIMD adapter of a reader that has none.
struct OneLane {
  using Floats = float;
  static constexpr size_t lanes = 1;
  static float load(const float* from) { return *from; }
  static void store(float* to, float value) { *to = value; }
  static float add(float a, float b) { return a + b; }
  static float sub(float a, float b) { return a - b; }
  static float mul(float a, float b) { return a * b; }
  // Declared so that the rotation compiles. With one lane it never calls them.
  static float fma(float, float, float);
  template <size_t Distance>
  static float swap_lanes(float);
};

/// The float16 scale, for fewer than 8 bits the float16 offset, and then the codes in 32-bit words. Byte b of a word
/// belongs to the columns from 16 * b, and a column's place w among those 16 selects the word:
///   8 bits: word w.
///   4 bits: nibble w % 2 of word w / 2.
///   6 bits: three words for every four places. Two hold their low nibbles, and the third their top two bits.
template <unsigned Bits>
struct GroupRecord {
  static constexpr std::string_view name = Bits == 8 ? "Q8" : Bits == 6 ? "Q6" : "Q4";
  static constexpr size_t halves = Bits == 8 ? 1 : 2;
  static constexpr size_t words = 2 * size_t{Bits};
  static constexpr size_t codes_at = halves * sizeof(Float16);
  static constexpr size_t bytes = codes_at + words * sizeof(std::int32_t);

  /// Writes the group's weights, rotated back.
  static void decode(const std::byte* record, float* out) {
    std::array<Float16, halves> grid;
    std::memcpy(grid.data(), record, codes_at);
    const auto scale = static_cast<float>(grid.front());
    const float offset = Bits == 8 ? -128 * scale : static_cast<float>(grid.back());
    for (size_t column = 0; column < quantized_group; ++column) {
      out[column] = scale * static_cast<float>(code(record + codes_at, column)) + offset;
    }
    GroupRotation<OneLane>::undo(out, out);
  }

 private:
  static unsigned code(const std::byte* codes, size_t column) {
    const size_t place = column % 16;
    const auto byte_of = [&](size_t word) { return std::to_integer<unsigned>(codes[4 * word + column / 16]); };
    if constexpr (Bits == 8) return byte_of(place);
    const size_t first = place / 4 * (words / 4);
    const unsigned low = byte_of(first + place % 4 / 2) >> (place % 2 * 4) & 15U;
    return Bits == 4 ? low : low | (byte_of(first + 2) >> (place % 4 * 2) & 3U) << 4U;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
