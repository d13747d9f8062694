// One quantised group of one row, as files hold it. The layout is part of the sharded format, and never changes.
#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "tensorshard/kernels/hadamard.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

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
    undo_rotation(out);
  }

  /// `scale` and `offset` are exact in float16. `codes` are those of the rotated weights.
  static void encode(float scale, float offset, const std::array<std::uint8_t, quantized_group>& codes,
                     std::byte* record) {
    const std::array grid{Float16(scale), Float16(offset)};
    std::memcpy(record, grid.data(), codes_at);
    std::array<std::uint8_t, bytes - codes_at> packed{};
    for (size_t column = 0; column < quantized_group; ++column) {
      const size_t place = column % 16, first = place / 4 * (words / 4);
      const auto put = [&](size_t word, unsigned bits) { packed[4 * word + column / 16] |= bits; };
      if constexpr (Bits == 8) put(place, codes[column]);
      if constexpr (Bits < 8) put(first + place % 4 / 2, (codes[column] & 15U) << (place % 2 * 4));
      if constexpr (Bits == 6) put(first + 2, codes[column] >> 4U << (place % 4 * 2));
    }
    std::memcpy(record + codes_at, packed.data(), packed.size());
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
