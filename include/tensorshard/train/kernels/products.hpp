// Products of any two matrices, on the register tiles of inference. Training's weights change at every step, and one of
// its three products has no weights in it, so the right side is packed on the way, a cache's worth at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <tuple>

#include "tensorshard/train/kernels/panels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Both sides are rounded to `Element`, and the sums are float32.
template <class S, class Element>
class Products final : public ProductKernel {
  using Format = FloatFormat<S, Element>;

 public:
  [[nodiscard]] size_t column_grain() const override { return tile_columns; }
  [[nodiscard]] size_t scratch_bytes() const override {
    return panel_scratch_bytes + most_copied_rows * spread_pitch(most_depth * sizeof(float));
  }

  void multiply(const Factor& a, const Factor& b, const Target& out, std::byte* scratch) const override {
    if (a.rows == 0 || b.columns == 0) return;
    if (a.columns == 0) std::ignore = out.cleared();
    in_blocks(a.rows, a.transposed || narrow ? most_copied_rows : a.rows, tile_tokens, [&](Range rows) {
      in_blocks(a.columns, most_depth, depth_grain, [&](Range depth) {
        const Operands left = operands_of(a.block(rows, depth), scratch + panel_scratch_bytes);
        const size_t pitch = spread_pitch(Format::panel_bytes(depth.size()));
        const size_t most_columns = round_down(block_bytes / pitch * panel_rows, tile_columns);
        in_blocks(b.columns, std::max(most_columns, tile_columns), tile_columns, [&](Range columns) {
          Panels<S, Element>::pack(b.block(depth, columns), scratch, pitch);
          multiply_block(left, {.weights = scratch, .panel_bytes = pitch, .depth = depth.size()},
                         {out.matrix.block(rows, columns), out.add || depth.first > 0});
        });
      });
    });
  }

 private:
  static constexpr bool narrow = Format::narrow_operands;
  static constexpr size_t tile_tokens = Format::tile_tokens;
  static constexpr size_t tile_panels = Format::tile_panels(tile_tokens);
  static constexpr size_t tile_columns = tile_panels * panel_rows;
  static constexpr size_t depth_grain = 8;

  // Measured on Zen 3. The panels take less than half of L2, and the copied rows stay in L3.
  static constexpr size_t most_depth = most_packed_depth;
  static constexpr size_t block_bytes = size_t{200} << 10U;
  static constexpr size_t most_copied_rows = 1536;
  static constexpr size_t panel_scratch_bytes =
      std::max(block_bytes, tile_panels* spread_pitch(Format::panel_bytes(most_depth)));

  /// Cuts `count` evenly at multiples of `grain`, into as few blocks of up to `most` as will do.
  template <class Body>
  static void in_blocks(size_t count, size_t most, size_t grain, const Body& body) {
    const size_t blocks = divide_up(count, most);
    for (size_t block = 0; block < blocks; ++block) {
      body(intersect(scaled(even_part(divide_up(count, grain), blocks, block), grain), {0, count}));
    }
  }

  static Operands operands_of(const Factor& a, std::byte* scratch) {
    if (!a.transposed && !narrow) return {a.data, a.stride * sizeof(float), a.rows};
    const size_t pitch = spread_pitch(a.columns * (a.transposed ? sizeof(float) : sizeof(Element)));
    MatrixView<const float> rows = a.stored<float>();
    if (a.transposed) {
      const MatrixView<float> turned{reinterpret_cast<float*>(scratch), a.rows, a.columns, pitch / sizeof(float)};
      transpose_in_squares(rows, turned);
      rows = turned;
    }
    for (size_t row = 0; narrow && row < a.rows; ++row) {
      std::byte* const operand = scratch + row * pitch;
      for_vectors<S>(a.columns, [&](auto at) { Format::store_operand(at, operand, at.load(rows[row].data())); });
      std::fill(operand + a.columns * sizeof(Element), operand + Format::operand_bytes(a.columns), std::byte{0});
    }
    return {scratch, pitch, a.rows};
  }

  /// The panels stay in L2 while the rows of `left` pass over them. Each tile fetches one of the next rows, and the
  /// results below its own, which lie far from the cache.
  static void multiply_block(const Operands& left, Tile tile, const Target& out) {
    const std::byte* const panels = tile.weights;
    const size_t whole = round_down(out.matrix.columns, panel_rows);
    tile.resume = out.add;
    tile.ahead_step = sizeof(float) / tile_panels;
    for_token_tiles<Format>(left.count, [&](Range rows) {
      for (const size_t row : indices(rows)) tile.inputs[row - rows.first] = left[row];
      tile.weights = panels;
      tile.out = out.matrix[rows.first].data();
      tile.out_stride = out.matrix.stride;
      for (size_t first = 0; first < whole; first += tile_columns) {
        tile.ahead = left[rows.last + std::min(first / tile_columns, tile_tokens - 1)];
        unroll<tile_tokens>([&](auto row) TENSORSHARD_INLINE {
          prefetch_lines(reinterpret_cast<const std::byte*>(tile.out + (rows.size() + row) * tile.out_stride),
                         tile_panels);
        });
        TileRow<Format>::run(tile, rows.size(), std::min(tile_panels, (whole - first) / panel_rows));
      }
      if (whole < out.matrix.columns) finish_rows(tile, out.matrix.block(rows, {whole, out.matrix.columns}));
    });
  }

  /// `out` is narrower than a panel.
  static void finish_rows(Tile tile, MatrixView<float> out) {
    std::array<float, tile_tokens * panel_rows> staged{};
    for (size_t row = 0; tile.resume && row < out.rows; ++row) std::ranges::copy(out[row], &staged[row * panel_rows]);
    tile.out = staged.data();
    tile.out_stride = panel_rows;
    TileRow<Format>::run(tile, out.rows, 1);
    for (size_t row = 0; row < out.rows; ++row) std::copy_n(&staged[row * panel_rows], out.columns, out[row].begin());
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
