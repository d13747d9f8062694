// What the register tiles of all weight formats have in common.
//
// A format offers `tile<Tokens, Panels>(const Tile&)`. Every shape sums each output along the depth in the same order
// with the same instructions, so the shape that an output falls into never changes its bits.
//
// A format may also name another as `Expanded`, whose panels are larger and whose tiles are faster, with the same bits.
// From `least_expanded_tokens` on, each block of panels is then `expand`ed once for all the tokens.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/kernels/kernels.hpp"
#include "tensorshard/kernels/tile_sizes.hpp"
#include "tensorshard/kernels/vector_math.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct Tile {
  std::array<const std::byte*, most_tile_tokens> inputs{};
  const std::byte* weights = nullptr;
  size_t panel_bytes = 0;
  size_t depth = 0;
  float* out = nullptr;  ///< [Tokens, Panels * panel_rows]
  size_t out_stride = 0;
  bool resume = false;     ///< Carry on from the sums in `out`. For plain floats only.
  bool one_panel = false;  ///< Take one panel at a time, even if the registers would hold more.
  /// For each cache line of weights that it reads, the tile prefetches `ahead` and moves it on by `ahead_step` bytes.
  const std::byte* ahead = nullptr;
  size_t ahead_step = 0;
  const PackedLayout* layout = nullptr;  ///< For the formats that have one.
};

[[gnu::always_inline]] inline void prefetch_lines(const std::byte* start, size_t lines) {
#pragma GCC unroll 16
  for (size_t line = 0; line < lines; ++line) __builtin_prefetch(start + line * cache_line_bytes, 0, 2);
}

/// Prefetches for one of the several panels that a tile streams. It reads `Bytes` from one call to the next.
template <size_t Bytes, size_t Distance = 768>
[[gnu::always_inline]] inline void prefetch_stream(const std::byte* position) {
  unroll<divide_up(Bytes, cache_line_bytes)>(
      [&](auto line) TENSORSHARD_INLINE { __builtin_prefetch(position + Distance + line * cache_line_bytes); });
}

/// A tile's share of the prefetching, in equal parts.
class Prefetcher {
 public:
  /// The tile reads `bytes` of weights from one `advance` to the next.
  Prefetcher(const Tile& tile, size_t bytes) : next_(tile.ahead), step_(bytes * tile.ahead_step / cache_line_bytes) {}

  [[gnu::always_inline]] void advance() {
#pragma GCC unroll 1
    for (size_t offset = 0; offset < step_; offset += cache_line_bytes) __builtin_prefetch(next_ + offset, 0, 2);
    next_ += step_;
  }
  [[nodiscard]] const std::byte* position() const { return next_; }

 private:
  const std::byte* next_;
  size_t step_;
};

template <class S, size_t Tokens, size_t Vectors>
[[gnu::always_inline]] inline auto zero_sums() {
  std::array<std::array<typename S::Floats, Vectors>, Tokens> sums;
  unroll<Tokens * Vectors>([&](auto i) TENSORSHARD_INLINE { sums[i / Vectors][i % Vectors] = S::set(0.0F); });
  return sums;
}

template <class S, size_t Tokens, size_t Vectors>
[[gnu::always_inline]] inline void store_sums(const std::array<std::array<typename S::Floats, Vectors>, Tokens>& sums,
                                              const Tile& tile) {
  float* out = tile.out;  // The stores might alias the tile.
  const size_t stride = tile.out_stride;
  unroll<Tokens * Vectors>([&](auto i) TENSORSHARD_INLINE {
    S::store(out + i / Vectors * stride + i % Vectors * S::lanes, sums[i / Vectors][i % Vectors]);
  });
}

/// Calls `add(sums[t][v], weight(v), input(t))` for every sum. The shorter side stays in registers while the longer
/// one passes through.
template <class Sum, size_t Tokens, size_t Vectors, class Input, class Weight, class Add>
[[gnu::always_inline]] inline void outer_product(std::array<std::array<Sum, Vectors>, Tokens>& sums, const Input& input,
                                                 const Weight& weight, const Add& add) {
  constexpr bool hold_weights = Vectors <= Tokens;
  constexpr size_t held_count = std::min(Tokens, Vectors);
  std::array<decltype(input(0)), held_count> held;
  unroll<held_count>([&](auto i) TENSORSHARD_INLINE { held[i] = hold_weights ? weight(i) : input(i); });
  unroll<std::max(Tokens, Vectors)>([&](auto outer) TENSORSHARD_INLINE {
    const auto passing = hold_weights ? input(outer) : weight(outer);
    unroll<held_count>([&](auto inner) TENSORSHARD_INLINE {
      if constexpr (hold_weights) {
        add(sums[outer][inner], held[inner], passing);
      } else {
        add(sums[inner][outer], passing, held[inner]);
      }
    });
  });
}

/// Runs `Format`'s tiles for `tokens` inputs across `panels` panels, and leaves `tile.ahead` where they got to.
template <class Format>
class TileRow {
 public:
  static void run(Tile& tile, size_t tokens, size_t panels) {
    static constexpr auto shapes = list_shapes(std::make_index_sequence<Format::tile_tokens>{});
    const Shapes& shape = shapes[tokens - 1];
    while (panels > 0) {
      const size_t width = panels >= shape.width && !tile.one_panel ? shape.width : 1;
      tile.ahead = (width == 1 ? shape.narrow : shape.wide)(tile);
      tile.weights += width * tile.panel_bytes;
      tile.out += width * panel_rows;
      panels -= width;
    }
  }

 private:
  using Function = const std::byte* (*)(const Tile&);
  struct Shapes {
    size_t width;
    Function wide;
    Function narrow;
  };

  template <size_t... Less>
  static constexpr auto list_shapes(std::index_sequence<Less...> /*tokens less one*/) {
    return std::array{Shapes{Format::tile_panels(Less + 1),
                             &Format::template tile<Less + 1, Format::tile_panels(Less + 1)>,
                             &Format::template tile<Less + 1, 1>}...};
  }
};

/// Cuts `count` tokens into as few tiles as possible, evenly: 7 is 4 + 3, which is faster than 6 + 1.
template <class Format, class Body>
void for_token_tiles(size_t count, const Body& body) {
  const size_t tiles = divide_up(count, Format::tile_tokens);
  for (size_t tile = 0; tile < tiles; ++tile) body(even_part(count, tiles, tile));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
