// The loops around the register tiles: cache blocking, prefetching, and what happens to a finished tile.
#pragma once

#include <algorithm>
#include <array>

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Adds the outlier columns to one token's sums for `panels`.
template <class S>
void add_outliers(const Float16* weights, const float* inputs, Range panels, float* sums) {
  for (const size_t panel : indices(panels)) {
    for (size_t row = 0; row < panel_rows; row += S::lanes, sums += S::lanes) {
      auto sum = S::load(sums);
#pragma GCC unroll 8
      for (size_t column = 0; column < outlier_columns; ++column) {
        sum = S::fma(S::load(weights + (panel * outlier_columns + column) * panel_rows + row), S::set(inputs[column]),
                     sum);
      }
      S::store(sums, sum);
    }
  }
}

/// Applies scale, bias, activation and gate to one token's sums for `panels`, and writes its outputs.
template <class S>
void finish_outputs(const Product& product, const float* sums, Range panels, float* out) {
  const auto linear = [sums, first = panels.first * panel_rows, scale = product.scale,
                       bias = product.bias](size_t row) {
    auto x = S::load(sums + (row - first));
    if (scale != nullptr) x = S::mul(x, S::load(scale + row));
    return bias != nullptr ? S::add(x, S::load(bias + row)) : x;
  };
  const Activation activation = product.activation;
  const size_t fold = product.gated ? 2 : 1;
  out += panels.first / fold * panel_rows;
  for (size_t panel = panels.first; panel < panels.last; panel += fold) {
    for (size_t row = panel * panel_rows; row < (panel + 1) * panel_rows; row += S::lanes, out += S::lanes) {
      const auto x = activate<S>(activation, linear(row));
      S::store(out, fold == 2 ? S::mul(x, linear(row + panel_rows)) : x);
    }
  }
}

template <class S, class Format>
class Matmul final : public MatmulKernel {
 public:
  [[nodiscard]] size_t group_columns() const override { return Format::group_columns; }
  [[nodiscard]] size_t panel_bytes(size_t depth) const override { return Format::panel_bytes(depth); }
  [[nodiscard]] size_t operand_bytes(size_t depth) const override { return Format::operand_bytes(depth); }

  void pack(MatrixView<const float> rows, std::byte* panel) const override { Format::pack(rows, panel); }
  void unpack_row(const std::byte* panel, size_t row, std::span<float> out) const override {
    Format::unpack_row(panel, row, out);
  }
  [[nodiscard]] std::string_view encoding() const override { return Format::encoding; }
  void pack_encoded(const std::byte* rows, size_t depth, std::byte* panel) const override {
    Format::pack_encoded(rows, depth, panel);
  }
  void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) const override {
    Format::unpack_encoded(panel, depth, rows);
  }
  void prepare(std::span<const float> row, Range valid, std::byte* operand) const override {
    Format::prepare(row, valid, operand);
  }

  void multiply(const Product& product, Range panels) const override {
    const size_t tokens = product.inputs.count;
    const size_t passes =
        std::min(tokens, divide_up(tokens * operand_bytes(std::max<size_t>(product.depth, 1)), pass_bytes));
    for (size_t pass = 0; pass < passes; ++pass) multiply_tokens(product, even_part(tokens, passes, pass), panels);
  }

 private:
  // Measured on Zen 3, where they are half of L2 and a core's part of L3. Halving or doubling either changes little.
  static constexpr size_t block_bytes = size_t{256} << 10U;  // Weights in one block.
  static constexpr size_t pass_bytes = size_t{2} << 20U;     // Operands in one pass.
  static constexpr size_t most_block_panels = 16;
  // With up to this many tokens, memory limits even a tile of one panel.
  static constexpr size_t most_streaming_tokens = Format::native ? 4 : 1;

  /// A block of panels stays in L2 while all the tokens pass over it, and meanwhile the next block is prefetched.
  static void multiply_tokens(const Product& product, Range tokens, Range panels) {
    const size_t panel_bytes = Format::panel_bytes(product.depth);
    const size_t token_tiles = divide_up(tokens.size(), Format::tile_tokens);
    const size_t unit = std::max<size_t>(Format::tile_panels(tokens.size() / token_tiles), product.gated ? 2 : 1);
    const size_t fitting = std::min(block_bytes / std::max<size_t>(panel_bytes, 1), most_block_panels);
    const size_t block_panels = std::max(round_down(fitting, unit), unit);

    constexpr size_t stride = most_block_panels * panel_rows;
    alignas(cache_line_bytes) std::array<float, Format::tile_tokens * stride> sums;
    Tile tile{.panel_bytes = panel_bytes, .depth = product.depth, .out_stride = stride};
    // A lone tile of tokens reads memory without a pause, and then the hardware prefetches better by itself.
    tile.ahead_step = token_tiles == 1 ? 0 : divide_up(cache_line_bytes, token_tiles);
    tile.one_panel = product.one_stream && tokens.size() <= most_streaming_tokens;

    for (size_t first = panels.first; first < panels.last; first += block_panels) {
      const Range block{first, std::min(first + block_panels, panels.last)};
      tile.ahead = product.weights + (block.last - product.first_panel) * panel_bytes;
      for_token_tiles<Format>(tokens.size(), [&](Range part) {
        part = shifted(part, tokens.first);
        for (const size_t token : indices(part)) tile.inputs[token - part.first] = product.inputs[token];
        tile.weights = product.weights + (block.first - product.first_panel) * panel_bytes;
        tile.out = sums.data();

        TileRow<Format>::run(tile, part.size(), block.size());
        for (const size_t token : indices(part)) {
          float* own_sums = &sums[(token - part.first) * stride];
          if (const auto [weights, inputs] = product.outliers; weights != nullptr) {
            add_outliers<S>(weights, inputs + token * outlier_columns, block, own_sums);
          }
          finish_outputs<S>(product, own_sums, block, product.out[token].data());
        }
      });
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
