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
    in_blocks(a.rows, is_operand(a) ? a.rows : most_copied_rows, tile_tokens, [&](Range rows) {
      in_blocks(a.columns, most_depth, depth_grain, [&](Range depth) {
        const Operands left = operands_of(a.block(rows, depth), scratch);
        const size_t pitch = spread_pitch(Format::panel_bytes(depth.size()));
        in_blocks(b.columns, most_columns(pitch), tile_columns, [&](Range columns) {
          Panels<S, Element>::pack(b.block(depth, columns), scratch, pitch);
          multiply_block(left, {.weights = scratch, .panel_bytes = pitch, .depth = depth.size()},
                         {out.matrix.block(rows, columns), out.add || depth.first > 0});
        });
      });
    });
  }

  [[nodiscard]] std::string_view encoding() const override { return Format::encoding; }
  void unpack(const std::byte* panel, MatrixView<float> rows) const override { unpack_panel(panel, rows); }

 private:
  static constexpr bool narrow = Format::narrow_operands;
  static constexpr size_t tile_tokens = Format::tile_tokens;
  static constexpr size_t tile_panels = Format::tile_panels(tile_tokens);
  static constexpr size_t tile_columns = tile_panels * panel_rows;
  static constexpr size_t depth_grain = 8;

  // Measured on Zen 3 and 5. The panels take less than half of L2, and the copied rows stay in L3.
  static constexpr size_t most_depth = most_packed_depth;
  static constexpr size_t block_bytes = size_t{S::lanes == 16 ? 400 : 200} << 10U;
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

  static size_t most_columns(size_t pitch) {
    return std::max(round_down(block_bytes / pitch * panel_rows, tile_columns), tile_columns);
  }

  static void unpack_panel(const std::byte* panel, MatrixView<float> rows) {
    transpose_in_squares({reinterpret_cast<const float*>(panel), rows.columns, rows.rows, panel_rows}, rows);
  }

  static bool is_operand(const Factor& a) { return !a.transposed && a.element_bytes == sizeof(Element); }

  /// Leaves the start of `scratch` free for panels.
  static Operands operands_of(const Factor& a, std::byte* scratch) {
    if (is_operand(a)) return {a.data, a.stride * sizeof(Element), a.rows};
    const size_t words = Format::operand_bytes(a.columns) / sizeof(float), pitch = spread_pitch(words * sizeof(float));
    const MatrixView<float> out{reinterpret_cast<float*>(scratch + panel_scratch_bytes), a.rows, words,
                                pitch / sizeof(float)};
    if constexpr (!narrow) {
      transpose_in_squares(a.stored<float>(), out);
    } else if (a.transposed) {  // Packing pairs the neighbours in depth, and then there are half as many to transpose.
      const size_t panel_pitch = spread_pitch(Format::panel_bytes(a.columns));
      for_steps({0, a.rows}, most_columns(panel_pitch), [&](Range rows) {
        Panels<S, Element>::pack(a.block(rows, {0, a.columns}).transpose(), scratch, panel_pitch);
        for_steps(rows, panel_rows, [&](Range few) {
          unpack_panel(scratch + (few.first - rows.first) / panel_rows * panel_pitch, out.block(few, {0, words}));
        });
      });
    } else {
      for (size_t row = 0; row < a.rows; ++row)
        Format::prepare(a.stored<float>()[row], {0, a.columns}, reinterpret_cast<std::byte*>(out[row].data()));
    }
    return {scratch + panel_scratch_bytes, pitch, a.rows};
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
