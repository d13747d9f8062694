// General matrix products on the register tiles of inference. Training's weights change at every step, and two of its
// three products have no weights on the panel side, so panels are packed on the way, a cache's worth at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail::training {

/// In squares of four, which every instruction set turns in eight shuffles.
inline void transpose_in_squares(MatrixView<const float> in, MatrixView<float> out) {
  using Quad [[gnu::vector_size(16)]] = float;
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const size_t rows = round_down(in.rows, 4), columns = round_down(in.columns, 4);
  for (size_t band = 0; band < rows; band += panel_rows) {  // A band fills whole cache lines of `out`.
    for (size_t column = 0; column < columns; column += 4) {
      for (size_t row = band; row < std::min(band + panel_rows, rows); row += 4) {
        Quad q[4];
        unroll<4>([&](auto i) TENSORSHARD_INLINE { std::memcpy(&q[i], &in[row + i][column], sizeof(Quad)); });
        const Quad a = low(q[0], q[2]), b = low(q[1], q[3]), c = high(q[0], q[2]), d = high(q[1], q[3]);
        const Quad turned[4]{low(a, b), high(a, b), low(c, d), high(c, d)};
        unroll<4>([&](auto i) TENSORSHARD_INLINE { std::memcpy(&out[column + i][row], &turned[i], sizeof(Quad)); });
      }
    }
  }
  const Range last_rows{rows, in.rows}, last_columns{columns, in.columns};
  transpose(in.block(last_rows, {0, in.columns}), out.block({0, in.columns}, last_rows));
  transpose(in.block({0, rows}, last_columns), out.block(last_columns, {0, rows}));
}

template <class S>
class Gemm final : public GemmKernel {
 public:
  [[nodiscard]] size_t scratch_bytes() const override {
    return block_floats * sizeof(float) + most_turned_rows * spread_pitch(most_depth * sizeof(float));
  }

  void multiply(const Factor& a, const Factor& b, const Target& out, float* scratch) const override {
    if (a.rows == 0 || b.columns == 0) return;
    if (a.columns == 0) std::ignore = out.cleared();
    in_blocks(a.rows, a.transposed ? most_turned_rows : a.rows, Format::tile_tokens, [&](Range rows) {
      in_blocks(a.columns, most_depth, panel_rows, [&](Range depth) {
        const MatrixView<const float> left = by_rows(a.block(rows, depth), scratch + block_floats);
        in_blocks(b.columns, round_down(block_floats / depth.size(), tile_columns), tile_columns, [&](Range columns) {
          pack(b.block(depth, columns), scratch);
          multiply_block(left, scratch, out.matrix.block(rows, columns), out.add || depth.first > 0);
        });
      });
    });
  }

  void widen(std::span<const BFloat16> row, float* out) const override {
    const size_t whole = round_down(row.size(), S::lanes);
    for (size_t at = 0; at < whole; at += S::lanes) {
      const auto halves = S::load(reinterpret_cast<const std::uint16_t*>(&row[at]));
      S::store(out + at, S::from_bits(S::template shift_left<16>(halves)));
    }
    for (size_t at = whole; at < row.size(); ++at) out[at] = static_cast<float>(row[at]);
  }

  void narrow(std::span<const float> row, BFloat16* out) const override { FloatFormat<S, BFloat16>::narrow(row, out); }

 private:
  using Format = FloatFormat<S, float>;
  static constexpr size_t tile_columns = Format::tile_panels(Format::tile_tokens) * panel_rows;

#ifndef GD
#define GD 576
#define GB 256
#define GR 1536
#endif
  // Measured on Zen 3. The panels take half of L2, and the turned rows stay in L3.
  static constexpr size_t most_depth = GD;
  static constexpr size_t block_floats = (size_t{GB} << 10U) / sizeof(float);
  static constexpr size_t most_turned_rows = GR;

  /// Cuts `count` evenly at multiples of `grain`, into as few blocks of up to `most` as will do.
  template <class Body>
  static void in_blocks(size_t count, size_t most, size_t grain, const Body& body) {
    const size_t blocks = divide_up(count, most);
    for (size_t block = 0; block < blocks; ++block) {
      body(intersect(scaled(even_part(divide_up(count, grain), blocks, block), grain), {0, count}));
    }
  }

  static MatrixView<const float> by_rows(const Factor& a, float* scratch) {
    if (!a.transposed) return a.stored<float>();
    const MatrixView<float> turned{scratch, a.rows, a.columns, spread_pitch(a.columns * sizeof(float)) / sizeof(float)};
    transpose_in_squares(a.stored<float>(), turned);
    return turned;
  }

  /// [depth, columns] becomes [panels, depth, panel_rows], padded with zeros.
  void pack(const Factor& b, float* panels) const {
    const size_t depth = b.rows, whole = round_down(b.columns, panel_rows);
    const bool narrow = b.element_bytes == sizeof(BFloat16);
    if (whole < b.columns) std::fill_n(panels + whole * depth, panel_rows * depth, 0.0F);
    if (b.transposed) {
      std::array<float, panel_rows * most_depth> wide;
      for (size_t first = 0; first < b.columns; first += panel_rows) {
        const Factor strip = b.block({0, depth}, {first, std::min(first + panel_rows, b.columns)});
        for (size_t row = 0; narrow && row < strip.columns; ++row) {
          widen(strip.stored<BFloat16>()[row], &wide[row * depth]);
        }
        transpose_in_squares(
            narrow ? MatrixView<const float>{wide.data(), strip.columns, depth, depth} : strip.stored<float>(),
            {panels + first * depth, depth, strip.columns, panel_rows});
      }
      return;
    }
    for (size_t step = 0; step < depth; ++step) {
      constexpr size_t rows_ahead = 8;  // The rows are too short and too far apart for the hardware to follow.
      prefetch_lines(b.data + (step + rows_ahead) * b.stride * b.element_bytes,
                     divide_up(b.columns * b.element_bytes, cache_line_bytes));
      const auto copy = [&](size_t first, size_t count) TENSORSHARD_INLINE {
        float* out = panels + first * depth + step * panel_rows;
        if (narrow) return widen(b.stored<BFloat16>()[step].subspan(first, count), out);
        for_vectors<S>(count, [&](auto at) { at.store(out, at.load(&b.stored<float>()[step][first])); });
      };
      for (size_t first = 0; first < whole; first += panel_rows) copy(first, panel_rows);
      if (whole < b.columns) copy(whole, b.columns - whole);
    }
  }

  /// The panels stay in L2 while the rows of `left` pass over them. Meanwhile each tile fetches its successor's sums,
  /// and one of the next rows.
  static void multiply_block(MatrixView<const float> left, const float* panels, MatrixView<float> out, bool add) {
    const size_t whole = round_down(out.columns, panel_rows);
    Tile tile{.panel_bytes = Format::panel_bytes(left.columns), .depth = left.columns, .resume = add};
    tile.ahead_step = sizeof(float) * panel_rows / tile_columns;
    for_token_tiles<Format>(left.rows, [&](Range rows) {
      for (const size_t row : indices(rows)) tile.inputs[row - rows.first] = std::as_bytes(left[row]).data();
      tile.weights = reinterpret_cast<const std::byte*>(panels);
      tile.out = out[rows.first].data();
      tile.out_stride = out.stride;
      for (size_t first = 0; first < whole; first += tile_columns) {
        const float* next = first + tile_columns < whole ? tile.out + tile_columns : out[rows.last].data();
        for (size_t row = 0; row < rows.size(); ++row) {
          prefetch_lines(reinterpret_cast<const std::byte*>(next + row * out.stride), tile_columns / panel_rows);
        }
        tile.ahead = std::as_bytes(left[rows.last + std::min(first / tile_columns, rows.size() - 1)]).data();
        TileRow<Format>::run(tile, rows.size(), std::min(tile_columns, whole - first) / panel_rows);
      }
      if (whole < out.columns) multiply_edge(tile, out.block(rows, {whole, out.columns}));
    });
  }

  static void multiply_edge(Tile tile, MatrixView<float> out) {
    std::array<float, Format::tile_tokens * panel_rows> sums{};
    for (size_t row = 0; tile.resume && row < out.rows; ++row) std::ranges::copy(out[row], &sums[row * panel_rows]);
    tile.out = sums.data();
    tile.out_stride = panel_rows;
    tile.ahead = tile.weights;
    TileRow<Format>::run(tile, out.rows, 1);
    for (size_t row = 0; row < out.rows; ++row) std::copy_n(&sums[row * panel_rows], out.columns, out[row].begin());
  }
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail::training
