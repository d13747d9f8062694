// General matrix products. Training's weights change at every step, and one of its three products has no weights in it,
// so the right side is packed on the way, a cache's worth at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <tuple>

#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/train/kernels/kernels.hpp"
#include "tensorshard/train/kernels/transpose.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

template <class S>
class Gemm final : public GemmKernel {
 public:
  [[nodiscard]] size_t column_grain() const override { return tile_columns; }
  [[nodiscard]] size_t scratch_bytes() const override {
    return block_floats * sizeof(float) + most_transposed_rows * spread_pitch(most_depth * sizeof(float));
  }

  void multiply(const Factor& a, const Factor& b, const Target& out, float* scratch) const override {
    if (a.rows == 0 || b.columns == 0) return;
    if (a.columns == 0) std::ignore = out.cleared();
    in_blocks(a.rows, a.transposed ? most_transposed_rows : a.rows, tile_rows, [&](Range rows) {
      in_blocks(a.columns, most_depth, round_steps, [&](Range depth) {
        const MatrixView<const float> left = by_rows(a.block(rows, depth), scratch + block_floats);
        const size_t most_columns = round_down(block_floats / depth.size(), tile_columns);
        in_blocks(b.columns, most_columns, tile_columns, [&](Range columns) {
          pack(b.block(depth, columns), scratch);
          multiply_block(left, scratch, {out.matrix.block(rows, columns), out.add || depth.first > 0});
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
  using Floats = typename S::Floats;

  static constexpr size_t tile_rows = tile_sizes<S>.gemm_rows;
  static constexpr size_t tile_vectors = tile_sizes<S>.gemm_vectors;
  static constexpr size_t tile_columns = tile_vectors * S::lanes;
  static constexpr size_t round_steps = 8;
  using Inputs = std::array<const float*, tile_rows>;

  // Measured on Zen 3. The panels take less than half of L2, and the transposed rows stay in L3.
  static constexpr size_t most_depth = 768;
  static constexpr size_t block_floats = (size_t{192} << 10U) / sizeof(float);
  static constexpr size_t most_transposed_rows = 1536;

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
    const MatrixView<float> transposed{scratch, a.rows, a.columns,
                                       spread_pitch(a.columns * sizeof(float)) / sizeof(float)};
    transpose_in_squares(a.stored<float>(), transposed);
    return transposed;
  }

  /// [depth, columns] becomes [panels, depth, tile_columns], padded with zeros.
  void pack(const Factor& b, float* panels) const {
    const size_t depth = b.rows, whole = round_down(b.columns, tile_columns);
    const bool narrow = b.element_bytes == sizeof(BFloat16);
    if (whole < b.columns) std::fill_n(panels + whole * depth, tile_columns * depth, 0.0F);
    if (b.transposed) {
      constexpr size_t strip_rows = std::min<size_t>(tile_columns, 16);
      std::array<float, strip_rows * most_depth> wide;
      for (size_t first = 0; first < b.columns; first += strip_rows) {
        const Factor strip = b.block({0, depth}, {first, std::min(first + strip_rows, b.columns)});
        for (size_t row = 0; narrow && row < strip.columns; ++row) {
          widen(strip.stored<BFloat16>()[row], &wide[row * depth]);
        }
        transpose_in_squares(
            narrow ? MatrixView<const float>{wide.data(), strip.columns, depth, depth} : strip.stored<float>(),
            {panels + round_down(first, tile_columns) * depth + first % tile_columns, depth, strip.columns,
             tile_columns});
      }
      return;
    }
    // A few rows at a time: the panels may all fall into the same sets of L1, so each gets a longer run at once.
    for (size_t top = 0; top < depth; top += round_steps) {
      const size_t steps = std::min(round_steps, depth - top);
      const auto copy = [&, b](size_t first, size_t count) TENSORSHARD_INLINE {
        float* out = panels + first * depth + top * tile_columns;
        for (size_t step = top; step < top + steps; ++step, out += tile_columns) {
          const std::byte* in = b.data + (step * b.stride + first) * b.element_bytes;
          prefetch_lines(in + round_steps * b.stride * b.element_bytes, divide_up(tile_columns, 16));
          if (narrow) {
            widen({reinterpret_cast<const BFloat16*>(in), count}, out);
          } else {
            std::memcpy(out, in, count * sizeof(float));
          }
        }
      };
      for (size_t first = 0; first < whole; first += tile_columns) copy(first, tile_columns);
      if (whole < b.columns) copy(whole, b.columns - whole);
    }
  }

  /// The panels stay in L2 while the rows of `left` pass over them. Meanwhile each tile fetches one of the next rows.
  static void multiply_block(MatrixView<const float> left, const float* panels, const Target& out) {
    const size_t depth = left.columns, stride = out.matrix.stride, whole = round_down(out.matrix.columns, tile_columns);
    for (size_t top = 0; top < left.rows; top += tile_rows) {
      const size_t rows = std::min(tile_rows, left.rows - top);
      Inputs inputs;  // A short tile repeats its last row.
      for (size_t row = 0; row < tile_rows; ++row) inputs[row] = left[top + std::min(row, rows - 1)].data();
      size_t first = 0;
      for (; rows == tile_rows && first < whole; first += tile_columns) {
        const float* ahead = left[top + tile_rows + std::min(first / tile_columns, tile_rows - 1)].data();
        (out.add ? tile<true> : tile<false>)(inputs, panels + first * depth, depth, &out.matrix[top][first], stride,
                                             ahead);
      }
      for (; first < out.matrix.columns; first += tile_columns) {
        std::array<float, tile_rows * tile_columns> staged;
        tile<false>(inputs, panels + first * depth, depth, staged.data(), tile_columns, panels);
        const size_t count = std::min(tile_columns, out.matrix.columns - first);
        for (size_t row = 0; row < rows; ++row) {
          float* const results = &out.matrix[top + row][first];
          for_vectors<S>(count, [&](auto at) {
            const Floats sums = at.load(&staged[row * tile_columns]);
            at.store(results, out.add ? S::add(at.load(results), sums) : sums);
          });
        }
      }
    }
  }

  /// Unlike the tile of inference, this finds its panel in the cache and its results far from it. So it touches them
  /// only at the end, and spends few instructions on prefetching, which is faster here.
  template <bool Add>
  [[gnu::noinline]] static void tile(const Inputs& rows, const float* panel, size_t depth, float* out, size_t stride,
                                     const float* ahead) {
    Inputs inputs;
    std::array<std::array<Floats, tile_vectors>, tile_rows> sums;
    unroll<tile_rows>([&](auto row) TENSORSHARD_INLINE {
      inputs[row] = rows[row];
      prefetch_lines(reinterpret_cast<const std::byte*>(out + row * stride), divide_up(tile_columns, 16));
      unroll<tile_vectors>([&](auto vector) TENSORSHARD_INLINE { sums[row][vector] = S::set(0.0F); });
    });

    const auto add_step = [&](size_t step, const float* weights) TENSORSHARD_INLINE {
      outer_product(
          sums, [&](size_t row) TENSORSHARD_INLINE { return S::set(inputs[row][step]); },
          [&](size_t vector) TENSORSHARD_INLINE { return S::load(weights + vector * S::lanes); },
          [](Floats& sum, Floats a, Floats b) TENSORSHARD_INLINE { sum = S::accumulate(sum, a, b); });
    };
    const size_t whole = round_down(depth, round_steps);
    for (size_t step = 0; step < whole; step += round_steps, panel += round_steps * tile_columns) {
      __builtin_prefetch(ahead + step, 0, 2);
      unroll<round_steps>([&](auto i) TENSORSHARD_INLINE { add_step(step + i, panel + i * tile_columns); });
    }
    for (size_t step = whole; step < depth; ++step, panel += tile_columns) add_step(step, panel);

    unroll<tile_rows * tile_vectors>([&](auto i) TENSORSHARD_INLINE {
      float* const place = out + i / tile_vectors * stride + i % tile_vectors * S::lanes;
      const Floats sum = sums[i / tile_vectors][i % tile_vectors];
      S::store(place, Add ? S::add(S::load(place), sum) : sum);
    });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
