// Logits and hidden states as Eigen matrices, without a copy. Needs Eigen 3.3 or later.
#pragma once

#include <Eigen/Core>
#include <type_traits>

#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// A row-major `Eigen::Map`, which lasts as long as `view` does. It is read-only if `T` is const.
template <class T>
auto as_eigen(MatrixView<T> view) {
  using Matrix = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Mapped = std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>;
  return Eigen::Map<Mapped, Eigen::Unaligned, Eigen::OuterStride<>>(
      view.data, static_cast<Eigen::Index>(view.rows), static_cast<Eigen::Index>(view.columns),
      Eigen::OuterStride<>(static_cast<Eigen::Index>(view.stride)));
}

}}  // namespace tensorshard::TENSORSHARD_TARGET
