#include "kernels/helpers.hpp"
#include "tensorshard/checkpoint/sharded/encoding.hpp"

namespace kernels_test {

void for_quantized(td::FunctionRef<void(const Format&)> test) {
  for_formats([&](const Format& format) {
    if (format.bits > 0) test(format);
  });
}

/// The greatest weight, in steps from zero for eight bits and from the least weight otherwise.
double top_code(const Format& format) { return format.bits == 8 ? 127 : (1U << format.bits) - 1; }

/// The squared error of the textbook quantiser on rows of one group, whose grid just reaches their extremes.
double plain_error(const Format& format, const Matrix& weights) {
  double error = 0;
  for (Eigen::Index index = 0; index < weights.rows(); ++index) {
    const Matrix row = weights.row(index);
    const double low = format.bits == 8 ? 0 : row.minCoeff();
    const double step = (format.bits == 8 ? row.abs().maxCoeff() : row.maxCoeff() - low) / top_code(format);
    error += mapped(row, [&](double x) { return std::remainder(x - low, step); }).square().sum();
  }
  return error;
}

TEST_CASE("the searched scale beats the plain maximum") {
  for_quantized([](const Format& format) {
    Draws draws(1);
    const Matrix weights = tabulate(4 * panel_rows, group, [&](size_t, size_t) { return 0.02F * draws.normal(); });
    CHECK((Packed(format.kernel, weights).unpack() - weights).square().sum() <
          0.95 * plain_error(format, rotate(weights)));
  });
}

TEST_CASE("a weight 100 times the rest costs only its own group, and less than on a plain grid") {
  for_quantized([](const Format& format) {
    Draws draws(2);
    Matrix weights = random_matrix(draws, panel_rows, 3 * group, 0.02F);
    const Matrix before = Packed(format.kernel, weights).unpack();
    weights(3, group + 5) = 2;
    Matrix after = Packed(format.kernel, weights).unpack();

    const auto touched = [&](auto& matrix) { return matrix.block(3, group, 1, group); };
    CHECK((touched(after) - touched(weights)).square().sum() < plain_error(format, touched(weights)));
    touched(after) = touched(before);
    CHECK(same_bits(after, before));
  });
}

TEST_CASE("groups of zeros, and those that rotate into equal weights, keep their values") {
  for_quantized([](const Format& format) {
    const Matrix equal =
        tabulate(panel_rows, group, [](size_t row, size_t) { return static_cast<double>(row) / 4 - 2; });
    CHECK(excess(rotate(Packed(format.kernel, rotate_back(equal)).unpack()), equal, 1e-3 * equal.abs()) <= 1);
  });
}

TEST_CASE("quantised weights do not depend on how a matrix is cut, even with a short last group") {
  for_quantized([](const Format& format) {
    Draws draws(3);
    for (const size_t width : {100, 160}) {
      const Matrix weights = random_matrix(draws, 2 * panel_rows, width);
      const Matrix whole = Packed(format.kernel, weights).unpack(width);
      CHECK(excess(whole, weights, 4 / top_code(format)) <= 1);
      for (size_t cut = 0; cut < width; cut += format.kernel.group_columns()) {
        const auto part = [&](const Matrix& matrix) { return matrix.block(5, at(cut), panel_rows, at(width - cut)); };
        CHECK(same_bits(Packed(format.kernel, part(weights)).unpack(width - cut), part(whole)));
      }
    }
  });
}

/// The stated bound: a rotated activation moves by at most 1/62 of the largest in its group. Where products are summed
/// in 16 bits, up to four activations must share the range of one byte.
void check_bound(const Format& format, const Matrix& inputs, const Matrix& weights) {
  const Matrix rotated = rotate(inputs);
  const Matrix bound = tabulate(rows_of(rotated), columns_of(rotated), [&](size_t row, size_t column) {
    return rotated.block(at(row), at(td::round_down(column, group)), 1, group).abs().maxCoeff() / 62;
  });
  CHECK(excess(rotate(as_operands(format, inputs)), rotated, bound) <= 1);
  const Packed packed(format.kernel, weights);
  const Matrix stored = rotate(packed.unpack());
  CHECK(excess(packed.multiply(inputs), dot_rows(rotated, stored), dot_rows(bound, stored.abs())) <= 1);
}

TEST_CASE("encoded rows hold a panel's values in the format's layout, on every instruction set") {
  for_formats([](const Format& format) {
    Draws draws(9);
    const td::MatmulKernel& kernel = format.kernel;
    const td::Encoding encoding = td::Encoding::named(kernel.encoding()).value_or(td::Encoding{});
    for (const size_t depth : {1, 63, 64, 129, 200}) {
      CAPTURE(depth);
      const Fenced values(random_matrix(draws, panel_rows, depth)), rows(panel_rows * encoding.bytes(depth));
      const Fenced panel(kernel.panel_bytes(depth)), again(kernel.panel_bytes(depth));
      td::Spill spill;
      kernel.pack({values.floats(), panel_rows, depth, depth}, {panel.bytes(), &spill});
      kernel.unpack_encoded(panel.bytes(), depth, rows.bytes());
      kernel.pack_encoded(rows.bytes(), depth, {again.bytes(), &spill});
      CHECK(std::memcmp(panel.bytes(), again.bytes(), kernel.panel_bytes(depth)) == 0);
      std::vector<float> packed(depth), decoded(depth);
      for (size_t row = 0; row < panel_rows; ++row) {
        kernel.unpack_row(panel.bytes(), row, packed);
        encoding.decode(rows.bytes() + row * encoding.bytes(depth), decoded);
        CHECK(decoded == packed);
      }
    }
  });
}

TEST_CASE("a channel 1000 times the rest blurs only its own group, within the bound") {
  for_quantized([](const Format& format) {
    Draws draws(4);
    Matrix inputs = random_matrix(draws, 5, 4 * group), weights = random_matrix(draws, panel_rows, 4 * group);
    inputs.col(group + 7) = 1000;
    weights.col(group + 7) /= 1024;
    check_bound(format, inputs, weights);
  });
}

TEST_CASE("a block of equal activations, however large, stays within the bound") {
  for_quantized([](const Format& format) {
    for (const double size : {3000.0, -3000.0, 0x1p100, 0x1p-100}) {
      CAPTURE(size);
      check_bound(format, Matrix::Constant(1, 32, size), Matrix::Constant(panel_rows, 32, 100));
      check_bound(format, rotate_back(Matrix::Constant(1, group, size)), Matrix::Constant(panel_rows, group, 100));
    }
  });
}

TEST_CASE("integer sums are exact for the worst activations against extreme weights") {
  for_quantized([](const Format& format) {
    Draws draws(5);
    // Products meet in a 16-bit lane by the bits of their columns, so each of those bits gives a pattern.
    const auto pattern = [&](size_t row, size_t column) {
      if (row < 2) return row == 0;
      return row / 2 < std::bit_width(group) ? (column >> (row / 2 - 1) & 1U) == row % 2 : draws.coin();
    };
    // A few weights at the ends and in between make a step of 1 the best grid.
    const double top = top_code(format), least = format.bits == 8 ? -top : 0, half = (top + 1) / 2;
    const std::array anchors{least, top, half, half - 1, half + 1, half - 2};
    const Matrix weights = tabulate(2 * panel_rows, group, [&](size_t row, size_t column) {
      const size_t place = (column + 7 * row) % group;
      return place < anchors.size() ? anchors[place] : pattern(row, column) ? top : least;
    });
    const Packed packed(format.kernel, rotate_back(weights));
    REQUIRE(excess(rotate(packed.unpack()), weights, 1e-4) <= 1);

    for (const std::array<double, 2> levels : {std::array{1.0, -1.0}, {1, 1e-3}, {-1, 1e-3}, {1, 0.5}, {-1, -0.97}}) {
      INFO(levels[0], " and ", levels[1]);
      const Matrix inputs = rotate_back(tabulate(50, group, [&](size_t row, size_t column) {
        return levels[pattern(row, column) ? 0 : 1] * (row < 20 ? 1 : draws.uniform(0.9, 1));
      }));
      check_bound(format, inputs, rotate_back(weights));
      const auto [codes, steps] = Codes(format.kernel, inputs);
      // No sum passes 2^20, so float32 leaves no doubt about the nearest integer.
      const Matrix sums = packed.multiply(inputs) / steps.leftCols(weights.rows());
      CHECK(excess(sums, dot_rows(codes, weights), 0.4) <= 1);
    }
  });
}

}  // namespace kernels_test
