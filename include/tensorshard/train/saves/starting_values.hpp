// The first values of the tensors that a model does not bring.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <numbers>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/train/compress/masks.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class TensorOfFunction final : public ComputedTensor {
 public:
  using Function = std::function<float(size_t row, size_t column)>;

  TensorOfFunction(const Parameter& parameter, Function function)
      : ComputedTensor({.shape = parameter.shape}), function_(std::move(function)) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    for (size_t row = 0; row < out.rows; ++row) {
      for (size_t column = 0; column < out.columns; ++column)
        out[row][column] = function_(slice.rows.first + row, slice.columns.first + column);
    }
  }

  Function function_;
};

inline TensorPointer filled(const Parameter& parameter, float value) {
  return make_tensor<TensorOfFunction>(parameter, [value](size_t, size_t) { return value; });
}

/// Within one over the root of the columns, as PyTorch starts a linear layer.
inline TensorPointer uniform(const Parameter& parameter, std::uint64_t seed) {
  const double bound = 1 / std::sqrt(static_cast<double>(parameter.columns()));
  return make_tensor<TensorOfFunction>(
      parameter, [bound, key = random_bits(xxh64(parameter.name), seed)](size_t row, size_t column) {
        return static_cast<float>(bound * (2 * random_fraction(random_bits(key, row), column) - 1));
      });
}

/// As transformers starts a head: normal matrices, gains of one and biases of zero.
inline TensorPointer new_head_tensor(const Parameter& parameter, double deviation, std::uint64_t seed) {
  if (parameter.shape.size() == 1) return filled(parameter, parameter.name.ends_with("bias") ? 0 : 1);
  return make_tensor<TensorOfFunction>(
      parameter, [deviation, key = random_bits(xxh64(parameter.name), seed)](size_t row, size_t column) {
        const auto draw = [&](size_t which) { return random_fraction(random_bits(key, row), 2 * column + which); };
        return static_cast<float>(deviation * std::sqrt(-2 * std::log(1 - draw(0))) *
                                  std::cos(2 * std::numbers::pi * draw(1)));
      });
}

/// Keeps the weights, or the rows, with the largest sums of magnitudes. It reads them when it is first read itself.
class MagnitudeMask final : public ComputedTensor {
 public:
  MagnitudeMask(const Pruning& pruning, TensorPointer weights, bool transposed)
      : ComputedTensor({.shape = pruning.tensor_shape()}),
        pruning_(pruning),
        weights_(transposed ? make_tensor<Transposed>(std::move(weights)) : std::move(weights)) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    std::call_once(made_, [&] { mask_ = top_share(magnitudes(), pruning_.ratio); });
    for (size_t row = 0; row < out.rows; ++row) {
      for (size_t word = 0; word < out.columns; ++word)
        out[row][word] = pruning_.packed(mask_, slice.rows.first + row, slice.columns.first + word);
    }
  }

  [[nodiscard]] std::vector<float> magnitudes() const {
    const size_t rows = weights_->info().rows(), columns = weights_->info().columns();
    std::vector<float> values(rows * columns), sums(pruning_.rows * pruning_.columns);
    weights_->read({{0, rows}, {0, columns}}, detail::Destination::floats({values.data(), rows, columns, columns}));
    for (size_t row = 0; row < rows; ++row) {
      pruning_.for_units(row, {&values[row * columns], columns}, [&](size_t unit, std::span<float> own) {
        double sum = 0;
        for (const float value : own) sum += std::abs(value);
        sums[unit] = static_cast<float>(sum);
      });
    }
    return sums;
  }

  Pruning pruning_;
  TensorPointer weights_;
  mutable std::once_flag made_;
  mutable Mask mask_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
