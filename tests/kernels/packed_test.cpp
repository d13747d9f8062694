// Weights that another program quantised, in every layout.
#include <optional>
#include <vector>

#include "kernels/helpers.hpp"
#include "tensorshard/kernels/packed/kernel.hpp"

namespace kernels_test {
namespace {

using td::Codebook;
using td::PackedLayout;

std::vector<PackedLayout> all_layouts() {
  std::vector<PackedLayout> layouts;
  for (size_t index = 0; index < size_t{7} * 5 * 5 * 3 * 3 * 2; ++index) {
    size_t rest = index;
    const auto digit = [&](size_t base) { return std::exchange(rest, rest / base) % base; };
    const PackedLayout layout{2 + digit(7),
                              static_cast<Codebook>(digit(5)),
                              size_t{16} << digit(5),
                              static_cast<PackedLayout::Scales>(digit(3)),
                              static_cast<PackedLayout::Shift>(digit(3)),
                              digit(2) == 1};
    if (layout.is_valid()) layouts.push_back(layout);
  }
  return layouts;
}

/// The twin of decoding.
double weight_of(const PackedLayout& layout, const td::Cell& cell, size_t column) {
  const size_t code = cell.codes[column], own = column / layout.group;
  const bool offsets = layout.shift == PackedLayout::Shift::offsets;
  double value = static_cast<double>(code) - (offsets ? 0 : 1 << (layout.bits - 1));
  if (layout.has_byte_table()) value = layout.byte_table()[code];
  if (layout.codebook == Codebook::nf4) value = td::nf4_values[code];
  if (layout.codebook == Codebook::e4m3) {
    const int exponent = static_cast<int>(code / 8 % 16), fraction = static_cast<int>(code % 8);
    value =
        (code < 128 ? 1 : -1) * (exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10));
  }
  if (layout.shift == PackedLayout::Shift::zero_points) value -= cell.shift_steps[own];
  const auto factor = [&](const auto& wide, const auto& steps) {
    return layout.nested ? double{wide[0]} * steps[own] : wide[own];
  };
  return factor(cell.scales, cell.scale_steps) * value + (offsets ? factor(cell.offsets, cell.shift_steps) : 0);
}

/// Encoded rows, and what they stand for.
struct RandomRows {
  RandomRows(Draws& draws, const PackedLayout& layout, size_t rows, size_t depth, std::optional<size_t> same_code = {})
      : bytes(rows * layout.row_bytes(depth)), weights(rows, depth) {
    for (size_t row = 0; row < rows; ++row) {
      td::for_steps({0, depth}, td::cell_columns, [&](Range columns) {
        td::Cell cell;
        for (size_t own = 0; own < td::most_cell_groups; ++own) {
          // Exact in all three types.
          cell.scales[own] = static_cast<float>(draws.count(1, 100)) / (draws.coin() ? 1024.0F : -1024.0F);
          cell.offsets[own] = static_cast<float>(draws.count(0, 100)) / 64;
          cell.scale_steps[own] = static_cast<std::int8_t>(draws.count(0, 255));
          cell.shift_steps[own] = static_cast<std::int8_t>(draws.count(0, 255));
        }
        for (const size_t column : td::indices({0, columns.size()})) {
          size_t code = same_code ? *same_code % (1U << layout.bits) : draws.count(0, (1U << layout.bits) - 1);
          if (layout.codebook == Codebook::e4m3 && code % 128 == 127) --code;  // Not a number.
          cell.codes[column] = static_cast<std::uint8_t>(code);
          weights(at(row), at(columns.first + column)) = weight_of(layout, cell, column);
        }
        cell.write(layout, columns.size(), &bytes[row * layout.row_bytes(depth) + layout.row_bytes(columns.first)]);
      });
    }
  }

  std::vector<std::byte> bytes;
  Matrix weights;
};

td::PackedKernel kernel_for(const PackedLayout& layout, std::vector<std::uint32_t> order = {}) {
  return {compiled::kernels("stored").packed_tiles(layout), layout, std::move(order)};
}

/// Eight bits lose nothing of these: each block has small multiples of its step, and 127 of them beside a zero.
Matrix exact_inputs(Draws& draws, size_t tokens, size_t depth) {
  return tabulate(tokens, depth, [&](size_t token, size_t column) {
    const double steps = column % 32 == 0 ? 127 : column % 32 == 1 ? 0 : static_cast<double>(draws.count(0, 126)) - 63;
    return std::ldexp(steps, static_cast<int>((token + column / 32) % 5) - 9);
  });
}

/// For float32 sums of products whose offsets may cancel.
Matrix rounding_bound(const Matrix& inputs, const Matrix& weights) {
  return 1e-5 * dot_rows(inputs.abs(), Matrix::Constant(weights.rows(), weights.cols(), weights.abs().maxCoeff()));
}

}  // namespace

TEST_SUITE("packed") {
  TEST_CASE("every packed layout keeps its values, and multiplies with the same bits in any batch") {
    const td::FlushDenormals mode;
    Draws draws(18);
    for (const PackedLayout& layout : all_layouts()) {
      const size_t depth = draws.count(1, 600), panels = draws.count(1, 5),
                   tokens = draws.coin() ? draws.count(1, 9) : 35;
      INFO(td::concat(layout.name(), ": ", tokens, " tokens, ", panels, " panels, depth ", depth));
      REQUIRE(PackedLayout::named(layout.name()) == layout);
      const td::PackedKernel kernel = kernel_for(layout);
      const RandomRows rows(draws, layout, panels * panel_rows, depth);
      const Packed packed(kernel, rows.bytes, depth);
      CHECK(excess(packed.unpack(depth), rows.weights, 2e-7 * rows.weights.abs().maxCoeff()) <= 1);
      CHECK(packed.encoded() == rows.bytes);

      const Matrix inputs = exact_inputs(draws, tokens, depth), out = packed.multiply(inputs);
      CHECK(excess(out, dot_rows(inputs, rows.weights), rounding_bound(inputs, rows.weights)) <= 1);
      const Eigen::Index token = at(draws.count(0, tokens - 1));
      CHECK(same_bits(packed.multiply(inputs.row(token), {.one_stream = draws.coin()}), out.row(token)));
    }
  }

  TEST_CASE("the largest codes and inputs do not saturate, and a NaN comes through") {
    const td::FlushDenormals mode;
    Draws draws(19);
    for (const PackedLayout& layout : all_layouts()) {
      if (layout.group != 32 || layout.nested || layout.scales != PackedLayout::Scales::f16) continue;
      INFO(layout.name());
      const td::PackedKernel kernel = kernel_for(layout);
      for (const size_t code : {0, 7, 255}) {
        const RandomRows rows(draws, layout, panel_rows, 32, code);
        Matrix inputs = tabulate(3, 32, [](size_t token, size_t) { return token == 0 ? 1 : -1; });
        inputs(2, 5) = not_a_number;
        const Matrix out = Packed(kernel, rows.bytes, 32).multiply(inputs),
                     expected = dot_rows(inputs.topRows(2), rows.weights);
        // Without a dot product, a 1 may be 63.5 steps.
        CHECK(excess(out.topRows(2), expected, 0.01 * expected.abs() + 1e-3) <= 1);
        CHECK(out.row(2).isNaN().all());
      }
    }
  }

  TEST_CASE("columns in another order take their own inputs, and only the valid ones") {
    const td::FlushDenormals mode;
    Draws draws(20);
    constexpr size_t depth = 320;
    std::vector<std::uint32_t> order(depth);
    for (size_t j = 0; j < depth; ++j) order[j] = static_cast<std::uint32_t>(j * 77 % depth);
    const PackedLayout layout{.bits = 4, .codebook = Codebook::nf4};  // Its inputs are not rounded.
    const td::PackedKernel kernel = kernel_for(layout, order);
    const RandomRows rows(draws, layout, panel_rows, depth);
    Matrix weights(panel_rows, depth), inputs = random_matrix(draws, 2, depth);
    for (size_t j = 0; j < depth; ++j) weights.col(order[j]) = rows.weights.col(at(j));
    const Packed packed(kernel, rows.bytes, depth);
    CHECK(excess(packed.unpack(depth), weights, 1e-7) <= 1);
    inputs.leftCols(10) = not_a_number;
    CHECK(excess(packed.multiply(inputs, {}, {0, 1}, {10, 300}),
                 dot_rows(inputs.middleCols(10, 290), weights.middleCols(10, 290)), 1e-5) <= 1);
  }

  TEST_CASE("the common layout of two holds the values of both") {
    Draws draws(21);
    const std::vector<PackedLayout> layouts = all_layouts();
    size_t joined = 0;
    for (size_t round = 0; round < 400; ++round) {
      const PackedLayout &from = layouts[draws.count(0, layouts.size() - 1)],
                         &other = layouts[draws.count(0, layouts.size() - 1)];
      const std::optional<PackedLayout> both = td::common_layout(from, other);
      if (!both || *both == from) continue;
      INFO(td::concat(from.name(), " as ", both->name()));
      ++joined;
      const size_t depth = draws.count(1, 300);
      const RandomRows rows(draws, from, panel_rows, depth);
      std::vector<std::byte> wide(panel_rows * both->row_bytes(depth));
      for (size_t row = 0; row < panel_rows; ++row) {
        td::widen_packed_row(from, &rows.bytes[row * from.row_bytes(depth)], depth, *both,
                             &wide[row * both->row_bytes(depth)]);
      }
      const td::PackedKernel kernel = kernel_for(*both);
      CHECK(excess(Packed(kernel, wide, depth).unpack(depth), rows.weights, 2e-7 * rows.weights.abs().maxCoeff()) <= 1);
    }
    CHECK(joined > 200);
  }
}

}  // namespace kernels_test
