#include "kernels/helpers.hpp"

namespace kernels_test {

void for_row_sizes(td::FunctionRef<void(const td::RowKernel&, size_t size, Draws&)> test) {
  for_builds([&](const Build& build) {
    if (build.kernels.dtype != "int8") return;  // The dtypes share these kernels.
    Draws draws(1);
    for (const size_t size : {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 101, 1000}) {
      CAPTURE(size);
      test(build.kernels.rows, size, draws);
    }
  });
}

TEST_CASE("norms match their twins, also in place and far from zero") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    for (unsigned variant = 0; variant < 8; ++variant) {
      CAPTURE(variant);
      const Fenced row(mapped(random_matrix(draws, 1, size), [](double x) { return std::round(x * 64) / 16 + 100; }));
      const Fenced gain(random_matrix(draws, 1, size)), bias(random_matrix(draws, 1, size)), out(size * sizeof(float));
      const td::NormWeights norm{(variant & 1U) != 0 ? gain.floats() : nullptr,
                                 (variant & 2U) != 0 ? bias.floats() : nullptr, 0.25F, (variant & 4U) != 0};
      Matrix expected = row.matrix();
      if (norm.centred) expected -= expected.mean();
      expected /= std::sqrt(expected.square().mean() + norm.epsilon);
      if (norm.gain != nullptr) expected *= gain.matrix();
      if (norm.bias != nullptr) expected += bias.matrix();

      rows.normalize(row.span(), norm, out.floats());
      CHECK(excess(out.matrix(), expected, 1e-5) <= 1);
      rows.normalize(row.span(), norm, row.floats());
      CHECK(same_bits(row.matrix(), out.matrix()));
    }
  });
}

TEST_CASE("many dot products have the bits of single ones") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    constexpr size_t tokens = 4, count = 7;
    const Fenced a(random_matrix(draws, 1, tokens * size)), b(random_matrix(draws, 1, count * size));
    std::array<float, tokens * count> out{};
    rows.dots({a.floats(), tokens, size, size}, {b.floats(), count, size, size}, {out.data(), tokens, count, count});
    for (size_t index = 0; index < out.size(); ++index)
      CHECK(out[index] == rows.dot({a.floats() + index / count * size, size}, b.floats() + index % count * size));
  });
}

TEST_CASE("sums, dot products and rotations match their twins") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    const Matrix a = random_matrix(draws, 1, size), b = random_matrix(draws, 1, size);
    const Fenced row(a), other(b);
    CHECK(std::abs(rows.dot(row.span(), other.floats()) - (a * b).sum()) <= 1e-6 * (a * b).abs().sum());
    rows.add(row.span(), other.floats(), -0.75F);
    CHECK(excess(row.matrix(), a - 0.75 * b, 2e-7) <= 1);

    const Matrix halves = random_matrix(draws, 2, size), angles = random_matrix(draws, 1, size, 3);
    const Matrix cosines = mapped(angles, [](double x) { return std::cos(x); });
    const Matrix sines = mapped(angles, [](double x) { return std::sin(x); });
    Matrix expected(2, size);
    expected.row(0) = halves.row(0) * cosines - halves.row(1) * sines;
    expected.row(1) = halves.row(1) * cosines + halves.row(0) * sines;
    const Fenced head(halves);
    rows.rotate(head.floats(), Fenced(cosines).span(), Fenced(sines).floats());
    CHECK(excess(head.matrix(2), expected, 4e-7) <= 1);
  });
}

TEST_CASE("products, activations and soft caps match their twins") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    const Matrix a = random_matrix(draws, 1, size), b = random_matrix(draws, 1, size);
    const Fenced row(a);
    rows.multiply(row.span(), Fenced(b).floats());
    rows.scale(row.span(), 3);
    CHECK(excess(row.matrix(), 3 * a * b, 4e-7) <= 1);
    rows.activate(row.span(), ts::Activation::silu);
    CHECK(excess(row.matrix(), mapped(3 * a * b, [](double x) { return x / (1 + std::exp(-x)); }), 2e-6) <= 1);

    for (const float spread : {1e-3F, 9.0F, 30.0F, 1e6F}) {  // The series, its border, the sigmoid, and saturation.
      const Fenced capped(random_matrix(draws, 1, size, spread));
      const Matrix expected = mapped(capped.matrix(), [](double x) { return 30 * std::tanh(x / 30); });
      rows.soft_cap(capped.span(), 30);
      CHECK(((capped.matrix() - expected).abs() <= 2e-6 * expected.abs()).all());
    }
  });
}

TEST_CASE("log_sum_exp matches its twin, however large or negative the row") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    for (const auto& [centre, spread] : {std::pair{0.0, 1.0F}, {0, 100}, {-5000, 10}, {5000, 10}}) {
      const Fenced row(Matrix(random_matrix(draws, 1, size, spread) + centre));
      const double peak = row.matrix().maxCoeff();
      const double expected = peak + std::log(mapped(row.matrix(), [&](double x) { return std::exp(x - peak); }).sum());
      CHECK(std::abs(rows.log_sum_exp(row.span()) - expected) <= 1e-6 + 2e-7 * std::abs(expected));
    }
  });
}

TEST_CASE("all_finite sees an infinity or a NaN in any place") {
  for_row_sizes([](const td::RowKernel& rows, size_t size, Draws& draws) {
    const Fenced row(random_matrix(draws, 1, size, 3e38F));
    CHECK(rows.all_finite(row.span()));
    constexpr float infinity = std::numeric_limits<float>::infinity();
    for (const float bad : {infinity, -infinity, not_a_number}) {
      CHECK(std::ranges::none_of(row.span().last(std::min<size_t>(size, 40)), [&](float& element) {
        const float good = std::exchange(element, bad);
        const bool finite = rows.all_finite(row.span());
        element = good;
        return finite;
      }));
    }
  });
}

}  // namespace kernels_test
