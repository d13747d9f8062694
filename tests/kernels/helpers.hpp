// What the kernel tests share: the loop over builds, memory that shows stray accesses, and packed matrices.
#pragma once

#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <Eigen/Core>
#include <algorithm>
#include <cstring>
#include <limits>
#include <span>
#include <string>

#include "compiled/catalog.hpp"
#include "kernels/builds.hpp"
#include "support/draws.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/memory.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/kernels/quantize_activations.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace kernels_test {

namespace ts = tensorshard;
namespace td = tensorshard::detail;
using std::size_t;
using support::Draws;
using td::panel_rows;
using ts::Range;

/// The twins compute in double precision.
using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor | Eigen::DontAlign>;

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

inline Eigen::Index at(size_t index) { return static_cast<Eigen::Index>(index); }
inline size_t rows_of(const Matrix& matrix) { return static_cast<size_t>(matrix.rows()); }
inline size_t columns_of(const Matrix& matrix) { return static_cast<size_t>(matrix.cols()); }

inline Matrix tabulate(size_t rows, size_t columns, td::FunctionRef<double(size_t, size_t)> value) {
  Matrix matrix(rows, columns);
  for (size_t i = 0; i < rows * columns; ++i) matrix(at(i)) = value(i / columns, i % columns);
  return matrix;
}

inline Matrix mapped(const Matrix& matrix, td::FunctionRef<double(double)> function) {
  return tabulate(rows_of(matrix), columns_of(matrix),
                  [&](size_t row, size_t column) { return function(matrix(at(row), at(column))); });
}

inline Matrix random_matrix(Draws& draws, size_t rows, size_t columns, float spread = 1) {
  return tabulate(rows, columns, [&](size_t, size_t) { return draws.uniform(-spread, spread); });
}

template <class Narrow>
double rounded(double value) {
  return static_cast<float>(Narrow(static_cast<float>(value)));
}

/// [inputs, weights]
inline Matrix dot_rows(const Matrix& inputs, const Matrix& weights) {
  return inputs.matrix().lazyProduct(weights.matrix().transpose());
}

/// The largest error as a multiple of its bound, and infinite for a NaN.
inline double excess(const Matrix& actual, const Matrix& expected, const Matrix& bound) {
  REQUIRE((actual.rows() == expected.rows() && actual.cols() == expected.cols()));
  double worst = 0;
  for (Eigen::Index i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual(i) - expected(i));
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    if (error > 0) worst = std::max(worst, error / bound(i));
  }
  return worst;
}

inline double excess(const Matrix& actual, const Matrix& expected, double bound) {
  return excess(actual, expected, Matrix::Constant(actual.rows(), actual.cols(), bound));
}

inline bool same_bits(const Matrix& a, const Matrix& b) {
  return std::ranges::equal(std::as_bytes(std::span(a.data(), a.size())), std::as_bytes(std::span(b.data(), b.size())));
}

/// Bytes that end where an unreadable page begins. They start as all ones, which is NaN in every float format.
class Fenced {
 public:
  explicit Fenced(size_t bytes) : size_(bytes), buffer_(td::round_up(bytes, page()) + page()) {
    std::byte* fence = buffer_.data() + buffer_.size() - page();
    REQUIRE(mprotect(fence, page(), PROT_NONE) == 0);
    data_ = fence - bytes;
    std::memset(data_, 0xFF, bytes);
  }

  /// As float32.
  explicit Fenced(const Matrix& values) : Fenced(values.size() * sizeof(float)) {
    for (Eigen::Index i = 0; i < values.size(); ++i) floats()[i] = static_cast<float>(values(i));
  }

  [[nodiscard]] std::byte* bytes() const { return data_; }
  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(data_); }
  [[nodiscard]] std::span<float> span() const { return {floats(), size_ / sizeof(float)}; }

  [[nodiscard]] Matrix matrix(size_t rows = 1) const {
    const size_t columns = span().size() / rows;
    return tabulate(rows, columns, [&](size_t row, size_t column) { return floats()[row * columns + column]; });
  }

 private:
  static size_t page() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

  size_t size_;
  td::Buffer buffer_;
  std::byte* data_;
};

/// Every dtype on this CPU, and then the plain builds.
inline void for_builds(td::FunctionRef<void(const Build&)> test) {
  std::vector<Build> builds = plain_builds();
  for (const td::Kernels* kernels : compiled::all_kernels()) {
    builds.push_back({"this CPU", *kernels, compiled::kernels("bf16").native});
  }
  for (const Build& build : builds) {
    INFO(td::concat(build.kernels.dtype, " on ", build.cpu));
    const td::FlushDenormals mode;
    test(build);
  }
}

struct Format {
  const Build& build;
  const td::MatmulKernel& kernel;
  unsigned bits;  ///< Of a quantised weight, or 0.
};

inline void for_formats(td::FunctionRef<void(const Format&)> test) {
  for_builds([&](const Build& build) {
    const td::Kernels& kernels = build.kernels;
    test({build, kernels.linear, kernels.dtype == "int8" ? 8U : kernels.dtype == "int4" ? 4U : 0U});
    if (const td::MatmulKernel& coded = kernels.linear.coded(); &coded != &kernels.linear) {
      INFO("in 12 bits");
      test({build, coded, 0});
    }
    if (&kernels.vocabulary == &kernels.linear) return;
    INFO("the vocabulary's format");
    test({build, kernels.vocabulary, 6});
  });
}

/// Weights in a kernel's panels. Their rows must fill whole panels.
class Packed {
 public:
  Packed(const td::MatmulKernel& kernel, const Matrix& weights)
      : kernel_(kernel),
        panels_(rows_of(weights) / panel_rows),
        depth_(columns_of(weights)),
        bytes_(panels_ * kernel.panel_bytes(depth_)) {
    const Fenced values(weights);
    for (size_t index = 0; index < panels_; ++index) {
      kernel.pack({values.floats() + index * panel_rows * depth_, panel_rows, depth_, depth_}, {panel(index), &spill_});
    }
  }

  /// From encoded rows.
  Packed(const td::MatmulKernel& kernel, std::span<const std::byte> rows, size_t depth)
      : kernel_(kernel), panels_(rows.size() / kernel.panel_bytes(depth)), depth_(depth), bytes_(rows.size()) {
    for (size_t index = 0; index < panels_; ++index) {
      kernel.pack_encoded(&rows[index * kernel.panel_bytes(depth)], depth, panel(index));
    }
  }

  [[nodiscard]] std::vector<std::byte> encoded() const {
    std::vector<std::byte> rows(panels_ * kernel_.panel_bytes(depth_));
    for (size_t index = 0; index < panels_; ++index) {
      kernel_.unpack_encoded(panel(index), depth_, &rows[index * kernel_.panel_bytes(depth_)]);
    }
    return rows;
  }

  /// In whole groups, for quantisation leaves errors in the padding too, and those are multiplied.
  [[nodiscard]] Matrix unpack() const { return unpack(td::round_up(depth_, kernel_.group_columns())); }

  [[nodiscard]] Matrix unpack(size_t width) const {
    const Fenced out(panels_ * panel_rows * width * sizeof(float));
    for (size_t row = 0; row < panels_ * panel_rows; ++row) {
      kernel_.unpack_row(panel(row / panel_rows), row % panel_rows, out.span().subspan(row * width, width));
    }
    return out.matrix(panels_ * panel_rows);
  }

  /// `product` brings the options. What is not computed stays NaN.
  [[nodiscard]] Matrix multiply(const Matrix& inputs, td::Product product, Range panels, Range valid) const {
    const size_t pitch = kernel_.operand_bytes(depth_);
    const Fenced values(inputs), operands(rows_of(inputs) * pitch);
    for (size_t row = 0; row < rows_of(inputs); ++row) {
      kernel_.prepare(values.span().subspan(row * depth_, depth_), valid, operands.bytes() + row * pitch);
    }
    const size_t tokens = product.inputs.picks != nullptr ? product.inputs.count : rows_of(inputs);
    const size_t width = panels_ * panel_rows / (product.gated ? 2 : 1);
    const Fenced out(tokens * width * sizeof(float));
    product.weights = bytes_.bytes();
    product.depth = depth_;
    product.inputs = {operands.bytes(), pitch, tokens, product.inputs.picks};
    product.out = {out.floats(), tokens, width, width};
    const Fenced scratch(kernel_.scratch_bytes(depth_));
    product.scratch = scratch.bytes();
    kernel_.multiply(product, panels);
    return out.matrix(tokens);
  }

  [[nodiscard]] Matrix multiply(const Matrix& inputs, const td::Product& product = {}) const {
    return multiply(inputs, product, {0, panels_}, {0, depth_});
  }

 private:
  [[nodiscard]] std::byte* panel(size_t index) const { return bytes_.bytes() + index * kernel_.panel_bytes(depth_); }

  const td::MatmulKernel& kernel_;
  size_t panels_;
  size_t depth_;
  Fenced bytes_;
  td::Spill spill_;
};

inline constexpr size_t group = td::quantized_group;

/// The twin of the rotation that precedes quantisation, or of its inverse. It pads rows to whole groups.
inline Matrix rotate(const Matrix& rows, bool back = false) {
  static const Matrix rotation = tabulate(group, group, [](size_t out, size_t in) {
    return ((std::popcount(out & in) + (td::negated_columns >> in)) % 2 == 0 ? 1 : -1) / std::sqrt(group);
  });
  Matrix result = Matrix::Zero(rows.rows(), at(td::round_up(columns_of(rows), group)));
  result.leftCols(rows.cols()) = rows;
  for (size_t first = 0; first < columns_of(rows); first += group) {
    auto part = result.middleCols(at(first), group);
    part = dot_rows(part, back ? Matrix(rotation.transpose()) : rotation);
  }
  return result;
}

inline Matrix rotate_back(const Matrix& rows) { return rotate(rows, true); }

/// Quantised operands, still rotated. Each element stands for its code times its step.
struct Codes {
  Codes(const td::MatmulKernel& kernel, const Matrix& inputs)
      : codes(inputs.rows(), td::round_up(columns_of(inputs), group)), steps(codes.rows(), codes.cols()) {
    const size_t depth = columns_of(inputs);
    const Fenced values(inputs), operand(kernel.operand_bytes(depth));
    for (size_t row = 0; row < rows_of(inputs); ++row) {
      kernel.prepare(values.span().subspan(row * depth, depth), {0, depth}, operand.bytes());
      for (size_t column = 0; column < columns_of(codes); ++column) {
        const std::byte* start = operand.bytes() + kernel.operand_bytes(td::round_down(column, group));
        const auto& own = *reinterpret_cast<const td::ActivationGroup*>(start);
        const auto bytes = std::bit_cast<std::array<std::int8_t, 4>>(own.words[column % td::group_words]);
        codes(at(row), at(column)) = bytes[column % group / td::group_words];
        steps(at(row), at(column)) = own.scale;
      }
    }
  }

  Matrix codes;
  Matrix steps;
};

/// What a product multiplies in place of `inputs`.
inline Matrix as_operands(const Format& format, const Matrix& inputs) {
  if (format.bits > 0) {
    const auto [codes, steps] = Codes(format.kernel, inputs);
    return rotate_back(codes * steps);
  }
  const bool narrow = format.build.kernels.dtype == "bf16" && format.build.bf16_products;
  return narrow ? mapped(inputs, [](double x) { return rounded<ts::BFloat16>(x); }) : inputs;
}

/// The twin of an activation function.
inline double activate(ts::Activation activation, double x) {
  switch (activation) {
    case ts::Activation::identity:
      break;
    case ts::Activation::relu:
      return std::max(x, 0.0);
    case ts::Activation::silu:
      return x / (1 + std::exp(-x));
    case ts::Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case ts::Activation::gelu_erf:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case ts::Activation::relu_squared:
      return std::pow(std::max(x, 0.0), 2);
    case ts::Activation::sigmoid:
      return 1 / (1 + std::exp(-x));
    case ts::Activation::tanh:
      return std::tanh(x);
  }
  return x;
}

inline constexpr std::array activations{
    ts::Activation::identity, ts::Activation::relu,         ts::Activation::silu,    ts::Activation::gelu_tanh,
    ts::Activation::gelu_erf, ts::Activation::relu_squared, ts::Activation::sigmoid, ts::Activation::tanh};

}  // namespace kernels_test
