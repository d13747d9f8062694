// The training kernels against plain twins in Eigen, on this CPU's vectors and on plain ones in the shape of AVX-512.
#include <doctest/doctest.h>

#include <Eigen/Core>
#include <array>
#include <functional>
#include <vector>

#include "kernels/helpers.hpp"
#include "kernels/plain_vectors.hpp"
#include "support/draws.hpp"
#include "tensorshard/simd/default.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace train_kernels_test {
namespace {

namespace ts = tensorshard;
namespace training = ts::detail::training;
using Floats = std::vector<float>;
using Twin = Eigen::ArrayXd;

std::array<const training::Kernels*, 2> builds() {
  using Plain = kernels_test::PlainSimd<ts::detail::ByteProducts::pairs, false>;
  return {&training::kernels_of<ts::simd::Default>(), &training::kernels_of<Plain>()};
}

/// Exact in bfloat16.
Floats noise(support::Draws& draws, size_t count, double spread = 2) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(ts::BFloat16(draws.uniform(-spread, spread)));
  return values;
}

Twin twin_of(const Floats& values) {
  return Eigen::Map<const Eigen::ArrayXf>(values.data(), static_cast<Eigen::Index>(values.size())).cast<double>();
}

void check_close(const Floats& got, const Twin& wanted, double tolerance) {
  const Twin errors = twin_of(got) - wanted;
  CHECK(errors.matrix().norm() <= tolerance * (1 + wanted.matrix().norm()));
}

/// The gradient of `sum(function(x) * weights)` by central differences.
Twin numeric_gradient(const std::function<Twin(const Twin&)>& function, Twin x, const Twin& weights) {
  constexpr double step = 1e-6;
  Twin gradient = x;
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    const double start = std::exchange(x[i], x[i] + step);
    const Twin above = function(x);
    x[i] = start - step;
    gradient[i] = ((above - function(x)) * weights).sum() / (2 * step);
    x[i] = start;
  }
  return gradient;
}

void check_product(const training::ProductKernel& products, support::Draws& draws, size_t rows, size_t depth,
                   size_t columns, unsigned form) {
  const bool turn_a = (form & 1U) != 0, turn_b = (form & 2U) != 0, narrow = (form & 4U) != 0, add = (form & 8U) != 0;
  INFO(rows, " x ", depth, " x ", columns, " in form ", form);
  const size_t stride = columns + 3;
  const Floats a = noise(draws, rows * depth), b = noise(draws, depth * columns);
  const std::vector<ts::BFloat16> narrow_a(a.begin(), a.end()), narrow_b(b.begin(), b.end());
  const auto factor = []<class T>(const std::vector<T>& values, size_t height, size_t width, bool transposed) {
    return transposed ? training::Factor::of(ts::MatrixView<const T>{values.data(), width, height, height}).transpose()
                      : training::Factor::of(ts::MatrixView<const T>{values.data(), height, width, width});
  };
  Floats out = noise(draws, rows * stride);
  const ts::detail::Buffer scratch(products.scratch_bytes());

  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  const auto matrix = [](Twin& values, Eigen::Index height, Eigen::Index width, Eigen::Index pitch, bool transposed) {
    return Eigen::Map<Eigen::MatrixXd, 0, Strides>(values.data(), height, width,
                                                   transposed ? Strides(height, 1) : Strides(1, pitch));
  };
  const auto m = static_cast<Eigen::Index>(rows), k = static_cast<Eigen::Index>(depth),
             n = static_cast<Eigen::Index>(columns);
  Twin left = twin_of(a), right = twin_of(b), wanted = twin_of(out);
  if (!add) matrix(wanted, m, n, n + 3, false).setZero();
  if (k > 0) {  // Eigen would add offsets to a null pointer.
    matrix(wanted, m, n, n + 3, false) += matrix(left, m, k, k, turn_a).lazyProduct(matrix(right, k, n, n, turn_b));
  }

  const bool narrow_left = (form & 32U) != 0 && products.encoding() == "BF16" && (turn_a || depth % 2 == 0);
  products.multiply(narrow_left ? factor(narrow_a, rows, depth, turn_a) : factor(a, rows, depth, turn_a),
                    narrow ? factor(narrow_b, depth, columns, turn_b) : factor(b, depth, columns, turn_b),
                    {{out.data(), rows, columns, stride}, add}, scratch.data());
  check_close(out, wanted, 1e-6);
}

}  // namespace

TEST_CASE("products of any shape and orientation match Eigen, and touch nothing beside them") {
  support::Draws draws(1);
  using Narrow = kernels_test::PlainSimd<ts::detail::ByteProducts::quads, true>;
  std::vector<const training::ProductKernel*> all{training::bf16_products_of<Narrow::Vectors>()};
  for (const training::Kernels* kernels : builds()) all.insert(all.end(), {&kernels->products, kernels->bf16_products});
  std::erase(all, nullptr);
  for (const training::ProductKernel* products : all) {
    for (unsigned form = 0; form < 48; ++form) {
      check_product(*products, draws, draws.count(1, 20), form < 16 ? form % 3 : draws.count(1, 40), draws.count(1, 90),
                    form);
    }
    // Across the blocks of rows, of depth and of columns.
    check_product(*products, draws, 1601, 5, 17, 1);
    check_product(*products, draws, 5, 1300, 19, 7);
    check_product(*products, draws, 2, 380, 301, 8);
    check_product(*products, draws, 2, 380, 301, 2);
  }
}

TEST_CASE("activations and their gradients match their formulas") {
  support::Draws draws(2);
  for (const training::Kernels* kernels : builds()) {
    for (const ts::Activation function : kernels_test::activations) {
      for (const bool gated : {false, true}) {
        const size_t width = draws.count(3, 40);
        Floats x = noise(draws, gated ? 2 * width : width, 6), y(width);
        x[0] = function == ts::Activation::relu ? 1 : 0, x[1] = -200, x[2] = 200;
        const auto twin = [&](const Twin& in) {
          Twin out(width);
          for (Eigen::Index i = 0; i < out.size(); ++i)
            out[i] = kernels_test::activate(function, in[i]) * (gated ? in[i + out.size()] : 1);
          return out;
        };
        kernels->derivatives.activate(function, gated, x.data(), y);
        check_close(y, twin(twin_of(x)), 1e-6);
        const Floats dy = noise(draws, width);
        const Twin wanted = numeric_gradient(twin, twin_of(x), twin_of(dy));
        kernels->derivatives.activate_backward(function, gated, x.data(), dy);
        check_close(x, wanted, 1e-6);
      }
    }
  }
}

TEST_CASE("the gradients of norms and of the softmax match finite differences") {
  support::Draws draws(3);
  for (const training::Kernels* kernels : builds()) {
    for (size_t trial = 0; trial < 8; ++trial) {
      const size_t width = draws.count(3, 50);
      const bool centred = trial % 2 == 0, plain = trial >= 6;
      const Floats x = noise(draws, width), dy = noise(draws, width),
                   gain = plain ? Floats(width, 1) : noise(draws, width);
      const auto normalized = [&](const Twin& in) -> Twin {
        const Twin shifted = in - (centred ? in.mean() : 0);
        return shifted / std::sqrt(shifted.square().mean() + 0.25);
      };
      Floats dx = dy, gain_sum(width, 1), bias_sum(width, 1);
      kernels->derivatives.normalize_backward(x.data(), {plain ? nullptr : gain.data(), nullptr, 0.25, centred}, dx,
                                              gain_sum.data(), bias_sum.data());
      check_close(dx, numeric_gradient(normalized, twin_of(x), twin_of(dy) * twin_of(gain)), 1e-6);
      check_close(gain_sum, 1 + twin_of(dy) * normalized(twin_of(x)), 1e-6);
      check_close(bias_sum, 1 + twin_of(dy), 1e-6);

      const auto weights = [](const Twin& in) -> Twin { return (0.75 * in).exp(); };
      const auto softmax = [&](const Twin& in) -> Twin { return weights(in) / weights(in).sum(); };
      Floats probabilities = x;
      CHECK(kernels->derivatives.softmax(probabilities, 0.75, 1) ==
            doctest::Approx(std::log(weights(twin_of(x)).sum())));
      check_close(probabilities, softmax(twin_of(x)), 1e-6);
      dx = dy;
      kernels->derivatives.softmax_backward(probabilities.data(), 0.75, dx);
      check_close(dx, numeric_gradient(softmax, twin_of(x), twin_of(dy)), 1e-6);
    }
  }
}

TEST_CASE("signs are packed first element first, with both zeros positive, and their error is kept") {
  support::Draws draws(4);
  for (const training::Kernels* kernels : builds()) {
    for (size_t count = 2; count < 70; count += 3) {
      Floats values = noise(draws, count);
      values[0] = 0.0F, values[1] = -0.0F;
      Floats errors = values, signs(count, 7);
      std::vector<std::byte> packed(training::sign_bytes(count)), wanted = packed;
      for (size_t i = 0; i < count; ++i) wanted[i / 8] |= std::byte(values[i] >= 0 ? 0x80 >> i % 8 : 0);
      kernels->updates.take_signs(errors, 0.5, packed.data());
      CHECK(packed == wanted);
      kernels->updates.put_signs(packed.data(), 0.5, signs, /*add=*/false);
      for (size_t i = 0; i < count; ++i) CHECK(signs[i] == (values[i] >= 0 ? 0.5 : -0.5));
      kernels->updates.put_signs(packed.data(), 0.5, errors, /*add=*/true);
      check_close(errors, twin_of(values), 1e-7);
    }
  }
}

}  // namespace train_kernels_test
