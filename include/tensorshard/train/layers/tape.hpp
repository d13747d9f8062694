// Reverse-mode differentiation on whole matrices.
//
// An operation computes its result at once, and records a closure that will pass the result's gradient back. What the
// closure captures is exactly what stays in memory until then.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tensorshard/train/crew.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail::training {

/// Copies share the memory, which the last one hands back to its pool.
struct Matrix : MatrixView<float> {
  std::shared_ptr<Buffer> memory;
};

/// Every pass asks for much the same matrices, and fresh pages would cost it a fault and a clearing each.
class MatrixPool {
 public:
  /// The values are whatever was there before.
  Matrix take(size_t rows, size_t columns) {
    const size_t pitch = spread_pitch(columns * sizeof(float)), bytes = std::max<size_t>(rows, 1) * pitch;
    auto fitting = buffers_.lower_bound(bytes);
    while (fitting != buffers_.end() && fitting->second.use_count() > 1) ++fitting;
    if (fitting == buffers_.end()) fitting = buffers_.emplace(bytes, std::make_shared<Buffer>(bytes));
    return {{fitting->second->as<float>(), rows, columns, pitch / sizeof(float)}, fitting->second};
  }

  /// A pass longer than any before could use none of the old memory.
  void prepare_for(size_t rows) {
    if (rows > std::exchange(most_rows_, std::max(rows, most_rows_))) buffers_.clear();
  }

  [[nodiscard]] size_t bytes() const {
    size_t total = 0;
    for (const auto& [size, buffer] : buffers_) total += size;
    return total;
  }

 private:
  std::multimap<size_t, std::shared_ptr<Buffer>> buffers_;
  size_t most_rows_ = 0;
};

/// Without memory until the first reader of a value has passed something back.
using Gradient = std::shared_ptr<Matrix>;

struct Value : Matrix {
  Gradient gradient;
};

class Tape {
 public:
  explicit Tape(Crew& crew) : crew_(crew) {}

  static Value value_of(Matrix matrix) {
    Gradient gradient = std::make_shared<Matrix>(Matrix{{nullptr, matrix.rows, matrix.columns, 0}});
    return {std::move(matrix), std::move(gradient)};
  }
  Value value(size_t rows, size_t columns) { return value_of(pool.take(rows, columns)); }

  Matrix copy(const Matrix& source) {
    Matrix result = pool.take(source.rows, source.columns);
    crew_.for_rows(source.rows, [&](size_t row) { std::ranges::copy(source[row], result[row].begin()); });
    return result;
  }

  /// `backward` gets the finished gradient of `result`, which is then its own to change or to give away.
  template <class Backward>
  void record(const Value& result, Backward backward) {
    steps_.emplace_back([gradient = result.gradient, backward = std::move(backward)] { backward(*gradient); });
  }

  /// Where to write, or add, a contribution to `gradient`.
  Target target(const Gradient& gradient) {
    const bool begun = gradient->memory != nullptr;
    if (!begun) *gradient = pool.take(gradient->rows, gradient->columns);
    return {*gradient, begun};
  }

  /// Contributes a matrix that the caller no longer needs.
  void give(const Gradient& gradient, const Matrix& contribution) {
    if (gradient->memory == nullptr) {
      *gradient = contribution;
      return;
    }
    crew_.for_rows(contribution.rows,
                   [&](size_t row) { crew_.kernels.rows.add((*gradient)[row], contribution[row].data(), 1); });
  }

  /// Runs the closures, latest first, until `kept` are left.
  void unwind(size_t kept = 0) {
    while (steps_.size() > kept) {
      const std::function<void()> step = std::move(steps_.back());
      steps_.pop_back();
      step();
    }
  }

  /// Keeps nothing of `function(input)` but the input, and runs it again when the gradient arrives.
  Value recomputed(const Value& input, const std::function<Value(const Value&)>& function) {
    const size_t before = steps_.size();
    Value result = function(input);
    steps_.resize(before);
    record(result, [this, input, function, before](const Matrix& gradient) {
      replaying_ = true;
      give(function(input).gradient, gradient);
      replaying_ = false;
      unwind(before);
    });
    return result;
  }

  /// Whether the present operation has already run once in this pass.
  [[nodiscard]] bool replaying() const { return replaying_; }

  MatrixPool pool;

 private:
  Crew& crew_;
  std::vector<std::function<void()>> steps_;
  bool replaying_ = false;
};

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail::training
