#include "kernels/helpers.hpp"

namespace kernels_test {

TEST_CASE("float weights and operands are rounded to nearest, ties to even") {
  for_formats([](const Format& format) {
    if (format.bits > 0) return;
    const std::string_view dtype = format.build.kernels.dtype;
    const auto narrow = [&](double x) {
      return dtype == "bf16" ? rounded<ts::BFloat16>(x) : dtype == "f16" ? rounded<ts::Float16>(x) : x;
    };
    Draws draws(1);
    for (const size_t depth : {1, 2, 15, 127, 128, 129, 261}) {
      CAPTURE(depth);
      Matrix values = random_matrix(draws, 2 * panel_rows, depth);
      const std::array ties{1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1p-11, -1 - 0x3p-11, 0x3p-25, 65000.0};
      std::ranges::copy(ties, values.data());
      CHECK(same_bits(Packed(format.kernel, values).unpack(), mapped(values, narrow)));
      const Matrix identity =
          tabulate(td::round_up(depth, panel_rows), depth, [](size_t i, size_t j) { return i == j; });
      CHECK(
          same_bits(Packed(format.kernel, identity).multiply(values).leftCols(at(depth)), as_operands(format, values)));
    }
  });
}

TEST_CASE("a product matches its twin on ragged shapes, with any scale, bias, activation, gate and picks") {
  for_formats([](const Format& format) {
    Draws draws(2);
    for (const size_t depth : {0, 1, 2, 3, 17, 31, 63, 64, 65, 100, 128, 160, 193, 7, 70}) {
      const bool gated = draws.coin(), scaled = draws.coin(), biased = draws.coin(), picked = draws.coin();
      const size_t rows = draws.count(1, 3) * (gated ? 2 : 1) * panel_rows, tokens = draws.count(1, 19);
      const ts::Activation activation = activations[draws.count(0, activations.size() - 1)];
      INFO(tokens, " x ", depth, " x ", rows, ", gated ", gated, ", activation ", static_cast<int>(activation));

      const Packed packed(format.kernel, random_matrix(draws, rows, depth, 0.5F));
      const Matrix inputs = random_matrix(draws, tokens, depth);
      const Fenced scale(random_matrix(draws, 1, rows)), bias(random_matrix(draws, 1, rows));
      std::vector<std::uint32_t> picks(picked ? draws.count(1, 12) : tokens);
      for (size_t i = 0; i < picks.size(); ++i) picks[i] = picked ? draws.count(0, tokens - 1) : i;
      const Matrix actual =
          packed.multiply(inputs, {.inputs = {.count = picks.size(), .picks = picked ? picks.data() : nullptr},
                                   .scale = scaled ? scale.floats() : nullptr,
                                   .bias = biased ? bias.floats() : nullptr,
                                   .activation = activation,
                                   .gated = gated});

      const Matrix sums = dot_rows(as_operands(format, inputs), packed.unpack());
      const Matrix expected = tabulate(picks.size(), gated ? rows / 2 : rows, [&](size_t token, size_t column) {
        const auto linear = [&](size_t row) {
          return sums(picks[token], at(row)) * (scaled ? scale.floats()[row] : 1) + (biased ? bias.floats()[row] : 0);
        };
        if (!gated) return activate(activation, linear(column));
        const size_t gate = column + td::round_down(column, panel_rows);
        return activate(activation, linear(gate)) * linear(gate + panel_rows);
      });
      CHECK(excess(actual, expected, 3e-5) <= 1);
    }
  });
}

TEST_CASE("an output has the same bits in every tile shape and range of panels") {
  for_formats([](const Format& format) {
    Draws draws(3);
    constexpr size_t panels = 22, depth = 67, tokens = 17;
    const Packed packed(format.kernel, random_matrix(draws, panels * panel_rows, depth));
    const Matrix inputs = random_matrix(draws, tokens, depth);
    const Fenced bias(random_matrix(draws, 1, panels * panel_rows));
    CHECK(excess(packed.multiply(inputs), dot_rows(as_operands(format, inputs), packed.unpack()), 3e-5) <= 1);

    for (const auto& [gated, one_stream] : {std::pair{false, false}, {false, true}, {true, false}, {true, true}}) {
      const td::Product product{
          .bias = bias.floats(), .activation = ts::Activation::silu, .gated = gated, .one_stream = one_stream};
      CAPTURE(product.one_stream);
      const size_t fold = gated ? 2 : 1;
      const Matrix whole = packed.multiply(inputs, product);
      for (size_t count = 1; count <= 13; ++count) {
        const size_t first = draws.count(0, tokens - count), start = draws.count(0, 3);
        const Range part{start, start + (count % 2 == 0 ? 5 : 7)};
        INFO(count, " tokens, gated ", product.gated);
        Matrix actual =
            packed.multiply(inputs.middleRows(at(first), at(count)), product, td::scaled(part, fold), {0, depth});
        const Range columns = td::scaled(part, panel_rows);
        CHECK(same_bits(actual.middleCols(at(columns.first), at(columns.size())),
                        whole.block(at(first), at(columns.first), at(count), at(columns.size()))));
        CHECK(actual.isNaN().count() == actual.size() - at(count * columns.size()));
      }
    }
  });
}

TEST_CASE("a product too large for one block of the cache has the same bits as its tokens alone") {
  for (const td::Kernels* kernels : compiled::all_kernels()) {
    CAPTURE(kernels->dtype);
    Draws draws(4);
    constexpr size_t depth = 4099, tokens = 300;
    const Packed packed(kernels->linear, random_matrix(draws, 3 * panel_rows, depth));
    const Matrix inputs = random_matrix(draws, 7, depth), each = packed.multiply(inputs);
    std::vector<std::uint32_t> picks(tokens);
    for (std::uint32_t& pick : picks) pick = draws.count(0, 6);
    CHECK(same_bits(packed.multiply(inputs, {.inputs = {.count = tokens, .picks = picks.data()}}),
                    tabulate(tokens, 3 * panel_rows, [&](size_t row, size_t i) { return each(picks[row], at(i)); })));
  }
}

TEST_CASE("panels that are expanded for many tokens give the same bits as for one") {
  for_formats([](const Format& format) {
    if (format.kernel.scratch_bytes(1) == 0) return;
    Draws draws(8);
    for (const size_t depth : {0, 5, 64, 203}) {
      const size_t tokens = draws.count(48, 55), rows = 18 * panel_rows;
      const td::Product product{.gated = draws.coin()};
      INFO(tokens, " x ", depth, ", gated ", product.gated);
      const Packed packed(format.kernel, random_matrix(draws, rows, depth));
      const Matrix inputs = random_matrix(draws, tokens, depth), together = packed.multiply(inputs, product);
      for (size_t token = 0; token < tokens; token += 7) {
        CHECK(same_bits(together.row(at(token)), packed.multiply(inputs.row(at(token)), product)));
      }
    }
  });
}

TEST_CASE("outlier columns are added before the scale, by output row rather than by pick") {
  for_formats([](const Format& format) {
    Draws draws(7);
    constexpr size_t rows = 18 * panel_rows, tokens = 9;
    const Packed packed(format.kernel, random_matrix(draws, rows, 5));
    const Matrix inputs = random_matrix(draws, tokens, 5), large = random_matrix(draws, tokens, td::outlier_columns, 9);
    const Matrix columns =
        mapped(random_matrix(draws, rows, td::outlier_columns), [](double x) { return rounded<ts::Float16>(x); });
    std::vector<ts::Float16> halves;
    for (size_t first = 0; first < rows; first += panel_rows) {
      const Matrix panel = columns.middleRows(at(first), panel_rows).transpose();
      for (Eigen::Index i = 0; i < panel.size(); ++i) halves.emplace_back(static_cast<float>(panel(i)));
    }
    const std::array<std::uint32_t, tokens> picks{8, 0, 0, 3, 7, 1, 2, 6, 5};
    const Fenced scale(Matrix::Constant(1, rows, 2)), large_inputs(large);
    td::Product product{.inputs = {.count = tokens, .picks = picks.data()}, .scale = scale.floats()};
    const Matrix expected = packed.multiply(inputs, product) + 2 * dot_rows(large, columns);
    product.outliers = {halves.data(), large_inputs.floats()};
    CHECK(excess(packed.multiply(inputs, product), expected, 3e-5) <= 1);
  });
}

TEST_CASE("elements outside the valid range count as zero, whatever they hold") {
  for_formats([](const Format& format) {
    Draws draws(5);
    constexpr size_t depth = 141;
    const Packed packed(format.kernel, random_matrix(draws, panel_rows, depth));
    const Matrix inputs = random_matrix(draws, 2, depth);
    for (const Range valid : {Range{0, 0}, {0, 1}, {3, 70}, {64, 128}, {65, 66}, {127, 141}, {141, 141}}) {
      INFO(valid.first, " to ", valid.last);
      const auto padded = [&](double padding) {
        return tabulate(2, depth,
                        [&](size_t row, size_t i) { return valid.contains(i) ? inputs(at(row), at(i)) : padding; });
      };
      CHECK(same_bits(packed.multiply(padded(not_a_number), {}, {0, 1}, valid), packed.multiply(padded(0))));
    }
  });
}

TEST_CASE("a weight or an input that is not finite spoils its own outputs and no others") {
  for_formats([](const Format& format) {
    for (const double bad : {double{not_a_number}, std::numeric_limits<double>::infinity()}) {
      CAPTURE(bad);
      Draws draws(6);
      Matrix weights = random_matrix(draws, panel_rows, 70), inputs = random_matrix(draws, 3, 70);
      weights(5, 66) = inputs(1, 9) = bad;
      const Matrix out = Packed(format.kernel, weights).multiply(inputs);
      CHECK(
          same_bits(mapped(out, [](double x) { return std::isfinite(x) ? 0 : 1; }),
                    tabulate(3, panel_rows, [](size_t token, size_t row) { return token == 1 || row == 5 ? 1 : 0; })));
    }
  });
}

TEST_CASE("activation functions are within 1e-6 of their definitions, and finite at any size") {
  for_builds([](const Build& build) {
    Matrix x = tabulate(1, 64 * panel_rows, [](size_t, size_t i) { return (static_cast<double>(i) - 512) / 32; });
    const std::array extremes{-0x1p100, -0x1p40, -1000.0, -100.0, -88.5, 88.5, 100.0, 1000.0, 0x1p40, 0x1p100};
    std::ranges::copy(extremes, x.data());
    const Fenced bias(x);
    const Packed nothing(build.kernels.linear, Matrix(x.cols(), 0));
    for (const ts::Activation activation : activations) {
      if (activation == ts::Activation::relu_squared) continue;  // The square of 2^100 is no float.
      CAPTURE(static_cast<int>(activation));
      const Matrix expected = mapped(x, [&](double value) { return activate(activation, value); });
      CHECK(excess(nothing.multiply(Matrix(1, 0), {.bias = bias.floats(), .activation = activation}), expected,
                   1e-6 * (1 + expected.abs())) <= 1);
    }
  });
}

}  // namespace kernels_test
