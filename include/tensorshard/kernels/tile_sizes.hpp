// The shapes of the register tiles, in one table with a row for each instruction set.
//
// A tile multiplies some tokens by some panels of 16 weight rows. It keeps tokens x panels x (16 / lanes) vectors of
// sums in registers, and needs a few more for weights and inputs. Each panel is a stream from memory, and a tile takes
// 1, 2 or 4. A shape changes the speed, never the bits.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tensorshard/core/range.hpp"
#include "tensorshard/simd/dot_products.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr size_t most_tile_tokens = 6;

/// How many panels a tile of 1, 2, 3, ... tokens takes. The list ends with the most tokens that fit in a tile.
struct TileShapes {
  std::array<std::uint8_t, most_tile_tokens> panels_by_tokens;

  [[nodiscard]] constexpr size_t most_tokens() const {
    return static_cast<size_t>(std::ranges::find(panels_by_tokens, 0) - panels_by_tokens.begin());
  }
  [[nodiscard]] constexpr size_t panels(size_t tokens) const { return panels_by_tokens[tokens - 1]; }
};

struct TileSizes {
  // These three tell the instruction sets apart.
  size_t lanes;      ///< Floats in a vector.
  size_t registers;  ///< Vector registers.
  bool pairs;        ///< Whether bytes are multiplied by pmaddubsw, whose 16-bit products need registers of their own.

  TileShapes floats;    ///< f32, bf16 and f16 weights, the key-value cache, and training.
  TileShapes coded;     ///< bf16 weights in 12 bits. Empty where that is not known to be faster.
  TileShapes int4;      ///< 4-bit codes.
  TileShapes int8;      ///< 8- and 6-bit codes.
  TileShapes winograd;  ///< 4-bit codes expanded for many tokens. Empty where that does not pay.
};

// The register budget, in vectors of sums:
//
//                                 16 registers   32 registers   The others hold
//   floats                             12             24        weights, and a broadcast input for each token
//   integers                           10             16        codes, inputs, masks, and float32 totals if they fit
//   4 bits with pmaddubsw              10             16        also the 16-bit products
//   6 or 8 bits with it, or Winograd    8             16        also a second step's codes, or the widened products
//
// A float tile of several panels also leaves tokens + 2 registers free, so AVX2 has 3 tokens x 1 panel and not 3 x 2.
// Without vectors even the smallest tile is over budget.
// clang-format off
inline constexpr auto tile_size_table = std::to_array<TileSizes>({
  // lanes, registers, pairs, floats, coded, int4, int8, winograd
  { 1, 16, false, {{1}},                {},                   {{1}},                {{1}},                {}},              // No vectors
  { 1, 32, false, {{1}},                {},                   {{1}},                {{1}},                {}},              // No vectors, AArch64
  { 4, 16, false, {{2, 1, 1}},          {},                   {{2, 1}},             {{2, 1}},             {}},              // SSE2, other 128-bit sets
  { 4, 16, true,  {{2, 1, 1}},          {},                   {{2, 1}},             {{2, 1}},             {}},              // SSSE3, SSE4
  { 4, 32, false, {{4, 2, 2, 1, 1, 1}}, {},                   {{4, 2, 2, 1, 1, 1}}, {{4, 2, 2, 1, 1, 1}}, {}},              // NEON
  { 8, 16, true,  {{4, 2, 1, 1, 1, 1}}, {{4, 2, 1, 1, 1, 1}}, {{4, 2, 1, 1, 1}},    {{4, 2, 1, 1}},       {{1, 1, 1, 1}}},  // AVX2
  { 8, 16, false, {{4, 2, 1, 1, 1, 1}}, {{4, 2, 1, 1, 1, 1}}, {{4, 2, 1, 1, 1}},    {{4, 2, 1, 1, 1}},    {}},              // AVX-VNNI
  {16, 32, true,  {{4, 4, 4, 4, 4, 4}}, {{4, 4, 4, 4, 2, 2}}, {{4, 4, 4, 4, 2, 2}}, {{4, 4, 4, 4, 2, 2}}, {}},              // AVX-512
  {16, 32, false, {{4, 4, 4, 4, 4, 4}}, {{4, 4, 4, 4, 2, 2}}, {{4, 4, 4, 4}},       {{4, 4, 4, 4}},       {}},              // AVX512-VNNI
});
// clang-format on

/// The row for the SIMD adapter `S`.
template <class S>
inline constexpr TileSizes tile_sizes = [] {
  constexpr auto row = std::ranges::find_if(tile_size_table, [](const TileSizes& sizes) {
    return sizes.lanes == S::lanes && sizes.registers == S::registers &&
           sizes.pairs == (S::byte_products == ByteProducts::pairs);
  });
  static_assert(row != tile_size_table.end(), "this instruction set needs a row in kernels/tile_sizes.hpp");
  return *row;
}();

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
