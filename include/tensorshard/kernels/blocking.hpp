// The loops around the register tiles: cache blocking, expansion and prefetching.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "tensorshard/kernels/epilogue.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class Format>
concept PrefetchesStreams = Format::prefetches_streams;

/// Multiplies panels of `Format` by the tiles of `Tiled`, which is the same or its expansion.
template <class S, class Format, class Tiled = Format>
class Blocking {
 public:
  static void multiply(const Product& product, Range panels, const Format& format = {}, const Tiled& tiled = {}) {
    const size_t tokens = product.inputs.count;
    const size_t operand_bytes = Format::operand_bytes(std::max<size_t>(product.depth, 1));
    const size_t passes = std::min(tokens, divide_up(tokens * operand_bytes, pass_bytes));
    for (size_t pass = 0; pass < passes; ++pass)
      multiply_tokens(product, even_part(tokens, passes, pass), panels, format, tiled);
  }

  static size_t largest_block_bytes(size_t depth, const Tiled& tiled = {}) {
    const size_t bytes = spread_pitch(tiled.panel_bytes(depth));
    return std::clamp(block_bytes, std::max<size_t>(Tiled::tile_panels(1), 2) * bytes, most_block_panels * bytes);
  }

 private:
  static constexpr bool expands = !std::same_as<Tiled, Format>;
  // Measured on Zen 3, where they are half of L2 and a core's part of L3. Halving or doubling either changes little.
  static constexpr size_t block_bytes = size_t{256} << 10U;  // Weights in one block.
  static constexpr size_t pass_bytes = size_t{2} << 20U;     // Operands in one pass.
  static constexpr size_t most_block_panels = 16;
  // With up to this many tokens, memory limits even a tile of one panel.
  static constexpr size_t most_streaming_tokens = Format::native ? 4 : 1;
  static constexpr size_t stream_distance = 2048;

  /// A block of panels stays in L2 while all the tokens pass over it, and meanwhile the next block is prefetched.
  static void multiply_tokens(const Product& product, Range tokens, Range panels, const Format& format,
                              const Tiled& tiled) {
    const size_t panel_bytes = format.panel_bytes(product.depth);
    Tile tile{.panel_bytes = panel_bytes, .depth = product.depth};
    if constexpr (expands) tile.panel_bytes = spread_pitch(tiled.panel_bytes(product.depth));
    if constexpr (requires { tiled.layout; }) tile.layout = &tiled.layout;
    const size_t token_tiles = divide_up(tokens.size(), Tiled::tile_tokens);
    const size_t width = Tiled::tile_panels(tokens.size() / token_tiles);
    const size_t unit = std::max<size_t>(width, product.gated ? 2 : 1);
    const size_t fitting = std::min(block_bytes / std::max<size_t>(tile.panel_bytes, 1), most_block_panels);
    const size_t block_panels = std::max(round_down(fitting, unit), unit);

    // A lone tile of tokens reads memory without a pause. If it is wide, the hardware prefetches better by itself.
    // If it has only one panel, it is too busy to keep enough reads in flight, and prefetches a little way ahead.
    const bool lone = token_tiles == 1 && !expands;
    const size_t read_bytes = std::max<size_t>(token_tiles * tile.panel_bytes, 1);
    tile.ahead_step = lone && width > 1 ? 0 : divide_up(cache_line_bytes * panel_bytes, read_bytes);
    tile.one_panel = product.one_stream && tokens.size() <= most_streaming_tokens && !PrefetchesStreams<Format>;

    alignas(cache_line_bytes) std::array<float, Tiled::tile_tokens * most_block_panels * panel_rows> gated_sums;
    tile.out_stride = product.gated ? most_block_panels * panel_rows : product.out.stride;

    for (size_t first = panels.first; first < panels.last; first += block_panels) {
      const Range block{first, std::min(first + block_panels, panels.last)};
      const std::byte* weights = product.weights + (block.first - product.first_panel) * panel_bytes;
      tile.ahead = weights + (lone ? stream_distance : block.size() * panel_bytes);
      if constexpr (expands) {
        for (size_t panel = 0; panel < block.size(); ++panel) {
          format.expand(weights + panel * panel_bytes, product.depth, product.scratch + panel * tile.panel_bytes);
        }
        weights = product.scratch;
      }
      for_token_tiles<Tiled>(tokens.size(), [&](Range part) {
        part = shifted(part, tokens.first);
        for (const size_t token : indices(part)) tile.inputs[token - part.first] = product.inputs[token];
        float* sums = product.gated ? gated_sums.data() : product.out[part.first].data() + block.first * panel_rows;
        tile.weights = weights;
        tile.out = sums;
        if constexpr (S::lanes == panel_rows) prefetch_outputs(product, part, block);
        TileRow<Tiled>::run(tile, part.size(), block.size());
        finish_tile<S>(product, part, block, {sums, part.size(), block.size() * panel_rows, tile.out_stride});
      });
    }
  }

  static void prefetch_outputs(const Product& product, Range tokens, Range block) {
    const size_t fold = product.gated ? 2 : 1;
    for (const size_t token : indices(tokens)) {
      for (size_t panel = block.first / fold; panel < block.last / fold; ++panel) {
        __builtin_prefetch(product.out[token].data() + panel * panel_rows, 1);
      }
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
