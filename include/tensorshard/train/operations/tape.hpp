// Reverse-mode differentiation on whole matrices.
//
// An operation computes its result at once, and records a closure that will pass the result's gradient back. What the
// closure captures is exactly what stays in memory until then.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/train/operations/matrix_pool.hpp"
#include "tensorshard/train/thread_team.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Without memory until the first reader of a value has passed something back.
using Gradient = std::shared_ptr<Matrix>;

struct Variable : Matrix {
  Gradient gradient;
};

class Tape {
 public:
  explicit Tape(ThreadTeam& team) : team_(team) {}

  static Variable variable_of(Matrix matrix) {
    Gradient gradient = std::make_shared<Matrix>(Matrix{{nullptr, matrix.rows, matrix.columns, 0}});
    return {std::move(matrix), std::move(gradient)};
  }
  Variable variable(size_t rows, size_t columns) { return variable_of(pool.take(rows, columns)); }

  /// A new variable with the values of `source`, in the same memory if nothing else refers to that.
  Variable writable(Matrix source) {
    if (source.memory.use_count() == 1) return variable_of(std::move(source));
    Variable result = variable(source.rows, source.columns);
    team_.for_rows(source.rows, [&](size_t row) { std::ranges::copy(source[row], result[row].begin()); });
    return result;
  }

  /// `backward` gets the finished gradient of `result`, which is then its own to change or to give away.
  template <class Backward>
  void record(const Variable& result, Backward backward) {
    if (!recording) return;
    steps_.emplace_back([this, gradient = result.gradient, backward = std::move(backward)] {
      // Even if nothing has read the result, its parameters must be given their gradients of zero.
      if (gradient->memory == nullptr) std::ignore = target(gradient).cleared();
      backward(std::exchange(*gradient, {}));
    });
  }

  /// Runs `step` on the way back, before all that has been recorded so far.
  void defer(std::function<void()> step) {
    if (recording) steps_.push_back(std::move(step));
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
    team_.for_rows(contribution.rows,
                   [&](size_t row) { team_.kernels.rows.add((*gradient)[row], contribution[row].data(), 1); });
  }

  /// Runs the closures, latest first, until `kept` are left.
  void unwind(size_t kept = 0) {
    while (steps_.size() > kept) {
      const std::function<void()> step = std::move(steps_.back());
      steps_.pop_back();
      step();
    }
  }

  /// Drops the closures without running them.
  void forget() { steps_.clear(); }

  /// Keeps nothing of `function()` but what it captures, and runs it again when the gradient arrives.
  Variable recomputed(const std::function<Variable()>& function) {
    const size_t before = steps_.size();
    Variable result = function();
    steps_.resize(before);
    record(result, [this, function, before](const Matrix& gradient) {
      replaying_ = true;
      give(function().gradient, gradient);
      replaying_ = false;
      unwind(before);
    });
    return result;
  }

  /// Whether the present operation has already run once in this pass.
  [[nodiscard]] bool replaying() const { return replaying_; }

  MatrixPool pool;
  bool recording = true;  ///< False for a pass that has no way back.

 private:
  ThreadTeam& team_;
  std::vector<std::function<void()>> steps_;
  bool replaying_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
